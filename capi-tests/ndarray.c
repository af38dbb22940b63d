#include "suite.h"

CASE(an_array_knows_its_shape_type_and_device) {
  const int dtypes[] = {0, 1, 2, 3, 4, 5, 6, 7, 12};
  for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
    NDArrayHandle made;
    const int *dims;
    int got, id;
    OK(MXNDArrayCreateEx((const uint32_t[]){2, 3}, 2, CPU, 1, 1, dtypes[i], &made));
    OK(MXNDArrayGetShapeEx(made, &got, &dims));
    CHECK(got == 2 && dims[0] == 2 && dims[1] == 3);
    OK(MXNDArrayGetDType(made, &got));
    CHECK(got == dtypes[i]);
    OK(MXNDArrayGetStorageType(made, &got));
    CHECK(got == 0);
    OK(MXNDArrayGetContext(made, &got, &id));
    CHECK(got == CPU && id == 1);
    OK(MXNDArrayFree(made));
  }
}

BETTER(dimensions_may_take_64_bits) {
  NDArrayHandle huge, row, rows;
  const int64_t *dims;
  const int *narrow;
  int rank;
  OK(MXNDArrayCreateEx64((const int64_t[]){5000000000, 2}, 2, CPU, 0, 1, 3, &huge));
  OK(MXNDArrayGetShapeEx64(huge, &rank, &dims));
  CHECK(rank == 2 && dims[0] == 5000000000);
  FAILS(MXNDArrayGetShapeEx(huge, &rank, &narrow), "5000000000 is too large");
  OK(MXNDArrayAt64(huge, 4999999999, &row));
  HAS_SHAPE(row, 2);
  OK(MXNDArraySlice64(huge, 4999999997, 5000000000, &rows));
  HAS_SHAPE(rows, 3, 2);
}

CASE(views_share_their_elements) {
  NDArrayHandle whole = array(SHAPE(3, 2), FLOATS(0, 1, 2, 3, 4, 5)), rows, row, flat, other;
  OK(MXNDArraySlice(whole, 1, 3, &rows));
  OK(MXNDArrayAt(rows, 1, &row));
  OK(MXNDArrayReshape(rows, 1, (int[]){-1}, &flat));
  OK(MXNDArrayReshape64(whole, 4, (dim_t[]){-4, 1, -1, 0}, false, &other));
  HAS_SHAPE(other, 1, 3, 2);
  OK(MXShallowCopyNDArray(whole, &other));
  OK(MXNDArrayFree(whole));
  OK(MXNDArraySyncCopyFromCPU(row, FLOATS(8, 9), 2));
  HAS_SHAPE(flat, 4);
  HOLDS(flat, 2, 3, 8, 9);
  HOLDS(other, 0, 1, 2, 3, 8, 9);
}

CASE(the_data_pointer_is_the_array) {
  NDArrayHandle x = array(SHAPE(2), FLOATS(1, 2));
  void *data;
  OK(MXNDArrayWaitToWrite(x));
  OK(MXNDArrayGetData(x, &data));
  ((float *)data)[1] = 5;
  OK(try_call("_mul_scalar", HANDLES(x), TEXTS("scalar", "2"), &x));
  OK(MXNDArrayWaitToRead(x));
  CHECK(are_close(2, data, FLOATS(2, 10)));
}

CASE(an_empty_handle_takes_an_operators_output) {
  NDArrayHandle empty;
  int dtype;
  OK(MXNDArrayCreateNone(&empty));
  OK(MXNDArrayGetDType(empty, &dtype));
  CHECK(dtype == -1);
  OK(try_call("_ones", 0, NULL, TEXTS("shape", "(2,)"), &empty));
  HOLDS(empty, 1, 1);
}

CASE(a_call_returns_all_its_outputs) {
  NDArrayHandle x = array(SHAPE(1, 4), FLOATS(1, 2, 3, 4)), *outputs = NULL;
  const int *storage_types;
  int count = 0;
  OK(MXImperativeInvokeEx(op("split"), 1, &x, &count, &outputs, 1, TEXTS("num_outputs"), TEXTS("2"), &storage_types));
  CHECK(count == 2 && storage_types[1] == 0);
  HOLDS(outputs[1], 3, 4);
}

CASE(writes_and_reads_keep_their_order) {
  NDArrayHandle large = call("_zeros", 0, NULL, TEXTS("shape", "(1200,1000)")), sums[5];
  for (int i = 0; i < 5; i++) {
    OK(try_call("_plus_scalar", HANDLES(large), TEXTS("scalar", "1"), &large));
    sums[i] = call("mean", HANDLES(large), NULL);
  }
  OK(MXNDArrayWaitAll());
  for (int i = 0; i < 5; i++) HOLDS(sums[i], i + 1);
}

CASE(saved_arrays_load_again) {
  const char *path = temporary_file(), **names, *bytes;
  NDArrayHandle *loaded, x = array(SHAPE(2, 1), FLOATS(1, 2)), copy;
  uint32_t count, name_count;
  size_t size;
  OK(MXNDArraySave(path, HANDLES(x, array(SHAPE(1), FLOATS(3))), TEXTS("a", "b")));
  OK(MXNDArrayLoad(path, &count, &loaded, &name_count, &names));
  CHECK(count == 2 && are_texts(name_count, names, TEXTS("a", "b")));
  HOLDS(loaded[1], 3);

  OK(MXNDArraySave(path, HANDLES(x), NULL));
  bytes = read_file(path, &size);
  OK(MXNDArrayLoadFromBuffer(bytes, size, &count, &loaded, &name_count, &names));
  CHECK(count == 1 && name_count == 0);
  HAS_SHAPE(loaded[0], 2, 1);

  OK(MXNDArraySaveRawBytes(x, &size, &bytes));
  OK(MXNDArrayLoadFromRawBytes(bytes, size, &copy));
  HOLDS(copy, 1, 2);
}
