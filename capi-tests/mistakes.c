#include "suite.h"

BETTER(null_freed_and_mistaken_handles_are_refused) {
  NDArrayHandle freed = array(SHAPE(1), NULL);
  int dtype = 7;
  OK(MXNDArrayFree(freed));
  NDArrayHandle successor = array(SHAPE(1), FLOATS(1));
  FAILS(MXNDArrayGetDType(NULL, &dtype), "NDArray handle is null");
  CHECK(dtype == 0);
  FAILS(MXNDArrayGetDType(freed, &dtype), "was freed");
  FAILS(MXNDArrayFree(freed), "was freed");
  FAILS(MXNDArrayGetDType(&dtype, &dtype), "never existed");
  FAILS(MXNDArrayGetDType(variable("x"), &dtype), "Symbol was passed for NDArray");
  FAILS(MXSymbolFree(successor), "NDArray was passed for Symbol");
  FAILS(MXSymbolCreateAtomicSymbol(successor, 0, NULL, NULL, &freed), "not an operator handle");
  FAILS(MXNDArrayGetDType(successor, NULL), "output pointer is null");
  HOLDS(successor, 1);
}

CASE(freeing_null_does_nothing) {
  OK(MXNDArrayFree(NULL));
  OK(MXSymbolFree(NULL));
}

CASE(bad_parameters_are_named) {
  NDArrayHandle x = array(SHAPE(2), FLOATS(1, 2)), output = NULL;
  FAILS(try_call("Activation", HANDLES(x), TEXTS("act_type", "swish"), &output), "swish");
  FAILS(try_call("Activation", HANDLES(x), NULL, &output), "act_type");
  FAILS(try_call("softmax", HANDLES(x), TEXTS("colour", "red"), &output), "colour");
  FAILS(try_call("softmax", HANDLES(x), TEXTS("axis", "first"), &output), "first");
}

BETTER(wrong_shapes_are_named) {
  NDArrayHandle two = array(SHAPE(2), FLOATS(1, 2)), three = array(SHAPE(3), FLOATS(1, 2, 3)), output = NULL;
  FAILS(try_call("elemwise_add", HANDLES(two, three), NULL, &output), "rhs has shape (3,), but must have (2,)");
  FAILS(try_call("exp", HANDLES(two), NULL, &three), "operator exp");
  FAILS(try_call("exp", HANDLES(two, two), NULL, &output), "takes the inputs [data], but was given 2");
  FAILS(MXNDArraySlice(two, 1, 3, &output), "IndexError: rows 1..3 are out of range");
  HOLDS(three, 1, 2, 3);
}

BETTER(a_file_cut_anywhere_is_refused) {
  const char *path = temporary_file(), **names, *json;
  NDArrayHandle *loaded;
  SymbolHandle symbol = NULL;
  uint32_t count, name_count;
  size_t size;
  OK(MXNDArraySave(path, HANDLES(array(SHAPE(2), FLOATS(1, 2))), TEXTS("w")));
  const char *bytes = read_file(path, &size);
  for (size_t cut = 0; cut < size; cut++) {
    FAILS(MXNDArrayLoadFromBuffer(bytes, cut, &count, &loaded, &name_count, &names), "truncated");
    CHECK(count == 0 && name_count == 0);
  }
  FAILS(MXSymbolCreateFromFile(path, &symbol), path);
  OK(MXSymbolSaveToJSON(dense_network(), &json));
  char half[2048];
  snprintf(half, sizeof half, "%.*s", (int)strlen(json) / 2, json);
  FAILS(MXSymbolCreateFromJSON(half, &symbol), "invalid symbol JSON: EOF");
}

BETTER(an_impossible_allocation_is_an_error) {
  NDArrayHandle huge = NULL;
  FAILS(MXNDArrayCreate((const uint32_t[]){1 << 30, 1 << 30}, 2, CPU, 0, 0, &huge), "out of memory");
  FAILS(MXNDArrayCreate((const uint32_t[]){1 << 30, 1 << 30, 1 << 30}, 3, CPU, 0, 1, &huge), "too large");
  FAILS(MXNDArrayCreate((const uint32_t[]){1}, 1, 2, 99, 1, &huge), "gpu(99) is not available");
}

BETTER(a_kernels_error_surfaces_once_when_its_result_is_read) {
  NDArrayHandle scores = array(SHAPE(1, 2), FLOATS(1, 1));
  NDArrayHandle failed = NULL;
  int status = try_call("softmax", HANDLES(scores, array(SHAPE(1), FLOATS(9))), TEXTS("use_length", "1"), &failed);
  /* NaiveEngine reports it at once. */
  if (getenv("MXNET_ENGINE_TYPE") == NULL) status = MXNDArrayWaitToRead(call("exp", HANDLES(failed), NULL));
  FAILS(status, "MXNetError: operator softmax: the length 9");
  OK(MXNDArrayWaitAll());
  HOLDS(call("softmax", HANDLES(scores), NULL), 0.5, 0.5);
}
