/* How long what the library returns stays valid, and what a failed call leaves alone. */
#ifdef __linux__
#include <malloc.h>
#endif
#include <pthread.h>

#include "suite.h"

/* More calls of one function than any store of results would outlast. */
enum { MANY = 9 };

static void spoil_freed_memory(void) {
#ifdef M_PERTURB
  mallopt(M_PERTURB, 0xA5);
#endif
}

static void on_another_thread(void *(*work)(void *), void *context) {
  pthread_t thread;
  OK(pthread_create(&thread, NULL, work, context) || pthread_join(thread, NULL));
}

struct lists {
  uint32_t counts[3];
  void **lists[3];
};

static void *list_registries(void *context) {
  struct lists *found = context;
  OK(MXSymbolListAtomicSymbolCreators(&found->counts[0], &found->lists[0]));
  OK(MXListDataIters(&found->counts[1], &found->lists[1]));
  OK(MXListFunctions(&found->counts[2], (FunctionHandle **)&found->lists[2]));
  return NULL;
}

CASE(the_registries_lists_outlive_their_thread) {
  struct lists early, late;
  spoil_freed_memory();
  on_another_thread(list_registries, &early);
  for (int i = 0; i < MANY; i++) list_registries(&late);
  for (int i = 0; i < 3; i++) {
    CHECK(early.counts[i] == late.counts[i] && early.counts[i] > 0);
    CHECK(memcmp(early.lists[i], late.lists[i], early.counts[i] * sizeof(void *)) == 0);
  }
}

CASE(a_stores_type_lasts_as_long_as_the_store) {
  KVStoreHandle local, device;
  const char *type, *other;
  spoil_freed_memory();
  OK(MXKVStoreCreate("local", &local) || MXKVStoreCreate("device", &device));
  OK(MXKVStoreGetType(local, &type));
  for (int i = 0; i < MANY; i++) OK(MXKVStoreGetType(device, &other));
  SAME_TEXT(type, "local");
}

CASE(a_variable_is_the_environments_own_string) {
  const char *value, *other;
  OK(MXSetEnv("CONFORMANCE_FIRST", "caf\xe9") || MXSetEnv("CONFORMANCE_SECOND", "second"));
  OK(MXGetEnv("CONFORMANCE_FIRST", &value));
  for (int i = 0; i < MANY; i++) OK(MXGetEnv("CONFORMANCE_SECOND", &other));
#ifdef _WIN32
  /* There the environment holds characters, which come back in UTF-8. */
  CHECK(strncmp(value, "caf", 3) == 0 && strlen(value) > 4);
#else
  SAME_TEXT(value, "caf\xe9");
#endif
}

CASE(a_shape_stays_while_the_same_one_is_asked_for_again) {
  NDArrayHandle matrix = array(SHAPE(2, 3), NULL), none;
  const uint32_t *dims, *other_dims;
  uint32_t rank;
  spoil_freed_memory();
  OK(MXNDArrayCreateNone(&none));
  OK(MXNDArrayGetShape(matrix, &rank, &dims));
  for (int i = 0; i < MANY; i++) OK(MXNDArrayGetShape(matrix, &rank, &other_dims));
  for (int i = 0; i < MANY; i++) OK(MXNDArrayGetShape(none, &rank, &other_dims));
  CHECK(dims[0] == 2 && dims[1] == 3);
}

CASE(a_returned_list_of_outputs_serves_as_the_given_one) {
  NDArrayHandle x = array(SHAPE(1), FLOATS(4)), *outputs = NULL;
  OpHandle root = op("sqrt");
  const int *storage_types;
  int count = 0;
  spoil_freed_memory();
  for (int i = 0; i < MANY; i++) OK(MXImperativeInvokeEx(root, 1, &x, &count, &outputs, 0, NULL, NULL, &storage_types));
  HOLDS(outputs[0], 2);
}

static const char *file_of_records(const char **records) {
  const char *path = temporary_file();
  RecordIOHandle writer;
  OK(MXRecordIOWriterCreate(path, &writer));
  for (; *records; records++) OK(MXRecordIOWriterWriteRecord(writer, *records, strlen(*records)));
  OK(MXRecordIOWriterFree(writer));
  return path;
}

CASE(a_record_ends_in_a_null_byte_and_belongs_to_its_reader) {
  const char **records = TEXTS("a long first record!", "twelve bytes", "");
  const char *path = file_of_records(records), *first, *record;
  RecordIOHandle reader, other;
  size_t size;
  OK(MXRecordIOReaderCreate(path, &reader) || MXRecordIOReaderCreate(path, &other));
  OK(MXRecordIOReaderReadRecord(reader, &first, &size));
  for (int i = 0; i < 3; i++) {
    OK(MXRecordIOReaderReadRecord(other, &record, &size));
    SAME_TEXT(record, records[i]);
  }
  SAME_TEXT(first, records[0]);
}

static void *read_second(void *reader) {
  const char *record;
  size_t size;
  OK(MXRecordIOReaderReadRecord(reader, &record, &size));
  SAME_TEXT(record, "second");
  return NULL;
}

BETTER(a_record_belongs_to_its_thread) {
  const char *record;
  RecordIOHandle reader;
  size_t size;
  OK(MXRecordIOReaderCreate(file_of_records(TEXTS("first", "second")), &reader));
  OK(MXRecordIOReaderReadRecord(reader, &record, &size));
  on_another_thread(read_second, reader);
  SAME_TEXT(record, "first");
}

CASE(a_failed_call_leaves_a_live_handle_in_its_output) {
  NDArrayHandle x = array(SHAPE(2), FLOATS(1, 2)), kept = array(SHAPE(1), FLOATS(7));
  SymbolHandle symbol = dense_network();
  uint32_t count;
  CHECK(MXNDArrayReshape(x, 1, (int[]){5}, &x) == -1);
  CHECK(MXNDArraySlice(x, 1, 9, &kept) == -1);
  HOLDS(x, 1, 2);
  HOLDS(kept, 7);
  CHECK(MXSymbolGetOutput(symbol, 5, &symbol) == -1);
  OK(MXSymbolGetNumOutputs(symbol, &count));
}

BETTER(a_failed_call_clears_an_output_that_holds_no_handle) {
  NDArrayHandle x = array(SHAPE(2), NULL), row = &x;
  FAILS(MXNDArrayAt(x, 2, &row), "out of range");
  CHECK(row == NULL);
}
