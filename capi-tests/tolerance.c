/* Odd arguments for which the original defines a result. */
#include "suite.h"

#define LATIN_1 "caf\xe9"

CASE(a_name_need_not_be_utf8) {
  const char *path = temporary_file(), **names, *text;
  NDArrayHandle *loaded;
  SymbolHandle symbol = layer("sqrt", LATIN_1, HANDLES(variable("\xff\xfe")), NULL), copy;
  uint32_t count, name_count;
  size_t size;
  int is_found;
  OK(MXNDArraySave(path, HANDLES(array(SHAPE(1), NULL)), TEXTS(LATIN_1)));
  const char *bytes = read_file(path, &size);
  CHECK(memcmp(bytes + size - strlen(LATIN_1), LATIN_1, strlen(LATIN_1)) == 0);
  OK(MXNDArrayLoad(path, &count, &loaded, &name_count, &names));
  CHECK(are_texts(name_count, names, TEXTS(LATIN_1)));

  OK(MXSymbolSetAttr(symbol, "note", "\x80") || MXSymbolSaveToJSON(symbol, &text));
  CHECK(strstr(text, "\"" LATIN_1 "\""));
  OK(MXSymbolCreateFromJSON(text, &copy) || MXSymbolSaveToFile(copy, path) || MXSymbolCreateFromFile(path, &copy));
  OK(MXSymbolListOutputs(copy, &count, &names));
  CHECK(are_texts(count, names, TEXTS(LATIN_1 "_output")));
  OK(MXSymbolListArguments(copy, &count, &names));
  CHECK(are_texts(count, names, TEXTS("\xff\xfe")));
  OK(MXSymbolGetAttr(copy, "note", &text, &is_found));
  SAME_TEXT(text, "\x80");
}

CASE(keys_that_are_not_utf8_stay_distinct) {
  KVStoreHandle store;
  NDArrayHandle pulled = array(SHAPE(1), NULL);
  OK(MXKVStoreCreate("local", &store));
  NDArrayHandle values[] = {array(SHAPE(1), FLOATS(8)), array(SHAPE(1), FLOATS(9))};
  OK(MXKVStoreInitEx(store, 2, TEXTS("\xe8", "\xe9"), values));
  OK(MXKVStorePullEx(store, 1, TEXTS("\xe8"), &pulled, 0));
  HOLDS(pulled, 8);
}

/* A copy at an odd address, as in a packed message. */
static void *misaligned(const void *bytes, size_t size) {
  static uint64_t room[64];
  static size_t used;
  char *copy = (char *)(room + used) + 1;
  used += size / sizeof *room + 2;
  return memcpy(copy, bytes, size);
}

CASE(arguments_need_not_be_aligned) {
  NDArrayHandle x = NULL;
  void *out = misaligned(&x, sizeof x);
  OK(MXNDArrayCreate(misaligned((uint32_t[]){1, 2}, 8), 2, CPU, 0, 0, out));
  memcpy(&x, out, sizeof x);
  OK(MXNDArraySyncCopyFromCPU(x, misaligned(FLOATS(4, 9), 8), 2));
  HAS_SHAPE(x, 1, 2);
  HOLDS(call("sqrt", 1, out, NULL), 2, 3);
}

/* The start of DLPack's tensor. */
struct tensor {
  void *data;
  int device[2], rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t offset;
  void *manager, (*deleter)(void *);
};

CASE(a_borrowed_tensor_need_not_be_aligned) {
  struct tensor tensor = {misaligned(FLOATS(4, 9), 8), {CPU, 0}, 1, 2, 32, 1, (int64_t[]){2}, NULL, 0, NULL, NULL};
  NDArrayHandle borrowed;
  OK(MXNDArrayFromDLPackEx(&tensor, true, &borrowed));
  HOLDS(call("sqrt", HANDLES(borrowed), NULL), 2, 3);
}

static void count_deletion(void *managed) { ++*(int *)((struct tensor *)managed)->manager; }

BETTER(a_strided_tensor_is_copied_and_given_back) {
  const float *data = FLOATS(1, 2, 3, 4, 5, 6);
  int deletions = 0;
  int64_t shape[] = {3, 2}, strides[] = {-1, 3};
  struct tensor tensor = {(void *)data, {CPU, 0}, 2, 2, 32, 1, shape, strides, 8, &deletions, count_deletion};
  NDArrayHandle borrowed;
  OK(MXNDArrayFromDLPack(&tensor, &borrowed));
  HOLDS(borrowed, 3, 6, 2, 5, 1, 4);
  CHECK(deletions == 1);
}

