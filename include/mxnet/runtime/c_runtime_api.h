#ifndef MXNET_RUNTIME_C_RUNTIME_API_H_
#define MXNET_RUNTIME_C_RUNTIME_API_H_

/* Generated from src/capi by `make headers`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#include <mxnet/c_api.h>

/**
 * What an `MXNetValue` holds. The codes 0 and 2 are for an integer and a float.
 */
typedef enum {
  kHandle = 3,
  kNull = 4,
  kMXNetType = 5,
  kMXNetContext = 6,
  kArrayHandle = 7,
  kObjectHandle = 8,
  kModuleHandle = 9,
  kFuncHandle = 10,
  kStr = 11,
  kBytes = 12,
  kNDArrayContainer = 13,
  kNDArrayHandle = 14,
  kExtBegin = 15,
  kNNVMFirst = 16,
  kNNVMLast = 20,
  kExtReserveEnd = 64,
  kExtEnd = 128,
  kCustomBegin = 129
} MXNetTypeCode;

/**
 * An argument or a result of a packed function.
 */
typedef union MXNetValue {
  int64_t v_int64;
  double v_float64;
  void *v_handle;
  const char *v_str;
#ifdef DLPACK_DLPACK_H_
  DLDataType v_type;
#endif
} MXNetValue;

typedef struct {
  const char *data;
  size_t size;
} MXNetByteArray;

typedef void *MXNetFunctionHandle;

/**
 * An integer or a list, which packed functions make and take.
 */
typedef void *MXNetObjectHandle;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Lists the names of the packed functions.
 */
int MXNetFuncListGlobalNames(int *out_size, const char ***out_array);

/**
 * Gets a packed function, which the caller frees, or null if none has that name.
 */
int MXNetFuncGetGlobal(const char *name, MXNetFunctionHandle *out);

/**
 * Calls a packed function. The caller frees an object or an array that it returns.
 */
int MXNetFuncCall(MXNetFunctionHandle func,
                  MXNetValue *arg_values,
                  int *type_codes,
                  int num_args,
                  MXNetValue *ret_val,
                  int *ret_type_code);

/**
 * Frees a packed function's handle.
 */
int MXNetFuncFree(MXNetFunctionHandle func);

/**
 * Frees an object that a packed function returned. Lists that hold it keep it.
 */
int MXNetObjectFree(MXNetObjectHandle obj);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MXNET_RUNTIME_C_RUNTIME_API_H_ */
