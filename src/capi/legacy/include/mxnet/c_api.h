/* The interface of MXNet 0.12.1, which a program can tell by this macro. */
#define MXNET_LEGACY_ABI

#ifndef MXNET_C_API_H_
#define MXNET_C_API_H_

/* Generated from src/capi by `make headers`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef MXNET_DLL
#define MXNET_DLL
#endif

#ifndef MXNET_BASIC_TYPES_
#define MXNET_BASIC_TYPES_
typedef uint32_t mx_uint;
typedef float mx_float;
typedef void *NDArrayHandle;
#endif

#ifndef MXNET_SYMBOL_HANDLE_
#define MXNET_SYMBOL_HANDLE_
typedef void *SymbolHandle;
#endif

#ifdef __cplusplus
#define DEFAULT(x) = x
#else
#define DEFAULT(x)
#endif

typedef void(MXKVStoreUpdater)(int key, NDArrayHandle recv, NDArrayHandle local, void *handle);
typedef void(MXKVStoreStrUpdater)(const char *key, NDArrayHandle recv, NDArrayHandle local, void *handle);
typedef void(MXKVStoreServerController)(int head, const char *body, void *controller_handle);

enum CustomOpCallbacks {
  kCustomOpDelete,
  kCustomOpForward,
  kCustomOpBackward,
};

enum CustomOpPropCallbacks {
  kCustomOpPropDelete,
  kCustomOpPropListArguments,
  kCustomOpPropListOutputs,
  kCustomOpPropListAuxiliaryStates,
  kCustomOpPropInferShape,
  kCustomOpPropDeclareBackwardDependency,
  kCustomOpPropCreateOperator,
  kCustomOpPropInferType,
  kCustomOpPropInferStorageType,
  kCustomOpPropBackwardInferStorageType,
};

enum CustomFunctionCallbacks {
  kCustomFunctionBackward,
  kCustomFunctionDelete,
};

typedef void *CachedOpHandle;

/**
 * Takes a value's name, its operator's name, and an array that the callback must free.
 */
typedef void (*CachedOpMonitorCallback)(const char*, const char*, NDArrayHandle);

typedef void *KVStoreHandle;

typedef int (*MXGenericCallback)(void);

/**
 * Callbacks and their contexts, in the order of one of the enums below.
 */
struct MXCallbackList {
  int num_callbacks;
  MXGenericCallback *callbacks;
  void **contexts;
};

typedef int (*CustomOpPropCreator)(const char *op_type,
                                   int num_kwargs,
                                   const char **keys,
                                   const char **values,
                                   struct MXCallbackList *ret);

/**
 * Takes a run context, a completion callback and the caller's parameter.
 */
typedef void (*EngineAsyncFunc)(void*, void*, void*);

typedef void (*EngineFuncParamDeleter)(void*);

typedef const void *ContextHandle;

typedef const void *EngineFnPropertyHandle;

/**
 * Takes a run context and the caller's parameter.
 */
typedef void (*EngineSyncFunc)(void*, void*);

typedef void *EngineVarHandle;

typedef void *ExecutorHandle;

/**
 * Takes a value's name, an array that the callback must free, and the caller's context.
 */
typedef void (*ExecutorMonitorCallback)(const char*, NDArrayHandle, void*);

typedef const void *FunctionHandle;

typedef void *RtcHandle;

typedef void *CudaModuleHandle;

typedef void *CudaKernelHandle;

/**
 * An operator.
 */
typedef void *AtomicSymbolCreator;

typedef void *DLManagedTensorHandle;

typedef void *DataIterCreator;

typedef void *DataIterHandle;

struct LibFeature {
  const char *name;
  bool enabled;
};

/**
 * A dimension.
 */
typedef int64_t dim_t;

typedef void *ProfileHandle;

typedef void *RecordIOHandle;

typedef void *AtomicSymbolHandle;

/**
 * The callbacks of a `_Native` operator, and the context of each.
 */
struct NativeOpInfo {
  void (*forward)(int, float**, int*, unsigned int**, int*, void*);
  void (*backward)(int, float**, int*, unsigned int**, int*, void*);
  void (*infer_shape)(int, int*, unsigned int**, void*);
  void (*list_outputs)(char***, void*);
  void (*list_arguments)(char***, void*);
  void *p_forward;
  void *p_backward;
  void *p_infer_shape;
  void *p_list_outputs;
  void *p_list_arguments;
};

/**
 * The callbacks of an `_NDArray` operator, and the context of each.
 */
struct NDArrayOpInfo {
  bool (*forward)(int, void**, int*, void*);
  bool (*backward)(int, void**, int*, void*);
  bool (*infer_shape)(int, int*, unsigned int**, void*);
  bool (*list_outputs)(char***, void*);
  bool (*list_arguments)(char***, void*);
  bool (*declare_backward_dependency)(const int*, const int*, const int*, int*, int**, void*);
  void *p_forward;
  void *p_backward;
  void *p_infer_shape;
  void *p_list_outputs;
  void *p_list_arguments;
  void *p_declare_backward_dependency;
};

typedef int (*CustomOpFBFunc)(int size, void **ptrs, int *tags, const int *reqs, int is_train, void *state);

typedef int (*CustomOpDelFunc)(void *state);

typedef int (*CustomOpListFunc)(char ***names, void *state);

typedef int (*CustomOpInferShapeFunc)(int count, int *ndims, int **shapes, void *state);

typedef int (*CustomOpInferStorageTypeFunc)(int count, int *stypes, void *state);

typedef int (*CustomOpBackwardInferStorageTypeFunc)(int count, int *stypes, int *tags, void *state);

typedef int (*CustomOpInferTypeFunc)(int count, int *types, void *state);

typedef int (*CustomOpBwdDepFunc)(const int *out_grad,
                                  const int *in_data,
                                  const int *out_data,
                                  int *num_deps,
                                  int **deps,
                                  void *state);

typedef int (*CustomOpCreateFunc)(const char *ctx,
                                  int num_inputs,
                                  unsigned int **shapes,
                                  const int *ndims,
                                  const int *dtypes,
                                  struct MXCallbackList *ret,
                                  void *state);

typedef int (*CustomFunctionBwdFunc)(int num_ograds,
                                     int num_igrads,
                                     void **ptrs,
                                     const int *reqs,
                                     int is_train,
                                     void *state);

typedef int (*CustomFunctionDelFunc)(void *state);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The message of this thread's last failed call. Every function that returns `int` gives 0, or -1 for a failure.
 */
const char *MXGetLastError(void);

/**
 * Sets whether this thread's calls are recorded, and gets the previous setting.
 */
int MXAutogradSetIsRecording(int is_recording, int *prev);

/**
 * Sets whether this thread's calls behave as in training, and gets the previous setting.
 */
int MXAutogradSetIsTraining(int is_training, int *prev);

/**
 * Gets whether this thread's calls are recorded.
 */
int MXAutogradIsRecording(bool *curr);

/**
 * Gets whether this thread's calls behave as in training.
 */
int MXAutogradIsTraining(bool *curr);

/**
 * Attaches a gradient array to each variable. A request is 0 for no gradient, 1 to write it, and 3 to add it.
 */
int MXAutogradMarkVariables(uint32_t num_var,
                            NDArrayHandle *var_handles,
                            uint32_t *reqs_array,
                            NDArrayHandle *grad_handles);

/**
 * As `MXAutogradBackward`, with head gradients of ones and without retaining the graph.
 */
int MXAutogradComputeGradient(uint32_t num_output, NDArrayHandle *output_handles);

/**
 * Stores the gradients of the outputs in the arrays that are attached to their variables. A null head gradient, or a
 * null list of them, means ones.
 */
int MXAutogradBackward(uint32_t num_output,
                       NDArrayHandle *output_handles,
                       NDArrayHandle *ograd_handles,
                       int retain_graph);

/**
 * As `MXAutogradBackward`, but given variables, it returns new arrays with their gradients instead. `create_graph`
 * records the backward pass, for gradients of a higher order.
 */
int MXAutogradBackwardEx(uint32_t num_output,
                         NDArrayHandle *output_handles,
                         NDArrayHandle *ograd_handles,
                         uint32_t num_variables,
                         NDArrayHandle *var_handles,
                         int retain_graph,
                         int create_graph,
                         int is_train,
                         NDArrayHandle **grad_handles,
                         int **grad_stypes);

/**
 * Gets the recorded computation of an array as a symbol.
 */
int MXAutogradGetSymbol(NDArrayHandle handle, SymbolHandle *out);

/**
 * Gets a new handle for the gradient that is attached to an array, or null.
 */
int MXNDArrayGetGrad(NDArrayHandle handle, NDArrayHandle *out);

/**
 * Makes a handle for the same elements, outside the recorded computation.
 */
int MXNDArrayDetach(NDArrayHandle handle, NDArrayHandle *out);

/**
 * Sets whether a variable's gradient counts as fresh. A backward pass makes it so.
 */
int MXNDArraySetGradState(NDArrayHandle handle, int state);

/**
 * Gets whether a variable's gradient counts as fresh.
 */
int MXNDArrayGetGradState(NDArrayHandle handle, int *out);

/**
 * Applies a back end, such as MKLDNN or MKLDNN_QUANTIZE, without arrays or options.
 */
int MXGenBackendSubgraph(SymbolHandle sym_handle, const char *backend, SymbolHandle *ret_sym_handle);