BETTER(booleans_are_lent_by_dlpacks_code_and_borrowed_by_mxnets_too) {
  const uint8_t spellings[][2] = {{6, 8}, {1, 1}};
  for (int i = 0; i < 2; i++) {
    struct tensor tensor = {(bool[]){true, false}, {CPU, 0}, 1, 0, 0, 1, (int64_t[]){2}, NULL, 0, NULL, NULL};
    NDArrayHandle mask;
    DLManagedTensorHandle lent;
    tensor.code = spellings[i][0];
    tensor.bits = spellings[i][1];
    OK(MXNDArrayFromDLPackEx(&tensor, true, &mask) || MXNDArrayToDLPack(mask, &lent));
    CHECK(((struct tensor *)lent)->code == 6 && ((struct tensor *)lent)->bits == 8);
    HOLDS(call("Cast", HANDLES(mask), TEXTS("dtype", "float32")), 1, 0);
    OK(MXNDArrayCallDLPackDeleter(lent));
  }
}

CASE(a_sparse_array_lends_its_values) {
  NDArrayHandle dense = array(SHAPE(3, 2), FLOATS(0, 0, 5, 6, 0, 0)), values;
  NDArrayHandle sparse = call("cast_storage", HANDLES(dense), TEXTS("stype", "row_sparse"));
  DLManagedTensorHandle tensor;
  OK(MXNDArrayWaitToRead(sparse) || MXNDArrayToDLPack(sparse, &tensor) || MXNDArrayFromDLPack(tensor, &values));
  HAS_SHAPE(values, 1, 2);
  HOLDS(values, 5, 6);
}

CASE(a_sparse_array_needs_no_index_arrays_to_start_with) {
  NDArrayHandle made;
  int storage_type;
  for (int wanted = 0; wanted <= 2; wanted++) {
    OK(MXNDArrayCreateSparseEx(wanted, (uint32_t[]){3, 2}, 2, CPU, 0, 1, 0, 0, NULL, NULL, NULL, &made));
    OK(MXNDArrayGetStorageType(made, &storage_type));
    CHECK(storage_type == wanted);
  }
}

CASE(a_dense_target_takes_its_sources_shape) {
  NDArrayHandle target = array(SHAPE(3), NULL);
  OK(MXNDArraySyncCopyFromNDArray(target, array(SHAPE(1, 2), FLOATS(1, 2)), -1));
  HAS_SHAPE(target, 1, 2);
  HOLDS(target, 1, 2);
  OK(MXNDArraySyncCopyFromNDArray(target, array(SHAPE(4), FLOATS(1, 2, 3, 4)), -1));
  HOLDS(target, 1, 2, 3, 4);
}

CASE(a_view_may_leave_elements_over) {
  NDArrayHandle five = array(SHAPE(5), FLOATS(1, 2, 3, 4, 5)), view;
  OK(MXNDArrayReshape(five, 2, (int[]){-1, 2}, &view));
  HOLDS(view, 1, 2, 3, 4);
  OK(MXNDArrayReshape64(five, 1, (dim_t[]){3}, false, &view));
  HOLDS(view, 1, 2, 3);
}

CASE(settings_out_of_range_do_no_harm) {
  const char **names;
  uint32_t count;
  int setting;
  OK(MXSetNumOMPThreads(0) || MXSetEnv("a=b", "c") || MXSetProfilerState(2) || MXProcessProfilePause(0, 7, NULL));
  OK(MXSetIsNumpyShape(7, &setting) || MXIsNumpyShape(&setting));
  CHECK(setting == 0);
  OK(NNSymbolListInputNames(dense_network(), 3, &count, &names));
  CHECK(count == 0);
  HOLDS(call("sqrt", HANDLES(array(SHAPE(1), FLOATS(4))), NULL), 2);
}

CASE(a_group_that_no_node_is_in_may_name_any_device) {
  ExecutorHandle executor;
  OK(MXExecutorBindX(dense_network(), CPU, 0, 1, TEXTS("unused"), (int[]){GPU}, (int[]){99}, 3,
                     (void *[]){DATA, WEIGHT, BIAS}, (void *[3]){NULL}, (uint32_t[3]){0}, 0, NULL, &executor));
  OK(MXExecutorForward(executor, 0));
  HOLDS(output_of(executor), 4.5, 0);
}
