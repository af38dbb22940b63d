#ifndef MXNET_C_PREDICT_API_H_
#define MXNET_C_PREDICT_API_H_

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

typedef void *PredictorHandle;

/**
 * Takes a value's name, an array that the callback must free, and the caller's context.
 */
typedef void (*PredMonitorCallback)(const char*, NDArrayHandle, void*);

typedef void *NDListHandle;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The message of this thread's last failed call. Every function that returns `int` gives 0, or -1 for a failure.
 */
const char *MXGetLastError(void);

/**
 * Makes a predictor from the text of a symbol file and the bytes of a `.params` file. `dev_type` 1 is the CPU. The
 * shape of input `i` is `input_shape_data[input_shape_indptr[i]..input_shape_indptr[i + 1]]`.
 */
int MXPredCreate(const char *symbol_json_str,
                 const void *param_bytes,
                 int param_size,
                 int dev_type,
                 int dev_id,
                 uint32_t num_input_nodes,
                 const char **input_keys,
                 const uint32_t *input_shape_indptr,
                 const uint32_t *input_shape_data,
                 PredictorHandle *out);

/**
 * As `MXPredCreate`, with types for the inputs that are not float32.
 */
int MXPredCreateEx(const char *symbol_json_str,
                   const void *param_bytes,
                   int param_size,
                   int dev_type,
                   int dev_id,
                   uint32_t num_input_nodes,
                   const char **input_keys,
                   const uint32_t *input_shape_indptr,
                   const uint32_t *input_shape_data,
                   uint32_t num_provided_arg_dtypes,
                   const char **provided_arg_dtype_names,
                   const int *provided_arg_dtypes,
                   PredictorHandle *out);

/**
 * As `MXPredCreate`, with the named layers as its outputs.
 */
int MXPredCreatePartialOut(const char *symbol_json_str,
                           const void *param_bytes,
                           int param_size,
                           int dev_type,
                           int dev_id,
                           uint32_t num_input_nodes,
                           const char **input_keys,
                           const uint32_t *input_shape_indptr,
                           const uint32_t *input_shape_data,
                           uint32_t num_output_nodes,
                           const char **output_keys,
                           PredictorHandle *out);

/**
 * As `MXPredCreate`, but fills `out` with `num_threads` predictors that share their parameters.
 */
int MXPredCreateMultiThread(const char *symbol_json_str,
                            const void *param_bytes,
                            int param_size,
                            int dev_type,
                            int dev_id,
                            uint32_t num_input_nodes,
                            const char **input_keys,
                            const uint32_t *input_shape_indptr,
                            const uint32_t *input_shape_data,
                            int num_threads,
                            PredictorHandle *out);

/**
 * Makes a predictor for other input shapes, which shares the parameters and keeps what has been set. The old one stays
 * usable, and must be freed.
 */
int MXPredReshape(uint32_t num_input_nodes,
                  const char **input_keys,
                  const uint32_t *input_shape_indptr,
                  const uint32_t *input_shape_data,
                  PredictorHandle handle,
                  PredictorHandle *out);

/**
 * Gets an output's shape, which stays valid as long as the predictor.
 */
int MXPredGetOutputShape(PredictorHandle handle, uint32_t index, uint32_t **shape_data, uint32_t *shape_ndim);

/**
 * Gets an output's element type, as `MXNDArrayCreateEx` numbers them.
 */
int MXPredGetOutputType(PredictorHandle handle, uint32_t out_index, int *out_dtype);

/**
 * Sets an input from `size` elements of that input's type.
 */
int MXPredSetInput(PredictorHandle handle, const char *key, const float *data, uint32_t size);

/**
 * Runs the model.
 */
int MXPredForward(PredictorHandle handle);

/**
 * Runs the model up to its node `step`, unfused. Count `step` up from 0 until `*step_left` is 0.
 */
int MXPredPartialForward(PredictorHandle handle, int step, int *step_left);

/**
 * Waits for an output, and copies its `size` elements out.
 */
int MXPredGetOutput(PredictorHandle handle, uint32_t index, float *data, uint32_t size);

/**
 * Has the predictor show each operator's outputs to a callback, and with `monitor_all` its inputs.
 */
int MXPredSetMonitorCallback(PredictorHandle handle,
                             PredMonitorCallback callback,
                             void *callback_handle,
                             bool monitor_all);

/**
 * Frees a predictor.
 */
int MXPredFree(PredictorHandle handle);

/**
 * Reads the bytes of a `.params` file, such as a mean image, as float32 arrays.
 */
int MXNDListCreate(const char *nd_file_bytes, int nd_file_size, NDListHandle *out, uint32_t *out_length);

/**
 * Gets one array of a list. The results stay valid as long as the list.
 */
int MXNDListGet(NDListHandle handle,
                uint32_t index,
                const char **out_key,
                const float **out_data,
                const uint32_t **out_shape,
                uint32_t *out_ndim);

/**
 * Frees a list.
 */
int MXNDListFree(NDListHandle handle);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MXNET_C_PREDICT_API_H_ */