/**
 * Applies a back end, or a library's pass. The arrays are in the order of the symbol's arguments and auxiliary states,
 * and may be null; shapes and types can be given for those by name. The caller owns the arrays that a pass makes.
 */
int MXOptimizeForBackend(SymbolHandle sym_handle,
                         const char *backend_name,
                         int _dev_type,
                         SymbolHandle *ret_sym_handle,
                         mx_uint args_len,
                         NDArrayHandle *in_args_handle,
                         mx_uint aux_len,
                         NDArrayHandle *in_aux_handle,
                         mx_uint num_options,
                         const char **keys,
                         const char **vals,
                         uint32_t num_input_shapes,
                         const char **input_shape_names,
                         const int64_t *input_shape_data,
                         const uint32_t *input_shape_idx,
                         uint32_t num_input_dtypes,
                         const char **input_dtype_names,
                         const int *input_dtypes,
                         uint32_t _num_input_stypes,
                         const char **_input_stype_names,
                         const int *_input_stypes,
                         bool skip_infer,
                         int *new_args_cnt,
                         NDArrayHandle **new_args_handle,
                         char ***new_arg_names_handle,
                         int *new_aux_cnt,
                         NDArrayHandle **new_aux_handle,
                         char ***new_aux_names_handle);

/**
 * Has a back end such as `default` group the connected operators of these names.
 */
int MXBuildSubgraphByOpNames(SymbolHandle sym_handle,
                             const char *prop_name,
                             uint32_t num_ops,
                             const char **op_names,
                             SymbolHandle *ret_sym_handle);

/**
 * Chooses the operators that a back end such as `default` groups from now on.
 */
int MXSetSubgraphPropertyOpNames(const char *prop_name, uint32_t num_ops, const char **op_names);

/**
 * The same as `MXSetSubgraphPropertyOpNames`.
 */
int MXSetSubgraphPropertyOpNamesV2(const char *prop_name, uint32_t num_ops, const char **op_names);

/**
 * Forgets the operators that were chosen for a back end.
 */
int MXRemoveSubgraphPropertyOpNames(const char *prop_name);

/**
 * The same as `MXRemoveSubgraphPropertyOpNames`.
 */
int MXRemoveSubgraphPropertyOpNamesV2(const char *prop_name);

/**
 * Makes a callable form of a symbol, whose inputs are all its variables in the order of `NNSymbolListInputNames`.
 */
int MXCreateCachedOp(SymbolHandle handle, CachedOpHandle *out);

/**
 * As `MXCreateCachedOp`, with flags such as `static_alloc`.
 */
int MXCreateCachedOpEx(SymbolHandle handle, int num_flags, const char **keys, const char **vals, CachedOpHandle *out);

/**
 * As `MXCreateCachedOpEx`. The result may be called from many threads whatever `thread_safe` says.
 */
int MXCreateCachedOpEX(SymbolHandle handle,
                       int num_flags,
                       const char **keys,
                       const char **vals,
                       CachedOpHandle *out,
                       bool _thread_safe);

/**
 * Frees a CachedOp.
 */
int MXFreeCachedOp(CachedOpHandle handle);

/**
 * Calls a CachedOp. Outputs are passed as for `MXImperativeInvoke`.
 */
int MXInvokeCachedOp(CachedOpHandle handle,
                     int num_inputs,
                     NDArrayHandle *inputs,
                     int *num_outputs,
                     NDArrayHandle **outputs);

/**
 * As `MXInvokeCachedOp`, and gets each output's storage type.
 */
int MXInvokeCachedOpEx(CachedOpHandle handle,
                       int num_inputs,
                       NDArrayHandle *inputs,
                       int *num_outputs,
                       NDArrayHandle **outputs,
                       const int **out_stypes);

/**
 * Has a CachedOp show each operator's outputs to a callback, and with `monitor_all` its inputs. That turns fusion off.
 */
int MXCachedOpRegisterOpHook(NDArrayHandle handle, CachedOpMonitorCallback callback, bool monitor_all);

/**
 * Gets this worker's place among the workers.
 */
int MXKVStoreGetRank(KVStoreHandle handle, int *ret);

/**
 * Gets the number of workers.
 */
int MXKVStoreGetGroupSize(KVStoreHandle handle, int *ret);

/**
 * Counts the nodes that are known to be lost, among `node_id`: a sum of 1 (scheduler), 2 (servers) and 4 (workers).
 */
int MXKVStoreGetNumDeadNode(KVStoreHandle handle, int node_id, int *number, int _timeout_sec);

/**
 * Waits for all workers to call it.
 */
int MXKVStoreBarrier(KVStoreHandle handle);

/**
 * Gets whether this process trains, as it does unless `DMLC_ROLE` says otherwise.
 */
int MXKVStoreIsWorkerNode(int *ret);

/**
 * Gets whether this process is a parameter server.
 */
int MXKVStoreIsServerNode(int *ret);

/**
 * Gets whether this process is a cluster's scheduler.
 */
int MXKVStoreIsSchedulerNode(int *ret);

/**
 * Sets the `DMLC_*` variables of a cluster, ahead of the environment's.
 */
int MXInitPSEnv(uint32_t num_vars, const char **keys, const char **vals);

/**
 * Sets whether freeing the store waits for the other workers, and then stops the servers.
 */
int MXKVStoreSetBarrierBeforeExit(KVStoreHandle handle, int barrier_before_exit);

/**
 * Is a server or the scheduler until the workers have finished. The controller gets the workers' commands.
 */
int MXKVStoreRunServer(KVStoreHandle handle, MXKVStoreServerController controller, void *controller_handle);

/**
 * Sends a command to all servers, and waits for them. On MPI, the worker runs Python's optimizer (0) itself.
 */
int MXKVStoreSendCommmandToServers(KVStoreHandle handle, int cmd_id, const char *cmd_body);

/**
 * Registers a kind of `Custom` operator. Its callbacks run on the thread that calls the operator, may call the library
 * and wait, must free the arrays that they are given, and return 0 for a failure.
 */
int MXCustomOpRegister(const char *op_type, CustomOpPropCreator creator);

/**
 * Records that the outputs were computed from the inputs, with callbacks that give the gradient.
 */
int MXCustomFunctionRecord(int num_inputs,
                           NDArrayHandle *inputs,
                           int num_outputs,
                           NDArrayHandle *outputs,
                           struct MXCallbackList *callbacks);

/**
 * Runs a function once earlier writes to the `const` arrays and all earlier uses of the `mutable` ones are over. Those
 * stay held until it calls its `CallbackOnComplete`. `ctx_handle` points to two ints: a device's type and its id.
 */
int MXEnginePushAsyncND(EngineAsyncFunc async_func,
                        void *func_param,
                        EngineFuncParamDeleter deleter,
                        ContextHandle ctx_handle,
                        NDArrayHandle *const_nds_handle,
                        int num_const_nds,
                        NDArrayHandle *mutable_nds_handle,
                        int num_mutable_nds,
                        EngineFnPropertyHandle _prop_handle,
                        int _priority,
                        const char *_opr_name,
                        bool wait);

/**
 * As `MXEnginePushAsyncND`, for a function that is complete when it returns.
 */
int MXEnginePushSyncND(EngineSyncFunc sync_func,
                       void *func_param,
                       EngineFuncParamDeleter deleter,
                       ContextHandle ctx_handle,
                       NDArrayHandle *const_nds_handle,
                       int num_const_nds,
                       NDArrayHandle *mutable_nds_handle,
                       int num_mutable_nds,
                       EngineFnPropertyHandle _prop_handle,
                       int _priority,
                       const char *_opr_name);

/**
 * As `MXEnginePushAsyncND`, without arrays: both counts must be 0.
 */
int MXEnginePushAsync(EngineAsyncFunc async_func,
                      void *func_param,
                      EngineFuncParamDeleter deleter,
                      ContextHandle ctx_handle,
                      EngineVarHandle _const_vars_handle,
                      int num_const_vars,
                      EngineVarHandle _mutable_vars_handle,
                      int num_mutable_vars,
                      EngineFnPropertyHandle _prop_handle,
                      int _priority,
                      const char *_opr_name,
                      bool wait);

/**
 * As `MXEnginePushSyncND`, without arrays: both counts must be 0.
 */
int MXEnginePushSync(EngineSyncFunc sync_func,
                     void *func_param,
                     EngineFuncParamDeleter deleter,
                     ContextHandle ctx_handle,
                     EngineVarHandle _const_vars_handle,
                     int num_const_vars,
                     EngineVarHandle _mutable_vars_handle,
                     int num_mutable_vars,
                     EngineFnPropertyHandle _prop_handle,
                     int _priority,
                     const char *_opr_name);

/**
 * Binds a symbol to an array for each argument and each auxiliary state. An argument has a gradient if its entry in
 * `arg_grad_store` is not null and its request is 1 (write) or 3 (add).
 */
int MXExecutorBind(SymbolHandle symbol_handle,
                   int dev_type,
                   int dev_id,
                   uint32_t len,
                   NDArrayHandle *in_args,
                   NDArrayHandle *arg_grad_store,
                   uint32_t *grad_req_type,
                   uint32_t aux_states_len,
                   NDArrayHandle *aux_states,
                   ExecutorHandle *out);

/**
 * As `MXExecutorBind`, with a device for each `ctx_group`.
 */
