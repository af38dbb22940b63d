#include "suite.h"

enum { ROW_SPARSE = 1, CSR = 2, INT64 = 6 };

static NDArrayHandle as_int64(NDArrayHandle values) { return call("Cast", HANDLES(values), TEXTS("dtype", "int64")); }
static NDArrayHandle as_float(NDArrayHandle values) { return call("Cast", HANDLES(values), TEXTS("dtype", "float32")); }
static NDArrayHandle as_dense(NDArrayHandle sparse) {
  return call("cast_storage", HANDLES(sparse), TEXTS("stype", "default"));
}

/* Rows 0 and 2 of three. */
static NDArrayHandle two_rows(void) {
  NDArrayHandle sparse;
  OK(MXNDArrayCreateSparseEx(ROW_SPARSE, (uint32_t[]){3, 2}, 2, CPU, 0, 0, 0, 1, (int[]){INT64}, (uint32_t[]){1},
                             (uint32_t[]){2}, &sparse));
  OK(MXNDArraySyncCopyFromNDArray(sparse, array(SHAPE(2, 2), FLOATS(1, 2, 3, 4)), -1));
  OK(MXNDArraySyncCopyFromNDArray(sparse, as_int64(array(SHAPE(2), FLOATS(0, 2))), 0));
  return sparse;
}

CASE(sparse_array_from_parts) {
  NDArrayHandle sparse = two_rows(), part;
  int code;
  OK(MXNDArraySyncCheckFormat(sparse, true));
  OK(MXNDArrayGetStorageType(sparse, &code));
  CHECK(code == ROW_SPARSE);
  OK(MXNDArrayGetAuxType(sparse, 0, &code));
  CHECK(code == INT64);
  OK(MXNDArrayGetAuxNDArray(sparse, 0, &part));
  HOLDS(as_float(part), 0, 2);
  OK(MXNDArrayGetDataNDArray(sparse, &part));
  HOLDS(part, 1, 2, 3, 4);
  HOLDS(as_dense(sparse), 1, 2, 0, 0, 3, 4);
}

CASE(sparse_format_check) {
  NDArrayHandle csr;
  OK(MXNDArrayCreateSparseEx64(CSR, (int64_t[]){1, 2}, 2, CPU, 0, 0, 0, 2, (int[]){INT64, INT64}, (int[]){1, 1},
                               (int64_t[]){2, 1}, &csr));
  OK(MXNDArraySyncCopyFromNDArray(csr, array(SHAPE(1), FLOATS(5)), -1));
  OK(MXNDArraySyncCopyFromNDArray(csr, as_int64(array(SHAPE(2), FLOATS(0, 1))), 0));
  OK(MXNDArraySyncCopyFromNDArray(csr, as_int64(array(SHAPE(1), FLOATS(2))), 1));
  OK(MXNDArraySyncCheckFormat(csr, false));
  CHECK(MXNDArraySyncCheckFormat(csr, true) == -1);
}

CASE(kvstore_pulls_rows) {
  KVStoreHandle by_number, by_name;
  NDArrayHandle value = two_rows(), pulled = two_rows(), rows = as_int64(array(SHAPE(2), FLOATS(2, 2)));
  OK(MXKVStoreCreate("local", &by_number));
  OK(MXKVStoreInit(by_number, 1, (int[]){3}, &value));
  OK(MXKVStorePullRowSparse(by_number, 1, (int[]){3}, &pulled, &rows, 0));
  HOLDS(as_dense(pulled), 0, 0, 0, 0, 3, 4);
  rows = as_int64(array(SHAPE(1), FLOATS(0)));
  OK(MXKVStoreCreate("local", &by_name));
  OK(MXKVStoreInitEx(by_name, 1, TEXTS("w"), &value));
  OK(MXKVStorePullRowSparseEx(by_name, 1, TEXTS("w"), &pulled, &rows, 0));
  HOLDS(as_dense(pulled), 1, 2, 0, 0, 0, 0);
}

#ifdef __linux__
#pragma weak MXNDArrayGetAuxType64
#pragma weak MXNDArrayGetAuxNDArray64
#endif

/* The original declares these two, but does not export them. */
BETTER(sparse_parts_by_64_bit_number) {
  NDArrayHandle part;
  int code;
  OK(MXNDArrayGetAuxType64(two_rows(), 0, &code));
  CHECK(code == INT64);
  OK(MXNDArrayGetAuxNDArray64(two_rows(), 0, &part));
  HOLDS(as_float(part), 0, 2);
  FAILS(MXNDArrayGetAuxNDArray64(two_rows(), 1, &part), "no index array 1");
  FAILS(MXNDArrayGetAuxType64(part = array(SHAPE(1), FLOATS(1)), 0, &code), "dense");
}
