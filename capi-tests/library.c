#include <pthread.h>

#include "suite.h"

CASE(version_and_features) {
  const struct LibFeature *features;
  size_t count;
  int number;
  OK(MXGetVersion(&number));
  CHECK(number == VERSION);
  OK(MXLibInfoFeatures(&features, &count));
  CHECK(count == 32);
  SAME_TEXT(features[0].name, "CUDA");
  OK(MXGetGPUCount(&number));
  CHECK(number == 0 || features[0].enabled);
}

CASE(settings_return_their_previous_values) {
  int previous;
  OK(MXSetIsNumpyShape(1, &previous));
  CHECK(previous == 0);
  OK(MXIsNumpyShape(&previous));
  CHECK(previous == 1);
  OK(MXEngineSetBulkSize(5, &previous));
  OK(MXEngineSetBulkSize(0, &previous));
  CHECK(previous == 5);
}

CASE(results_do_not_depend_on_threads_or_the_memory_pool) {
  NDArrayHandle ones = call("_ones", 0, NULL, TEXTS("shape", "(300,300)"));
  for (int threads = 1; threads <= 3; threads++) {
    OK(MXSetNumOMPThreads(threads));
    HOLDS(call("mean", HANDLES(call("dot", HANDLES(ones, ones), NULL)), NULL), 300);
    OK(MXStorageEmptyCache(CPU, 0));
  }
}

CASE(a_seed_repeats_its_numbers) {
  float first[3];
  OK(MXRandomSeed(3));
  OK(MXNDArraySyncCopyToCPU(call("_random_uniform", 0, NULL, TEXTS("shape", "3")), first, 3));
  OK(MXRandomSeed(3));
  CHECK(holds(call("_random_uniform", 0, NULL, TEXTS("shape", "3")), 3, first));
}

CASE(operators_describe_themselves) {
  const char *name, *description, **names, **types, **descriptions, *count_key;
  uint32_t count;
  OK(MXSymbolGetAtomicSymbolInfo(op("concat"), &name, &description, &count, &names, &types, &descriptions, &count_key,
                                 NULL));
  SAME_TEXT(name, "Concat");
  SAME_TEXT(count_key, "num_args");
  CHECK(are_texts(count, names, TEXTS("data", "num_args", "dim")));
  CHECK(are_texts(count, types, TEXTS("NDArray-or-Symbol[]", "int, required", "int, optional, default='1'")));

  AtomicSymbolCreator *creators;
  int found = 0;
  OK(MXSymbolListAtomicSymbolCreators(&count, &creators));
  for (uint32_t i = 0; i < count; i++) {
    OK(MXSymbolGetAtomicSymbolName(creators[i], &name));
    found += strcmp(name, "Concat") == 0;
  }
  CHECK(found == 1);
}

static void *fail_and_list(void *unused) {
  OpHandle missing;
  uint32_t count;
  const char **names;
  FAILS(NNGetOpHandle("other_thread", &missing), "other_thread");
  for (int i = 0; i < 3; i++) OK(MXSymbolListArguments(variable("elsewhere"), &count, &names));
  return unused;
}

CASE(errors_and_results_belong_to_their_thread) {
  OpHandle missing;
  uint32_t count;
  const char **names;
  pthread_t thread;
  OK(MXSymbolListArguments(dense_network(), &count, &names));
  FAILS(NNGetOpHandle("this_thread", &missing), "this_thread");
  OK(pthread_create(&thread, NULL, fail_and_list, NULL) || pthread_join(thread, NULL));
  CHECK(strstr(MXGetLastError(), "this_thread") != NULL);
  CHECK(are_texts(count, names, TEXTS("data", "fc_weight", "fc_bias")));
}

CASE(a_device_is_seeded) {
  float first[3];
  OK(MXRandomSeedContext(3, CPU, 0));
  OK(MXNDArraySyncCopyToCPU(call("_random_normal", 0, NULL, TEXTS("shape", "3")), first, 3));
  OK(MXRandomSeedContext(3, CPU, 0));
  CHECK(holds(call("_random_normal", 0, NULL, TEXTS("shape", "3")), 3, first));
}

PROCESS(reader_of_the_note) { SAME_TEXT(getenv("CONFORMANCE_NOTE"), "here"); }

CASE(the_environment_is_set_and_read) {
  const char *value;
  OK(MXSetEnv("CONFORMANCE_NOTE", "here") || MXGetEnv("CONFORMANCE_NOTE", &value));
  SAME_TEXT(value, "here");
  /* On Windows, the C runtime has only a copy of the environment, from when it started. */
#ifndef _WIN32
  SAME_TEXT(getenv("CONFORMANCE_NOTE"), "here");
#endif
  CHECK(succeeds(start_process("reader_of_the_note")));
}