int MXExecutorBindX(SymbolHandle symbol_handle,
                    int dev_type,
                    int dev_id,
                    uint32_t num_map_keys,
                    const char **map_keys,
                    const int *map_dev_types,
                    const int *map_dev_ids,
                    uint32_t len,
                    NDArrayHandle *in_args,
                    NDArrayHandle *arg_grad_store,
                    uint32_t *grad_req_type,
                    uint32_t aux_states_len,
                    NDArrayHandle *aux_states,
                    ExecutorHandle *out);

/**
 * As `MXExecutorBindX`. Unless `shared_exec` is null, the two share the memory of their saved activations.
 */
int MXExecutorBindEX(SymbolHandle symbol_handle,
                     int dev_type,
                     int dev_id,
                     uint32_t num_map_keys,
                     const char **map_keys,
                     const int *map_dev_types,
                     const int *map_dev_ids,
                     uint32_t len,
                     NDArrayHandle *in_args,
                     NDArrayHandle *arg_grad_store,
                     uint32_t *grad_req_type,
                     uint32_t aux_states_len,
                     NDArrayHandle *aux_states,
                     ExecutorHandle shared_exec,
                     ExecutorHandle *out);

/**
 * Frees an executor. Its arrays live on while handles to them do.
 */
int MXExecutorFree(ExecutorHandle handle);

/**
 * Computes the outputs from the arguments' present values.
 */
int MXExecutorForward(ExecutorHandle handle, int is_train);

/**
 * Computes the arguments' gradients for the last forward pass. Outputs without a head gradient get ones.
 */
int MXExecutorBackward(ExecutorHandle handle, uint32_t len, NDArrayHandle *head_grads);

/**
 * As `MXExecutorBackward`, for a pass in training or in inference mode.
 */
int MXExecutorBackwardEx(ExecutorHandle handle, uint32_t len, NDArrayHandle *head_grads, int is_train);

/**
 * Gets new handles for the output arrays, which every forward pass writes to.
 */
int MXExecutorOutputs(ExecutorHandle handle, uint32_t *out_size, NDArrayHandle **out);

/**
 * Gets a listing of the graph, and the memory that it takes.
 */
int MXExecutorPrint(ExecutorHandle handle, const char **out_str);

/**
 * Gets the symbol that the executor runs, without its repeated expressions. Fusion does not show in it.
 */
int MXExecutorGetOptimizedSymbol(ExecutorHandle handle, SymbolHandle *out);

/**
 * Has the executor show each operator's outputs to a callback. That turns fusion off.
 */
int MXExecutorSetMonitorCallback(ExecutorHandle handle, ExecutorMonitorCallback callback, void *callback_handle);

/**
 * As `MXExecutorSetMonitorCallback`; with `monitor_all` it shows inputs too.
 */
int MXExecutorSetMonitorCallbackEX(ExecutorHandle handle,
                                   ExecutorMonitorCallback callback,
                                   void *callback_handle,
                                   bool monitor_all);

/**
 * Lists the functions.
 */
int MXListFunctions(uint32_t *out_size, FunctionHandle **out_array);

/**
 * Finds a function by its name, or gets null.
 */
int MXGetFunction(const char *name, FunctionHandle *out);

/**
 * Describes a function and its arguments.
 */
int MXFuncGetInfo(FunctionHandle fun,
                  const char **name,
                  const char **description,
                  uint32_t *num_args,
                  const char ***arg_names,
                  const char ***arg_type_infos,
                  const char ***arg_descriptions,
                  const char **return_type);

/**
 * Gets how many arrays a function reads, how many scalars it takes, and how many arrays it writes.
 */
int MXFuncDescribe(FunctionHandle fun,
                   uint32_t *num_use_vars,
                   uint32_t *num_scalars,
                   uint32_t *num_mutate_vars,
                   int *type_mask);

/**
 * Calls a function.
 */
int MXFuncInvoke(FunctionHandle fun, NDArrayHandle *use_vars, float *scalar_args, NDArrayHandle *mutate_vars);

/**
 * As `MXFuncInvoke`, with named parameters.
 */
int MXFuncInvokeEx(FunctionHandle fun,
                   NDArrayHandle *use_vars,
                   float *scalar_args,
                   NDArrayHandle *mutate_vars,
                   int num_params,
                   char **param_keys,
                   char **param_vals);

/**
 * Gets a GPU's free and total memory, in bytes.
 */
int MXGetGPUMemoryInformation64(int dev, uint64_t *free_mem, uint64_t *total_mem);

/**
 * As `MXGetGPUMemoryInformation64`, with at most `INT_MAX`.
 */
int MXGetGPUMemoryInformation(int dev, int *free_mem, int *total_mem);

/**
 * Compiles the body of a kernel. Each name is a `float` array in it, with the constants `NAME_ndim` and `NAME_dims`.
 */
int MXRtcCreate(char *name,
                uint32_t num_input,
                uint32_t num_output,
                char **input_names,
                char **output_names,
                NDArrayHandle *inputs,
                NDArrayHandle *outputs,
                char *kernel,
                RtcHandle *out);

/**
 * Runs a kernel from `MXRtcCreate`, on the GPU of its last array.
 */
int MXRtcPush(RtcHandle handle,
              uint32_t num_input,
              uint32_t num_output,
              NDArrayHandle *inputs,
              NDArrayHandle *outputs,
              uint32_t gridDimX,
              uint32_t gridDimY,
              uint32_t gridDimZ,
              uint32_t blockDimX,
              uint32_t blockDimY,
              uint32_t blockDimZ);

/**
 * Frees a kernel from `MXRtcCreate`.
 */
int MXRtcFree(RtcHandle handle);

/**
 * Compiles CUDA source. `exports` names the kernels that are templates, or not `extern "C"`.
 */
int MXRtcCudaModuleCreate(const char *source,
                          int num_options,
                          const char **options,
                          int num_exports,
                          const char **exports,
                          CudaModuleHandle *out);

/**
 * Frees a module. Its kernels stay usable.
 */
int MXRtcCudaModuleFree(CudaModuleHandle handle);

/**
 * Finds a kernel in a module, and gives its signature.
 */
int MXRtcCudaKernelCreate(CudaModuleHandle handle,
                          const char *name,
                          int num_args,
                          int *is_ndarray,
                          int *is_const,
                          int *arg_types,
                          CudaKernelHandle *out);

/**
 * Frees a module's kernel.
 */
int MXRtcCudaKernelFree(CudaKernelHandle handle);

/**
 * Runs a module's kernel. Each argument is an array's handle, or points to a number.
 */
int MXRtcCudaKernelCall(CudaKernelHandle handle,
                        int dev_id,
                        void **args,
                        uint32_t grid_dim_x,
                        uint32_t grid_dim_y,
                        uint32_t grid_dim_z,
                        uint32_t block_dim_x,
                        uint32_t block_dim_y,
                        uint32_t block_dim_z,
                        uint32_t shared_mem);

/**
 * Calls an operator. If `*outputs` is null it gets new arrays, which the caller frees; otherwise it holds the
 * `*num_outputs` arrays to write to. An error in the computation itself surfaces when a result is read.
 */
int MXImperativeInvoke(AtomicSymbolCreator creator,
                       int num_inputs,
                       NDArrayHandle *inputs,
                       int *num_outputs,
                       NDArrayHandle **outputs,
                       int num_params,
                       const char **param_keys,
                       const char **param_vals);

/**
 * As `MXImperativeInvoke`, and gets each output's storage type.
 */
int MXImperativeInvokeEx(AtomicSymbolCreator creator,
                         int num_inputs,
                         NDArrayHandle *inputs,
                         int *num_outputs,
                         NDArrayHandle **outputs,
                         int num_params,
                         const char **param_keys,
                         const char **param_vals,
                         const int **out_stypes);

/**
 * Infers shapes from those of some arguments, which go by position if `keys` is null. Shape `i` is
 * `arg_shape_data[arg_ind_ptr[i]..arg_ind_ptr[i + 1]]`. `*complete` says whether every shape was found.
 */
int MXSymbolInferShape(SymbolHandle sym,
                       uint32_t num_args,
                       const char **keys,
                       const uint32_t *arg_ind_ptr,
                       const uint32_t *arg_shape_data,
                       uint32_t *in_shape_size,
                       const uint32_t **in_shape_ndim,
                       const uint32_t ***in_shape_data,
                       uint32_t *out_shape_size,
                       const uint32_t **out_shape_ndim,
                       const uint32_t ***out_shape_data,
                       uint32_t *aux_shape_size,
                       const uint32_t **aux_shape_ndim,
                       const uint32_t ***aux_shape_data,
                       int *complete);

/**
 * As `MXSymbolInferShape`, with -1 for what is unknown under NumPy's semantics.
 */
int MXSymbolInferShapeEx(SymbolHandle sym,
                         uint32_t num_args,
                         const char **keys,
                         const uint32_t *arg_ind_ptr,
                         const int *arg_shape_data,
                         uint32_t *in_shape_size,
                         const int **in_shape_ndim,
                         const int ***in_shape_data,
                         uint32_t *out_shape_size,
                         const int **out_shape_ndim,
                         const int ***out_shape_data,
                         uint32_t *aux_shape_size,
                         const int **aux_shape_ndim,
                         const int ***aux_shape_data,
                         int *complete);

