#ifndef NNVM_C_API_H_
#define NNVM_C_API_H_

/* Generated from src/capi by `make headers`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef NNVM_DLL
#define NNVM_DLL
#endif

#ifndef MXNET_SYMBOL_HANDLE_
#define MXNET_SYMBOL_HANDLE_
typedef void *SymbolHandle;
#endif

typedef void *GraphHandle;

typedef unsigned int nn_uint;

/**
 * An operator: the same as an `AtomicSymbolCreator`.
 */
typedef void *OpHandle;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Makes the node of `handle` come after the nodes of `src_dep`, which become part of its graph.
 */
int NNAddControlDeps(SymbolHandle handle, SymbolHandle src_dep);

/**
 * Creates a graph that shares a symbol's nodes, and has no attributes.
 */
int NNGraphCreate(SymbolHandle symbol, GraphHandle *graph);

/**
 * Frees a graph.
 */
int NNGraphFree(GraphHandle handle);

/**
 * Gets a graph's outputs as a symbol, which the caller frees.
 */
int NNGraphGetSymbol(GraphHandle graph, SymbolHandle *symbol);

/**
 * Sets an attribute from JSON such as `["list_int", [1, 2]]`. The other types are `int`, `size_t`, `str`, `list_str`,
 * `list_shape` and `dict_str_int`.
 */
int NNGraphSetJSONAttr(GraphHandle handle, const char *key, const char *json_value);

/**
 * Sets an attribute to a symbol's outputs, as the pass `Gradient` needs.
 */
int NNGraphSetNodeEntryListAttr_(GraphHandle handle, const char *key, SymbolHandle list);

/**
 * Runs the named passes in turn, and gets a new graph. `src` is left as it is.
 */
int NNGraphApplyPasses(GraphHandle src, nn_uint num_pass, const char **pass_names, GraphHandle *dst);

/**
 * Sets this thread's last error.
 */
void NNAPISetLastError(const char *msg);

/**
 * The same as `MXGetLastError`.
 */
const char *NNGetLastError(void);

/**
 * Finds an operator by its name or an alias.
 */
int NNGetOpHandle(const char *op_name, OpHandle *op_out);

/**
 * Describes an operator and its arguments.
 */
int NNGetOpInfo(OpHandle op,
                const char **real_name,
                const char **description,
                nn_uint *num_doc_args,
                const char ***arg_names,
                const char ***arg_type_infos,
                const char ***arg_descriptions,
                const char **return_type);

/**
 * Sets several attributes.
 */
int NNSymbolSetAttrs(SymbolHandle symbol, nn_uint num_param, const char **keys, const char **values);

/**
 * `MXSymbolListAttr` if `recursive_option` is 0, and otherwise `MXSymbolListAttrShallow`.
 */
int NNSymbolListAttrs(SymbolHandle symbol, int recursive_option, nn_uint *out_size, const char ***out);

/**
 * Lists the names of all variables (option 0), of the arguments (1) or of the auxiliary states (2).
 */
int NNSymbolListInputNames(SymbolHandle symbol, int option, nn_uint *out_size, const char ***out_str_array);

/**
 * As `NNSymbolListInputNames`, but gets symbols, which the caller frees.
 */
int NNSymbolListInputVariables(SymbolHandle symbol, int option, nn_uint *out_size, SymbolHandle **out_sym_array);

/**
 * The same as `MXSymbolFree`.
 */
int NNSymbolFree(SymbolHandle symbol);

/**
 * The same as `MXListAllOpNames`.
 */
int NNListAllOpNames(nn_uint *out_size, const char ***out_array);

/**
 * The same as `MXSymbolListAtomicSymbolCreators`.
 */
int NNListUniqueOps(nn_uint *out_size, OpHandle **out_array);

/**
 * The same as `MXSymbolCreateAtomicSymbol`.
 */
int NNSymbolCreateAtomicSymbol(OpHandle op, nn_uint num_param, const char **keys, const char **vals, SymbolHandle *out);

/**
 * The same as `MXSymbolCreateVariable`.
 */
int NNSymbolCreateVariable(const char *name, SymbolHandle *out);

/**
 * The same as `MXSymbolCreateGroup`.
 */
int NNSymbolCreateGroup(nn_uint num_symbols, SymbolHandle *symbols, SymbolHandle *out);

/**
 * The same as `MXSymbolCopy`.
 */
int NNSymbolCopy(SymbolHandle symbol, SymbolHandle *out);

/**
 * The same as `MXSymbolPrint`.
 */
int NNSymbolPrint(SymbolHandle symbol, const char **out_str);

/**
 * The same as `MXSymbolGetAttr`.
 */
int NNSymbolGetAttr(SymbolHandle symbol, const char *key, const char **out, int *success);

/**
 * The same as `MXSymbolListOutputs`.
 */
int NNSymbolListOutputNames(SymbolHandle symbol, nn_uint *out_size, const char ***out_str_array);

/**
 * The same as `MXSymbolGetNumOutputs`.
 */
int NNSymbolGetNumOutputs(SymbolHandle symbol, nn_uint *output_count);

/**
 * The same as `MXSymbolGetInternals`.
 */
int NNSymbolGetInternals(SymbolHandle symbol, SymbolHandle *out);

/**
 * The same as `MXSymbolGetChildren`.
 */
int NNSymbolGetChildren(SymbolHandle symbol, SymbolHandle *out);

/**
 * The same as `MXSymbolGetOutput`.
 */
int NNSymbolGetOutput(SymbolHandle symbol, nn_uint index, SymbolHandle *out);

/**
 * The same as `MXSymbolCompose`.
 */
int NNSymbolCompose(SymbolHandle sym, const char *name, nn_uint num_args, const char **keys, SymbolHandle *args);

/**
 * Gets an attribute of a graph, whose handle this header calls a symbol's. `success` becomes 0 if there is none.
 */
int NNGraphGetJSONAttr(SymbolHandle handle, const char *key, const char **json_out, int *success);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NNVM_C_API_H_ */
