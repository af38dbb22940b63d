#ifndef MXIDE_H_
#define MXIDE_H_

/* Generated from src/capi by `make headers`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mxnet/c_api.h>

/**
 * Run each layer by itself, as it was written.
 */
#define MXIDE_NO_FUSION 1

/**
 * Return from a forward or backward pass only when it has finished, with its error if it failed.
 */
#define MXIDE_SYNCHRONOUS 2

/**
 * Time each layer of a forward pass. It implies `MXIDE_NO_FUSION`.
 */
#define MXIDE_PROFILE_LAYERS 4

/**
 * Receives the end of a forward pass: its outputs, which it must free, or else none and the error's message.
 */
typedef void (*MXideCompletion)(uint32_t num_outputs,
                                NDArrayHandle *outputs,
                                const char *error,
                                double seconds,
                                void *user_data);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Gets lines of text with the library's version, instruction set, threads and GPUs.
 */
int MXideDescribe(const char **out);

/**
 * Gets a symbol's nodes as JSON, with their parameters parsed, their shapes and types, and their definitions.
 * `given` is a JSON list of `[value's number, shape or null, type's name or null]`, such as `[[0, [-1, 8], "float32"]]`.
 */
int MXideSymbolDescribe(SymbolHandle symbol,
                        const char *given,
                        const char **out_json);

/**
 * Sets how an executor runs from now on, to a sum of the `MXIDE_*` flags.
 */
int MXideExecutorSetOptions(ExecutorHandle executor, uint32_t flags);

/**
 * Gets the name of each layer, and the seconds that it took in the last forward pass under `MXIDE_PROFILE_LAYERS`.
 */
int MXideExecutorGetProfile(ExecutorHandle executor, uint32_t *num_layers, const char ***names, const double **seconds);

/**
 * Starts a forward pass. If this succeeds, `callback` is called once, on another thread, with copies of the outputs
 * and the seconds since this call. A pass that is too small to hand over runs before this returns.
 */
int MXideExecutorForwardAsync(ExecutorHandle executor, int is_train, MXideCompletion callback, void *user_data);

/**
 * As `MXNDArrayToDLPack`, for the `DLManagedTensorVersioned` of DLPack 1.
 */
int MXideNDArrayToDLPackVersioned(NDArrayHandle handle, void **out);

/**
 * As `MXNDArrayFromDLPack`, for a `DLManagedTensorVersioned`. A tensor that is read-only is copied.
 */
int MXideNDArrayFromDLPackVersioned(void *tensor, NDArrayHandle *out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MXIDE_H_ */