/**
 * As `MXSymbolInferShapeEx`, with 64-bit dimensions.
 */
int MXSymbolInferShapeEx64(SymbolHandle sym,
                           uint32_t num_args,
                           const char **keys,
                           const int64_t *arg_ind_ptr,
                           const int64_t *arg_shape_data,
                           size_t *in_shape_size,
                           const int **in_shape_ndim,
                           const int64_t ***in_shape_data,
                           size_t *out_shape_size,
                           const int **out_shape_ndim,
                           const int64_t ***out_shape_data,
                           size_t *aux_shape_size,
                           const int **aux_shape_ndim,
                           const int64_t ***aux_shape_data,
                           int *complete);

/**
 * The same as `MXSymbolInferShapeEx64`. MXNet 1.6 declares this name too.
 */
int MXSymbolInferShape64(SymbolHandle sym,
                         uint32_t num_args,
                         const char **keys,
                         const int64_t *arg_ind_ptr,
                         const int64_t *arg_shape_data,
                         size_t *in_shape_size,
                         const int **in_shape_ndim,
                         const int64_t ***in_shape_data,
                         size_t *out_shape_size,
                         const int **out_shape_ndim,
                         const int64_t ***out_shape_data,
                         size_t *aux_shape_size,
                         const int **aux_shape_ndim,
                         const int64_t ***aux_shape_data,
                         int *complete);

/**
 * As `MXSymbolInferShape`, but `*complete` is 1 however much stays unknown.
 */
int MXSymbolInferShapePartial(SymbolHandle sym,
                              uint32_t num_args,
                              const char **keys,
                              const uint32_t *arg_ind_ptr,
                              const uint32_t *arg_shape_data,
                              uint32_t *in_shape_size,
                              const uint32_t **in_shape_ndim,
                              const uint32_t ***in_shape_data,
                              uint32_t *out_shape_size,
                              const uint32_t **out_shape_ndim,
                              const uint32_t ***out_shape_data,
                              uint32_t *aux_shape_size,
                              const uint32_t **aux_shape_ndim,
                              const uint32_t ***aux_shape_data,
                              int *complete);

/**
 * As `MXSymbolInferShapeEx`, but `*complete` is 1 however much stays unknown.
 */
int MXSymbolInferShapePartialEx(SymbolHandle sym,
                                uint32_t num_args,
                                const char **keys,
                                const uint32_t *arg_ind_ptr,
                                const int *arg_shape_data,
                                uint32_t *in_shape_size,
                                const int **in_shape_ndim,
                                const int ***in_shape_data,
                                uint32_t *out_shape_size,
                                const int **out_shape_ndim,
                                const int ***out_shape_data,
                                uint32_t *aux_shape_size,
                                const int **aux_shape_ndim,
                                const int ***aux_shape_data,
                                int *complete);

/**
 * As `MXSymbolInferShapeEx64`, but `*complete` is 1 however much stays unknown.
 */
int MXSymbolInferShapePartialEx64(SymbolHandle sym,
                                  uint32_t num_args,
                                  const char **keys,
                                  const int64_t *arg_ind_ptr,
                                  const int64_t *arg_shape_data,
                                  size_t *in_shape_size,
                                  const int **in_shape_ndim,
                                  const int64_t ***in_shape_data,
                                  size_t *out_shape_size,
                                  const int **out_shape_ndim,
                                  const int64_t ***out_shape_data,
                                  size_t *aux_shape_size,
                                  const int **aux_shape_ndim,
                                  const int64_t ***aux_shape_data,
                                  int *complete);

/**
 * The same as `MXSymbolInferShapePartialEx64`. MXNet 1.6 declares this name too.
 */
int MXSymbolInferShapePartial64(SymbolHandle sym,
                                uint32_t num_args,
                                const char **keys,
                                const int64_t *arg_ind_ptr,
                                const int64_t *arg_shape_data,
                                size_t *in_shape_size,
                                const int **in_shape_ndim,
                                const int64_t ***in_shape_data,
                                size_t *out_shape_size,
                                const int **out_shape_ndim,
                                const int64_t ***out_shape_data,
                                size_t *aux_shape_size,
                                const int **aux_shape_ndim,
                                const int64_t ***aux_shape_data,
                                int *complete);

/**
 * Infers types from those of some arguments, which go by position if `keys` is null. An unknown type is -1.
 */
int MXSymbolInferType(SymbolHandle sym,
                      uint32_t num_args,
                      const char **keys,
                      const int *arg_type_data,
                      uint32_t *in_type_size,
                      const int **in_type_data,
                      uint32_t *out_type_size,
                      const int **out_type_data,
                      uint32_t *aux_type_size,
                      const int **aux_type_data,
                      int *complete);

/**
 * As `MXSymbolInferType`, but `*complete` is 1 however much stays unknown.
 */
int MXSymbolInferTypePartial(SymbolHandle sym,
                             uint32_t num_args,
                             const char **keys,
                             const int *arg_type_data,
                             uint32_t *in_type_size,
                             const int **in_type_data,
                             uint32_t *out_type_size,
                             const int **out_type_data,
                             uint32_t *aux_type_size,
                             const int **aux_type_data,
                             int *complete);

/**
 * Lends an array out as a `DLManagedTensor`, whose deleter the receiver calls. Wait for the array first. A sparse
 * array lends a copy of its values.
 */
int MXNDArrayToDLPack(NDArrayHandle handle, DLManagedTensorHandle *out_dlpack);

/**
 * Makes an array of a `DLManagedTensor`'s memory, and calls its deleter when that is no longer used. Elements that
 * are not aligned or not in row-major order are copied, but refused on a GPU.
 */
int MXNDArrayFromDLPack(DLManagedTensorHandle dlpack, NDArrayHandle *out_handle);

/**
 * As `MXNDArrayFromDLPack`. With `transient_handle` the struct is copied, so that the caller may free it.
 */
int MXNDArrayFromDLPackEx(DLManagedTensorHandle dlpack, bool transient_handle, NDArrayHandle *out_handle);

/**
 * Calls a `DLManagedTensor`'s deleter, if it has one.
 */
int MXNDArrayCallDLPackDeleter(DLManagedTensorHandle dlpack);

/**
 * Gets this process's id, and a file descriptor for an array's memory, which stays open as long as the array. An array
 * that is not on the `cpu_shared` device is copied, and then the descriptor lasts until this thread asks for another.
 *
 * On Windows and macOS the id is no descriptor. It keeps the memory until the pair has been opened, once.
 */
int MXNDArrayGetSharedMemHandle(NDArrayHandle handle, int *shared_pid, int *shared_id);

/**
 * Makes an array of the memory behind this process's copy of such a descriptor, which the array closes. On
 * Windows and macOS, it takes the pair as the other process got it.
 */
int MXNDArrayCreateFromSharedMem(int shared_pid,
                                 int shared_id,
                                 const uint32_t *shape,
                                 uint32_t ndim,
                                 int dtype,
                                 NDArrayHandle *out);

/**
 * As `MXNDArrayCreateFromSharedMem`, with signed dimensions.
 */
int MXNDArrayCreateFromSharedMemEx(int shared_pid,
                                   int shared_id,
                                   const int *shape,
                                   int ndim,
                                   int dtype,
                                   NDArrayHandle *out);

/**
 * Lists the kinds of data iterator. The list stays valid for ever.
 */
int MXListDataIters(uint32_t *out_size, DataIterCreator **out_array);

/**
 * Describes a kind of data iterator.
 */
int MXDataIterGetIterInfo(DataIterCreator creator,
                          const char **name,
                          const char **description,
                          uint32_t *num_args,
                          const char ***arg_names,
                          const char ***arg_type_infos,
                          const char ***arg_descriptions);

/**
 * Makes an iterator, which starts to read ahead. Keys that are none of its parameters are ignored.
 */
int MXDataIterCreateIter(DataIterCreator handle,
                         uint32_t num_param,
                         const char **keys,
                         const char **vals,
                         DataIterHandle *out);

/**
 * Frees an iterator. The arrays that it gave stay valid.
 */
int MXDataIterFree(DataIterHandle handle);

/**
 * Moves to the next batch, and gives 1; or 0 at the end of the epoch.
 */
int MXDataIterNext(DataIterHandle handle, int *out);

/**
 * Starts the next epoch.
 */
int MXDataIterBeforeFirst(DataIterHandle handle);

/**
 * Gets the batch's data, which the caller frees. Later batches do not overwrite it.
 */
int MXDataIterGetData(DataIterHandle handle, NDArrayHandle *out);

/**
 * Gets the batch's labels, which the caller frees.
 */
int MXDataIterGetLabel(DataIterHandle handle, NDArrayHandle *out);

/**
 * Gets the row number or the id of each sample in the batch. The list stays valid until the next batch.
 */
int MXDataIterGetIndex(DataIterHandle handle, uint64_t **out_index, uint64_t *out_size);

/**
 * Gets how many of the batch's last samples only fill it.
 */
int MXDataIterGetPadNum(DataIterHandle handle, int *pad);

/**
 * Makes a store of the type `local`, `device`, `nccl`, `dist_sync`, `dist_device_sync` or `dist_async`.
 */
int MXKVStoreCreate(const char *type_, KVStoreHandle *out);

/**
 * Frees a store. A cluster's worker waits here for the others.
 */
int MXKVStoreFree(KVStoreHandle handle);

/**
 * Gets the type that a store was made with, which stays valid as long as the store.
 */
int MXKVStoreGetType(KVStoreHandle handle, const char **type_);

/**
 * Has pushed gradients compressed. The parameters are `type`, which is `2bit`, and `threshold`.
 */
int MXKVStoreSetGradientCompression(KVStoreHandle handle, uint32_t num_params, const char **keys, const char **vals);

/**
 * Gives each key its first value.
 */
int MXKVStoreInit(KVStoreHandle handle, uint32_t num, const int *keys, NDArrayHandle *vals);

/**
 * As `MXKVStoreInit`, with names.
 */
int MXKVStoreInitEx(KVStoreHandle handle, uint32_t num, const char **keys, NDArrayHandle *vals);

/**
 * Sums the values of each key, and passes the sum to the updater, or else stores it.
 */
int MXKVStorePush(KVStoreHandle handle, uint32_t num, const int *keys, NDArrayHandle *vals, int _priority);

/**
 * As `MXKVStorePush`, with names.
 */
int MXKVStorePushEx(KVStoreHandle handle, uint32_t num, const char **keys, NDArrayHandle *vals, int _priority);

/**
 * Copies each key's value to its array, unless that is sparse.
 */
int MXKVStorePull(KVStoreHandle handle, uint32_t num, const int *keys, NDArrayHandle *vals, int _priority);

/**
 * As `MXKVStorePull`, with names.
 */
int MXKVStorePullEx(KVStoreHandle handle, uint32_t num, const char **keys, NDArrayHandle *vals, int _priority);

/**
 * As `MXKVStorePull`, and to sparse arrays too unless `ignore_sparse` is set.
 */
int MXKVStorePullWithSparse(KVStoreHandle handle,
                            uint32_t num,
                            const int *keys,
                            NDArrayHandle *vals,
                            int _priority,
                            bool ignore_sparse);

/**
 * As `MXKVStorePullWithSparse`, with names.
 */
int MXKVStorePullWithSparseEx(KVStoreHandle handle,
                              uint32_t num,
                              const char **keys,
                              NDArrayHandle *vals,
                              int _priority,
                              bool ignore_sparse);

/**
 * Copies the rows in `row_ids` of each key's row-sparse value to its array, which keeps no others.
 */
int MXKVStorePullRowSparse(KVStoreHandle handle,
                           uint32_t num,
                           const int *keys,
                           NDArrayHandle *vals,
                           const NDArrayHandle *row_ids,
                           int _priority);

/**
 * As `MXKVStorePullRowSparse`, with names.
 */
int MXKVStorePullRowSparseEx(KVStoreHandle handle,
                             uint32_t num,
                             const char **keys,
                             NDArrayHandle *vals,
                             const NDArrayHandle *row_ids,
                             int _priority);

/**
 * `MXKVStoreInit`, then `MXKVStorePull`.
 */
int MXKVStoreBroadcast(KVStoreHandle handle,
                       mx_uint vnum,
                       const int *vkeys,
                       mx_uint onum,
                       const int *okeys,
                       NDArrayHandle *vals,
                       NDArrayHandle *outs,
                       int _priority);

/**
 * As `MXKVStoreBroadcast`, with names.
 */
int MXKVStoreBroadcastEx(KVStoreHandle handle,
                         mx_uint vnum,
                         const char **vkeys,
                         mx_uint onum,
                         const char **okeys,
                         NDArrayHandle *vals,
                         NDArrayHandle *outs,
                         int _priority);

/**
 * `MXKVStorePush`, then `MXKVStorePull`.
 */
int MXKVStorePushPull(KVStoreHandle handle,
                      mx_uint vnum,
                      const int *vkeys,
                      mx_uint onum,
                      const int *okeys,
                      NDArrayHandle *vals,
                      NDArrayHandle *outs,
                      int _priority);

/**
 * As `MXKVStorePushPull`, with names.
 */
int MXKVStorePushPullEx(KVStoreHandle handle,
                        mx_uint vnum,
                        const char **vkeys,
                        mx_uint onum,
                        const char **okeys,
                        NDArrayHandle *vals,
                        NDArrayHandle *outs,
                        int _priority);

/**
 * Sets the function that updates a stored value in place from a pushed sum. It must free both arrays.
 */
int MXKVStoreSetUpdater(KVStoreHandle handle, MXKVStoreUpdater updater, void *updater_handle);

/**
 * As `MXKVStoreSetUpdater`, with a function for names too. Without one, names are numbered in the order of their init.
 */
int MXKVStoreSetUpdaterEx(KVStoreHandle handle,
                          MXKVStoreUpdater updater,
                          MXKVStoreStrUpdater str_updater,
                          void *updater_handle);

/**
 * Gets the MXNet version whose interface this is, as `major * 10000 + minor * 100 + patch`.
 */
int MXGetVersion(int *out);

/**
 * Lists MXNet's optional features, and whether this library has each. The list stays valid for ever.
 */
int MXLibInfoFeatures(const struct LibFeature **libFeature, size_t *size);

/**
 * Seeds the random generators of all devices.
 */
int MXRandomSeed(int seed);

/**
 * Seeds one device's random generator.
 */
int MXRandomSeedContext(int seed, int dev_type, int dev_id);

/**
 * Waits for all work, as a program should before it exits. The library stays usable.
 */
int MXNotifyShutdown(void);

/**
 * Sets how many threads one operator may use.
 */
int MXSetNumOMPThreads(int thread_num);

/**
 * Sets this thread's bulk size, and gets the previous one. It is only remembered: small operations always run at once.
 */
int MXEngineSetBulkSize(int bulk_size, int *prev_bulk_size);

/**
 * Gets the number of GPUs that the library can use.
 */
int MXGetGPUCount(int *out);

/**
 * Returns a device's idle memory to the system.
 */
int MXStorageEmptyCache(int dev_type, int dev_id);

/**
 * Gets where NumPy's shape semantics apply: 0 nowhere, 1 on this thread, 2 everywhere.
 */
int MXIsNumpyShape(int *curr);

/**
 * Sets what `MXIsNumpyShape` gets, and gets the previous setting.
 */
int MXSetIsNumpyShape(int is_np_shape, int *prev);

/**
 * Sets an environment variable of the process, or removes it if `value` is null.
 */
int MXSetEnv(const char *name, const char *value);

/**
 * Gets an environment variable of the process, or null.
 */
int MXGetEnv(const char *name, const char **value);

/**
 * Always fails: TVM's bridge passes C++ objects, which a C interface cannot take.
 */
int MXTVMBridge(void *_pregister);

/**
 * Makes an empty array, which takes its shape from the first operator that writes to it.
 */
int MXNDArrayCreateNone(NDArrayHandle *out);

/**
 * Makes a float32 array. `dev_type` 1 is the CPU. Unless `delay_alloc` is 0, memory is taken on first use.
 */
int MXNDArrayCreate(const uint32_t *shape,
                    uint32_t ndim,
                    int dev_type,
                    int dev_id,
                    int delay_alloc,
                    NDArrayHandle *out);

/**
 * As `MXNDArrayCreate`, with a type: 0 float32, 1 float64, 2 float16, 3 uint8, 4 int32, 5 int8, 6 int64, 7 bool,
 * 12 bfloat16.
 */
int MXNDArrayCreateEx(const uint32_t *shape,
                      uint32_t ndim,
                      int dev_type,
                      int dev_id,
                      int delay_alloc,
                      int dtype,
                      NDArrayHandle *out);

/**
 * As `MXNDArrayCreateEx`, with 64-bit dimensions.
 */
int MXNDArrayCreateEx64(const int64_t *shape,
                        int ndim,
                        int dev_type,
                        int dev_id,
                        int delay_alloc,
                        int dtype,
                        NDArrayHandle *out);

/**
 * Frees a handle. The elements live on while views or queued operations use them.
 */
int MXNDArrayFree(NDArrayHandle handle);

/**
 * Makes another handle for the same elements.
 */
int MXShallowCopyNDArray(NDArrayHandle src, NDArrayHandle *out);

/**
 * Waits until the array is unused, and sets its `size` elements.
 */
int MXNDArraySyncCopyFromCPU(NDArrayHandle handle, const void *data, size_t size);

/**
 * Waits until the array is computed, and copies its `size` elements out.
 */
int MXNDArraySyncCopyToCPU(NDArrayHandle handle, void *data, size_t size);

/**
 * Copies one array to another, and waits for that. A dense target takes the source's shape. If one of them is sparse,
 * its index array `i` takes its place, or its values if `i` is -1.
 */
int MXNDArraySyncCopyFromNDArray(NDArrayHandle handle_dst, NDArrayHandle handle_src, int i);

/**
 * Waits until the array is computed, and reports any error in computing it.
 */
int MXNDArrayWaitToRead(NDArrayHandle handle);

/**
 * Waits until no queued operation uses the array.
 */
int MXNDArrayWaitToWrite(NDArrayHandle handle);

/**
 * Waits for all queued operations, and reports the first error that has not been reported.
 */
int MXNDArrayWaitAll(void);

/**
 * Makes a view of the positions from `slice_begin` up to `slice_end` of the first axis.
 */
int MXNDArraySlice(NDArrayHandle handle, uint32_t slice_begin, uint32_t slice_end, NDArrayHandle *out);

/**
 * As `MXNDArraySlice`, with 64-bit positions.
 */
int MXNDArraySlice64(NDArrayHandle handle, int64_t slice_begin, int64_t slice_end, NDArrayHandle *out);

/**
 * Makes a view of one position of the first axis, without that axis.
 */
int MXNDArrayAt(NDArrayHandle handle, uint32_t idx, NDArrayHandle *out);

/**
 * As `MXNDArrayAt`, with a 64-bit position.
 */
int MXNDArrayAt64(NDArrayHandle handle, int64_t idx, NDArrayHandle *out);

/**
 * Makes a view with another shape, in which 0 keeps a dimension and -1 is inferred.
 */
int MXNDArrayReshape(NDArrayHandle handle, int ndim, int *dims, NDArrayHandle *out);

/**
 * Makes a view with another shape, given in the codes of the `Reshape` operator.
 */
int MXNDArrayReshape64(NDArrayHandle handle, int ndim, dim_t *dims, bool reverse, NDArrayHandle *out);

/**
 * Gets an array's shape, which stays as it is until this thread has asked for two more.
 */
int MXNDArrayGetShape(NDArrayHandle handle, uint32_t *out_dim, const uint32_t **out_pdata);

/**
 * As `MXNDArrayGetShape`, with a rank of -1 for an empty array under NumPy's semantics.
 */
int MXNDArrayGetShapeEx(NDArrayHandle handle, int *out_dim, const int **out_pdata);

/**
 * As `MXNDArrayGetShapeEx`, with 64-bit dimensions.
 */
int MXNDArrayGetShapeEx64(NDArrayHandle handle, int *out_dim, const int64_t **out_pdata);

/**
 * The same as `MXNDArrayGetShapeEx64`. MXNet 1.6 declares this name too.
 */
int MXNDArrayGetShape64(NDArrayHandle handle, int *out_dim, const int64_t **out_pdata);

/**
 * Gets the address of the elements, or null for an empty array. Wait for the array before using it.
 */
int MXNDArrayGetData(NDArrayHandle handle, void **out_pdata);

/**
 * Gets the element type, or -1 for an empty array.
 */
int MXNDArrayGetDType(NDArrayHandle handle, int *out_dtype);

/**
 * Gets the storage type: 0 for dense, 1 for row_sparse, 2 for csr, or -1 for an empty one.
 */
int MXNDArrayGetStorageType(NDArrayHandle handle, int *out_storage_type);

/**
 * Gets the array's device, or zeros for an empty array.
 */
int MXNDArrayGetContext(NDArrayHandle handle, int *out_dev_type, int *out_dev_id);

/**
 * Saves arrays as a `.params` file, with names unless `keys` is null. A failure leaves the old file whole.
 */
int MXNDArraySave(const char *fname, uint32_t num_args, NDArrayHandle *args, const char **keys);

/**
 * Loads a `.params` file of any version. The caller frees the arrays. There is a name for each, or for none.
 */
int MXNDArrayLoad(const char *fname,
                  uint32_t *out_size,
                  NDArrayHandle **out_arr,
                  uint32_t *out_name_size,
                  const char ***out_names);

/**
 * As `MXNDArrayLoad`, from a file's bytes.
 */
int MXNDArrayLoadFromBuffer(const void *ndarray_buffer,
                            size_t size,
                            uint32_t *out_size,
                            NDArrayHandle **out_arr,
                            uint32_t *out_name_size,
                            const char ***out_names);

/**
 * Gets one array as bytes.
 */
int MXNDArraySaveRawBytes(NDArrayHandle handle, size_t *out_size, const char **out_buf);

/**
 * Makes an array from what `MXNDArraySaveRawBytes` gave.
 */
int MXNDArrayLoadFromRawBytes(const void *buf, size_t size, NDArrayHandle *out);

/**
 * Lists every operator's name and aliases. The list stays valid for ever, as does all that describes an operator.
 */
int MXListAllOpNames(uint32_t *out_size, const char ***out_array);

/**
 * Lists every operator once.
 */
int MXSymbolListAtomicSymbolCreators(uint32_t *out_size, AtomicSymbolCreator **out_array);

/**
 * Gets an operator's name.
 */
int MXSymbolGetAtomicSymbolName(AtomicSymbolCreator creator, const char **name);

/**
 * Describes an operator and its arguments. `key_var_num_args` is the parameter that counts the inputs, or empty.
 */
int MXSymbolGetAtomicSymbolInfo(AtomicSymbolCreator creator,
                                const char **name,
                                const char **description,
                                uint32_t *num_args,
                                const char ***arg_names,
                                const char ***arg_type_infos,
                                const char ***arg_descriptions,
                                const char **key_var_num_args,
                                const char **return_type);

/**
 * As `MXSetProfilerConfig`, and for a store's servers with `profile_process=server`.
 */
int MXSetProcessProfilerConfig(int num_params, const char *const *keys, const char *const *vals, KVStoreHandle kvstore);

/**
 * Starts (1) or stops (0) the profiler.
 */
int MXSetProfilerState(int state);

/**
 * As `MXSetProfilerState`, for this process (0) or a store's servers (1).
 */
int MXSetProcessProfilerState(int state, int profile_process, KVStoreHandle kvstore);

/**
 * Suspends recording, or resumes it if `paused` is 0.
 */
int MXProfilePause(int paused);

/**
 * As `MXProfilePause`, for this process (0) or a store's servers (1).
 */
int MXProcessProfilePause(int paused, int profile_process, KVStoreHandle kvstore);

/**
 * As `MXDumpProfile`, for this process (0) or a store's servers (1).
 */
int MXDumpProcessProfile(int finished, int profile_process, KVStoreHandle kvstore);

/**
 * Gets the statistics as a table, longest total first. The text is empty unless `aggregate_stats` is set.
 */
int MXAggregateProfileStatsPrint(const char **out_str, int reset);

/**
 * Gets the statistics as a table (`format` 0) or JSON (1), by total (`sort_by` 0), average, minimum, maximum or count.
 */
int MXAggregateProfileStatsPrintEx(const char **out_str, int reset, int format, int sort_by, int ascending);

/**
 * Creates a heading for tasks, frames, counters and markers.
 */
int MXProfileCreateDomain(const char *domain, ProfileHandle *out);

/**
 * Creates a span of time that may overlap others.
 */
int MXProfileCreateTask(ProfileHandle domain, const char *task_name, ProfileHandle *out);

/**
 * Creates a span of time for something that repeats, such as a batch.
 */
int MXProfileCreateFrame(ProfileHandle domain, const char *frame_name, ProfileHandle *out);

/**
 * Creates a span of one thread's time, in no domain.
 */
int MXProfileCreateEvent(const char *event_name, ProfileHandle *out);

/**
 * Creates a counter, which starts at 0.
 */
int MXProfileCreateCounter(ProfileHandle domain, const char *counter_name, ProfileHandle *out);

/**
 * Frees a task, frame, event or counter. A domain stays usable until the process ends.
 */
int MXProfileDestroyHandle(ProfileHandle frame_handle);

/**
 * Starts timing a task, frame or event.
 */
int MXProfileDurationStart(ProfileHandle duration_handle);

/**
 * Records the time since a task, frame or event was started.
 */
int MXProfileDurationStop(ProfileHandle duration_handle);

/**
 * Sets a counter.
 */
int MXProfileSetCounter(ProfileHandle counter_handle, uint64_t value);

/**
 * Adds to a counter.
 */
int MXProfileAdjustCounter(ProfileHandle counter_handle, int64_t value);

/**
 * Marks this instant. The scope is `global`, `process`, `thread`, `task` or `marker`.
 */
int MXProfileSetMarker(ProfileHandle domain, const char *instant_marker_name, const char *scope);

/**
 * Creates or empties a file to write records to.
 */
int MXRecordIOWriterCreate(const char *uri, RecordIOHandle *out);

/**
 * Closes a writer.
 */
int MXRecordIOWriterFree(RecordIOHandle handle);

/**
 * Appends a record of under 512 MiB. A failure leaves the earlier records whole.
 */
int MXRecordIOWriterWriteRecord(RecordIOHandle handle, const char *buf, size_t size);

/**
 * Gets the position at which the next record will start.
 */
int MXRecordIOWriterTell(RecordIOHandle handle, size_t *pos);

/**
 * Opens a file to read records from.
 */
int MXRecordIOReaderCreate(const char *uri, RecordIOHandle *out);

/**
 * Closes a reader.
 */
int MXRecordIOReaderFree(RecordIOHandle handle);

/**
 * Reads a record, which is followed by a null byte. It stays valid until this thread reads another from this reader,
 * or the reader is closed. At the end of the file, `*buf` is null.
 */
int MXRecordIOReaderReadRecord(RecordIOHandle handle, const char **buf, size_t *size);

/**
 * Moves to a position at which a record starts.
 */
int MXRecordIOReaderSeek(RecordIOHandle handle, size_t pos);

/**
 * Gets the position of the next record.
 */
int MXRecordIOReaderTell(RecordIOHandle handle, size_t *pos);

/**
 * Loads a library that was built with `lib_api.h`, and adds its operators, partitioners and passes. If `verbose` is
 * not 0, their names go to standard error. The library is never unloaded.
 */
int MXLoadLib(const char *path, unsigned int verbose);

/**
 * Makes a symbol's layers 8-bit, and lists the outputs of the float symbol whose ranges would calibrate them.
 * `quantized_dtype` is int8, uint8 or auto, `quantize_mode` full or smart, and `quantize_granularity` tensor-wise or
 * channel-wise. An offline parameter `w` gives way to `w_quantize`, `w_quantize_min` and `w_quantize_max`.
 */
int MXQuantizeSymbol(SymbolHandle sym_handle,
                     SymbolHandle *ret_sym_handle,
                     const int *dev_type,
                     uint32_t num_excluded_sym_names,
                     const char **excluded_sym_names,
                     uint32_t num_excluded_op_names,
                     const char **excluded_op_names,
                     uint32_t num_offline,
                     const char **offline_params,
                     const char *quantized_dtype,
                     bool _calib_quantize,
                     const char *quantize_mode,
                     const char *quantize_granularity,
                     uint32_t *out_num_calib_names,
                     const char ***out_calib_names);

/**
 * Gives a quantized symbol the ranges of the outputs that `MXQuantizeSymbol` listed.
 */
int MXSetCalibTableToQuantizedSymbol(SymbolHandle qsym_handle,
                                     uint32_t num_layers,
                                     const char **layer_names,
                                     const float *low_quantiles,
                                     const float *high_quantiles,
                                     SymbolHandle *ret_sym_handle);

/**
 * Adds the casts for mixed precision. Conditional operator `i` stays in float32 if its parameter `i` has one of the
 * values from `ind_ptr[i]` to `ind_ptr[i + 1]`. `arg_names` and `arg_type_data` are the data inputs and their types.
 */
int MXReducePrecisionSymbol(SymbolHandle sym_handle,
                            SymbolHandle *ret_sym_handle,
                            uint32_t num_args,
                            const int *arg_type_data,
                            uint32_t num_ind_ptr,
                            const int *ind_ptr,
                            const int *target_dtype,
                            int cast_optional_params,
                            uint32_t num_target_dtype_op_names,
                            uint32_t num_fp32_op_names,
                            uint32_t num_widest_dtype_op_names,
                            uint32_t num_conditional_fp32_op_names,
                            uint32_t num_excluded_symbols,
                            uint32_t num_model_params,
                            const char **target_dtype_op_names,
                            const char **fp32_op_names,
                            const char **widest_dtype_op_names,
                            const char **conditional_fp32_op_names,
                            const char **excluded_symbols,
                            const char **conditional_param_names,
                            const char **conditional_param_vals,
                            const char **model_param_names,
                            const char **arg_names);

/**
 * Infers what is not given, allocates the arrays and binds the symbol to them. The arguments named in
 * `shared_arg_name_list` are those of `shared_exec_handle`. Unless `*shared_buffer_len` is negative, the others reuse
 * the shared buffers, of which the updated list is returned.
 */
int MXExecutorSimpleBind(SymbolHandle symbol_handle,
                         int dev_type,
                         int dev_id,
                         uint32_t num_g2c_keys,
                         const char **g2c_keys,
                         const int *g2c_dev_types,
                         const int *g2c_dev_ids,
                         uint32_t provided_grad_req_list_len,
                         const char **provided_grad_req_names,
                         const char **provided_grad_req_types,
                         uint32_t num_provided_arg_shapes,
                         const char **provided_arg_shape_names,
                         const uint32_t *provided_arg_shape_data,
                         const uint32_t *provided_arg_shape_idx,
                         uint32_t num_provided_arg_dtypes,
                         const char **provided_arg_dtype_names,
                         const int *provided_arg_dtypes,
                         uint32_t num_provided_arg_stypes,
                         const char **provided_arg_stype_names,
                         const int *provided_arg_stypes,
                         uint32_t num_shared_arg_names,
                         const char **shared_arg_name_list,
                         int *shared_buffer_len,
                         const char **shared_buffer_name_list,
                         NDArrayHandle *shared_buffer_handle_list,
                         const char ***updated_shared_buffer_name_list,
                         NDArrayHandle **updated_shared_buffer_handle_list,
                         uint32_t *num_in_args,
                         NDArrayHandle **in_args,
                         NDArrayHandle **arg_grads,
                         uint32_t *num_aux_states,
                         NDArrayHandle **aux_states,
                         ExecutorHandle shared_exec_handle,
                         ExecutorHandle *out);

/**
 * As `MXExecutorSimpleBind`, with -1 for an unknown dimension under NumPy's semantics.
 */
int MXExecutorSimpleBindEx(SymbolHandle symbol_handle,
                           int dev_type,
                           int dev_id,
                           uint32_t num_g2c_keys,
                           const char **g2c_keys,
                           const int *g2c_dev_types,
                           const int *g2c_dev_ids,
                           uint32_t provided_grad_req_list_len,
                           const char **provided_grad_req_names,
                           const char **provided_grad_req_types,
                           uint32_t num_provided_arg_shapes,
                           const char **provided_arg_shape_names,
                           const int *provided_arg_shape_data,
                           const uint32_t *provided_arg_shape_idx,
                           uint32_t num_provided_arg_dtypes,
                           const char **provided_arg_dtype_names,
                           const int *provided_arg_dtypes,
                           uint32_t num_provided_arg_stypes,
                           const char **provided_arg_stype_names,
                           const int *provided_arg_stypes,
                           uint32_t num_shared_arg_names,
                           const char **shared_arg_name_list,
                           int *shared_buffer_len,
                           const char **shared_buffer_name_list,
                           NDArrayHandle *shared_buffer_handle_list,
                           const char ***updated_shared_buffer_name_list,
                           NDArrayHandle **updated_shared_buffer_handle_list,
                           uint32_t *num_in_args,
                           NDArrayHandle **in_args,
                           NDArrayHandle **arg_grads,
                           uint32_t *num_aux_states,
                           NDArrayHandle **aux_states,
                           ExecutorHandle shared_exec_handle,
                           ExecutorHandle *out);

/**
 * As `MXExecutorSimpleBindEx`, with 64-bit dimensions.
 */
int MXExecutorSimpleBindEx64(SymbolHandle symbol_handle,
                             int dev_type,
                             int dev_id,
                             uint32_t num_g2c_keys,
                             const char **g2c_keys,
                             const int *g2c_dev_types,
                             const int *g2c_dev_ids,
                             uint32_t provided_grad_req_list_len,
                             const char **provided_grad_req_names,
                             const char **provided_grad_req_types,
                             uint32_t num_provided_arg_shapes,
                             const char **provided_arg_shape_names,
                             const int64_t *provided_arg_shape_data,
                             const uint32_t *provided_arg_shape_idx,
                             uint32_t num_provided_arg_dtypes,
                             const char **provided_arg_dtype_names,
                             const int *provided_arg_dtypes,
                             uint32_t num_provided_arg_stypes,
                             const char **provided_arg_stype_names,
                             const int *provided_arg_stypes,
                             uint32_t num_shared_arg_names,
                             const char **shared_arg_name_list,
                             int *shared_buffer_len,
                             const char **shared_buffer_name_list,
                             NDArrayHandle *shared_buffer_handle_list,
                             const char ***updated_shared_buffer_name_list,
                             NDArrayHandle **updated_shared_buffer_handle_list,
                             uint32_t *num_in_args,
                             NDArrayHandle **in_args,
                             NDArrayHandle **arg_grads,
                             uint32_t *num_aux_states,
                             NDArrayHandle **aux_states,
                             ExecutorHandle shared_exec_handle,
                             ExecutorHandle *out);

/**
 * Makes an executor for other input shapes, which shares the arrays of `shared_exec` that are large enough.
 * `partial_shaping` lets other arguments change shape too, and `allow_up_sizing` lets arrays grow.
 */
int MXExecutorReshape(int partial_shaping,
                      int allow_up_sizing,
                      int dev_type,
                      int dev_id,
                      uint32_t num_map_keys,
                      const char **map_keys,
                      const int *map_dev_types,
                      const int *map_dev_ids,
                      uint32_t num_provided_arg_shapes,
                      const char **provided_arg_shape_names,
                      const uint32_t *provided_arg_shape_data,
                      const uint32_t *provided_arg_shape_idx,
                      uint32_t *num_in_args,
                      NDArrayHandle **in_args,
                      NDArrayHandle **arg_grads,
                      uint32_t *num_aux_states,
                      NDArrayHandle **aux_states,
                      ExecutorHandle shared_exec,
                      ExecutorHandle *out);

/**
 * As `MXExecutorReshape`, with -1 for an unknown dimension under NumPy's semantics.
 */
int MXExecutorReshapeEx(int partial_shaping,
                        int allow_up_sizing,
                        int dev_type,
                        int dev_id,
                        uint32_t num_map_keys,
                        const char **map_keys,
                        const int *map_dev_types,
                        const int *map_dev_ids,
                        uint32_t num_provided_arg_shapes,
                        const char **provided_arg_shape_names,
                        const int *provided_arg_shape_data,
                        const uint32_t *provided_arg_shape_idx,
                        uint32_t *num_in_args,
                        NDArrayHandle **in_args,
                        NDArrayHandle **arg_grads,
                        uint32_t *num_aux_states,
                        NDArrayHandle **aux_states,
                        ExecutorHandle shared_exec,
                        ExecutorHandle *out);

/**
 * Makes a sparse array. `storage_type` 1 is row_sparse, whose index array holds the rows; 2 is csr, whose index arrays
 * hold where each row starts, and the columns. `MXNDArraySyncCopyFromNDArray` sets the parts.
 */
int MXNDArrayCreateSparseEx(int storage_type,
                            const uint32_t *shape,
                            uint32_t ndim,
                            int dev_type,
                            int dev_id,
                            int _delay_alloc,
                            int dtype,
                            uint32_t num_aux,
                            int *aux_type,
                            uint32_t *aux_ndims,
                            const uint32_t *aux_shape,
                            NDArrayHandle *out);

/**
 * As `MXNDArrayCreateSparseEx`, with 64-bit dimensions.
 */
int MXNDArrayCreateSparseEx64(int storage_type,
                              const int64_t *shape,
                              int ndim,
                              int dev_type,
                              int dev_id,
                              int _delay_alloc,
                              int dtype,
                              uint32_t num_aux,
                              int *aux_type,
                              int *aux_ndims,
                              const int64_t *aux_shape,
                              NDArrayHandle *out);

/**
 * Gets the type of a sparse array's index array `i`.
 */
int MXNDArrayGetAuxType(NDArrayHandle handle, uint32_t i, int *out_type);

/**
 * As `MXNDArrayGetAuxType`, with a 64-bit number.
 */
int MXNDArrayGetAuxType64(NDArrayHandle handle, int64_t i, int *out_type);

/**
 * Makes a copy of a sparse array's index array `i`.
 */
int MXNDArrayGetAuxNDArray(NDArrayHandle handle, uint32_t i, NDArrayHandle *out);

/**
 * As `MXNDArrayGetAuxNDArray`, with a 64-bit number.
 */
int MXNDArrayGetAuxNDArray64(NDArrayHandle handle, int64_t i, NDArrayHandle *out);

/**
 * Makes a copy of the values that an array stores.
 */
int MXNDArrayGetDataNDArray(NDArrayHandle handle, NDArrayHandle *out);

/**
 * Fails unless a sparse array's parts have fitting sizes and, with `full_check`, indices that are in range and ascend.
 */
int MXNDArraySyncCheckFormat(NDArrayHandle handle, bool full_check);

/**
 * Makes a symbol of one operator, which `MXSymbolCompose` then gives its inputs.
 */
int MXSymbolCreateAtomicSymbol(AtomicSymbolCreator creator,
                               uint32_t num_param,
                               const char **keys,
                               const char **vals,
                               SymbolHandle *out);

/**
 * Makes a variable.
 */
int MXSymbolCreateVariable(const char *name, SymbolHandle *out);

/**
 * Makes a symbol with the outputs of several.
 */
int MXSymbolCreateGroup(uint32_t num_symbols, SymbolHandle *symbols, SymbolHandle *out);

/**
 * Gives an atomic symbol its inputs, or replaces variables of any other. They go by position if `keys` is null. An
 * operator's missing inputs become variables.
 */
int MXSymbolCompose(SymbolHandle sym, const char *name, uint32_t num_args, const char **keys, SymbolHandle *args);

/**
 * Frees a symbol. Symbols that were composed with it keep its nodes.
 */
int MXSymbolFree(SymbolHandle symbol);

/**
 * Copies a symbol and all its nodes.
 */
int MXSymbolCopy(SymbolHandle symbol, SymbolHandle *out);

/**
 * Makes another handle for the same nodes.
 */
int MXShallowCopySymbol(SymbolHandle src, SymbolHandle *out);

/**
 * Copies a symbol without its `amp_cast` and `amp_multicast` nodes.
 */
int MXSymbolRemoveAmpCast(SymbolHandle sym_handle, SymbolHandle *ret_sym_handle);

/**
 * Gets a symbol with every output of every node.
 */
int MXSymbolGetInternals(SymbolHandle symbol, SymbolHandle *out);

/**
 * Gets a symbol with the inputs of the nodes that give the outputs.
 */
int MXSymbolGetChildren(SymbolHandle symbol, SymbolHandle *out);

/**
 * Gets one output as a symbol.
 */
int MXSymbolGetOutput(SymbolHandle symbol, uint32_t index, SymbolHandle *out);

/**
 * Gets the number of outputs.
 */
int MXSymbolGetNumOutputs(SymbolHandle symbol, uint32_t *output_count);

/**
 * Lists the outputs' names.
 */
int MXSymbolListOutputs(SymbolHandle symbol, uint32_t *out_size, const char ***out_str_array);

/**
 * Lists the names of the variables that operators only read.
 */
int MXSymbolListArguments(SymbolHandle symbol, uint32_t *out_size, const char ***out_str_array);

/**
 * Lists the names of the variables that operators update, such as running means.
 */
int MXSymbolListAuxiliaryStates(SymbolHandle symbol, uint32_t *out_size, const char ***out_str_array);

/**
 * Gets each variable as a symbol, which the caller frees.
 */
int MXSymbolGetInputSymbols(SymbolHandle sym, SymbolHandle **inputs, int *input_size);

/**
 * Makes an atomic symbol of the operator that gives a symbol's outputs, with the same attributes.
 */
int MXGenAtomicSymbolFromSymbol(SymbolHandle sym_handle, SymbolHandle *ret_sym_handle);

/**
 * Replaces with variables the values that the body of a loop or a branch takes from outside, and gets those values.
 */
int MXSymbolCutSubgraph(SymbolHandle sym, SymbolHandle **inputs, int *input_size);

/**
 * Makes a symbol with the same inputs, and an output for each named argument: the gradient of the sum of all outputs.
 */
int MXSymbolGrad(SymbolHandle sym, uint32_t num_wrt, const char **wrt, SymbolHandle *out);

/**
 * Gets a symbol's name. `*success` is 0 for a group, which has none.
 */
int MXSymbolGetName(SymbolHandle symbol, const char **out, int *success);

/**
 * Gets an attribute. `*success` is 0 if there is none.
 */
int MXSymbolGetAttr(SymbolHandle symbol, const char *key, const char **out, int *success);

/**
 * Sets an attribute, for every symbol that shares the node.
 */
int MXSymbolSetAttr(SymbolHandle symbol, const char *key, const char *value);

/**
 * Lists the attributes of all nodes, as `*out_size` pairs of `node$key` and value.
 */
int MXSymbolListAttr(SymbolHandle symbol, uint32_t *out_size, const char ***out);

/**
 * Lists the attributes of the symbol's own node, as `*out_size` pairs of key and value.
 */
int MXSymbolListAttrShallow(SymbolHandle symbol, uint32_t *out_size, const char ***out);

/**
 * Loads a symbol from a JSON file of any MXNet version.
 */
int MXSymbolCreateFromFile(const char *fname, SymbolHandle *out);

/**
 * As `MXSymbolCreateFromFile`, from a file's text.
 */
int MXSymbolCreateFromJSON(const char *json, SymbolHandle *out);

/**
 * Saves a symbol as a JSON file. A failure leaves the old file whole.
 */
int MXSymbolSaveToFile(SymbolHandle symbol, const char *fname);

/**
 * Gets a symbol as JSON.
 */
int MXSymbolSaveToJSON(SymbolHandle symbol, const char **out_json);

/**
 * Gets a listing of a symbol's nodes.
 */
int MXSymbolPrint(SymbolHandle symbol, const char **out_str);

/**
 * Sets the file of the trace, and whether it holds the steps of executors (0) or all operators (1).
 */
int MXSetProfilerConfig(int mode, const char *filename);

/**
 * Stops the profiler, and writes the trace.
 */
int MXDumpProfile(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MXNET_C_API_H_ */

#if defined(__cplusplus) && !defined(MXNET_DEFAULT_ARGUMENTS_)
#define MXNET_DEFAULT_ARGUMENTS_
extern "C" {
int MXCreateCachedOpEX(SymbolHandle, int, const char **, const char **, CachedOpHandle *, bool = false);
int MXEnginePushAsync(EngineAsyncFunc, void *, EngineFuncParamDeleter, ContextHandle, EngineVarHandle, int,
                      EngineVarHandle, int, EngineFnPropertyHandle = NULL, int = 0, const char * = NULL, bool = false);
int MXEnginePushAsyncND(EngineAsyncFunc, void *, EngineFuncParamDeleter, ContextHandle, NDArrayHandle *, int,
                        NDArrayHandle *, int, EngineFnPropertyHandle = NULL, int = 0, const char * = NULL,
                        bool = false);
int MXEnginePushSync(EngineSyncFunc, void *, EngineFuncParamDeleter, ContextHandle, EngineVarHandle, int,
                     EngineVarHandle, int, EngineFnPropertyHandle = NULL, int = 0, const char * = NULL);
int MXEnginePushSyncND(EngineSyncFunc, void *, EngineFuncParamDeleter, ContextHandle, NDArrayHandle *, int,
                       NDArrayHandle *, int, EngineFnPropertyHandle = NULL, int = 0, const char * = NULL);
int MXFuncGetInfo(FunctionHandle, const char **, const char **, uint32_t *, const char ***, const char ***,
                  const char ***, const char ** = NULL);
int MXKVStoreGetNumDeadNode(KVStoreHandle, int, int *, int = 60);
int MXSymbolGetAtomicSymbolInfo(AtomicSymbolCreator, const char **, const char **, uint32_t *, const char ***,
                                const char ***, const char ***, const char **, const char ** = NULL);
}
#endif
