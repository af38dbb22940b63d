/* include/mxide.h, and the calls that need what this machine lacks. */
#include <mxide.h>
#include <pthread.h>

#include "suite.h"

/* The original, which runs this suite on Linux, lacks them. */
#ifdef __linux__
#pragma weak MXideSymbolDescribe
#pragma weak MXideExecutorSetOptions
#pragma weak MXideExecutorGetProfile
#pragma weak MXideExecutorForwardAsync
#pragma weak MXideNDArrayToDLPackVersioned
#pragma weak MXideNDArrayFromDLPackVersioned
#endif

BETTER(a_versioned_tensor_lends_the_same_memory) {
  NDArrayHandle lent = array(SHAPE(2), FLOATS(1, 2)), borrowed;
  void *tensor;
  OK(MXNDArrayWaitToRead(lent) || MXideNDArrayToDLPackVersioned(lent, &tensor));
  CHECK(*(uint32_t *)tensor == 1); /* The major version comes first. */
  OK(MXideNDArrayFromDLPackVersioned(tensor, &borrowed));
  OK(MXNDArraySyncCopyFromCPU(lent, FLOATS(3, 4), 2));
  HOLDS(borrowed, 3, 4);
}

static ExecutorHandle bound(SymbolHandle symbol, uint32_t count, NDArrayHandle *arguments) {
  ExecutorHandle executor;
  OK(MXExecutorBind(symbol, CPU, 0, count, arguments, (NDArrayHandle[3]){NULL}, (uint32_t[3]){0}, 0, NULL, &executor));
  return executor;
}

static ExecutorHandle network(void) {
  return bound(dense_network(), HANDLES(DATA, WEIGHT, BIAS));
}

/* Its kernel fails, on an index. */
static ExecutorHandle faulty(void) {
  return bound(layer("take", "pick", HANDLES(variable("a"), variable("at")), TEXTS("mode", "raise")),
               HANDLES(array(SHAPE(2), FLOATS(1, 2)), array(SHAPE(1), FLOATS(7))));
}

BETTER(executor_options) {
  ExecutorHandle executor = network();
  uint32_t count;
  const char **names;
  const double *seconds;
  FAILS(MXideExecutorSetOptions(executor, 8), "no executor option 0x8");
  OK(MXideExecutorSetOptions(executor, MXIDE_NO_FUSION));
  OK(MXExecutorForward(executor, 0));
  HOLDS(output_of(executor), 4.5, 0);
  FAILS(MXideExecutorGetProfile(executor, &count, &names, &seconds), "no forward pass has been timed");
  OK(MXideExecutorSetOptions(executor, MXIDE_PROFILE_LAYERS));
  OK(MXExecutorForward(executor, 0));
  OK(MXideExecutorGetProfile(executor, &count, &names, &seconds));
  CHECK(are_texts(count, names, TEXTS("fc", "act")) && seconds[0] > 0 && seconds[1] > 0);
  executor = faulty();
  OK(MXideExecutorSetOptions(executor, MXIDE_SYNCHRONOUS));
  FAILS(MXExecutorForward(executor, 0), "take (pick)");
}

BETTER(symbol_description) {
  const char *json;
  OK(MXideSymbolDescribe(dense_network(), "[[0, [-1, 3], \"float32\"]]", &json));
  CHECK(strstr(json, "\"flatten\":true") && strstr(json, "[\"Relu\",0]") && strstr(json, "\"shape\":[null,2]"));
  FAILS(MXideSymbolDescribe(dense_network(), "[[99, null, null]]", &json), "no value 99");
  FAILS(MXideSymbolDescribe(dense_network(), "{", &json), "no JSON list");
}

static pthread_mutex_t ending_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ending_change = PTHREAD_COND_INITIALIZER;

struct ending {
  bool has_come;
  NDArrayHandle output;
  char error[200];
  double seconds;
};

static void note_ending(uint32_t count, NDArrayHandle *outputs, const char *error, double seconds, void *user_data) {
  struct ending *ending = user_data;
  ending->output = count == 1 ? outputs[0] : NULL;
  snprintf(ending->error, sizeof ending->error, "%s", error ? error : "");
  ending->seconds = seconds;
  OK(pthread_mutex_lock(&ending_lock));
  ending->has_come = true;
  OK(pthread_cond_signal(&ending_change) || pthread_mutex_unlock(&ending_lock));
}

static void wait_for(struct ending *ending) {
  OK(pthread_mutex_lock(&ending_lock));
  while (!ending->has_come) OK(pthread_cond_wait(&ending_change, &ending_lock));
  ending->has_come = false;
  OK(pthread_mutex_unlock(&ending_lock));
}

BETTER(forward_with_completion) {
  static struct ending ending;
  OK(MXideExecutorForwardAsync(network(), 0, note_ending, &ending));
  wait_for(&ending);
  CHECK(ending.error[0] == 0 && ending.seconds > 0);
  HOLDS(ending.output, 4.5, 0);
  /* NaiveEngine reports a kernel's error from the call itself. */
  if (MXideExecutorForwardAsync(faulty(), 0, note_ending, &ending) != 0) {
    CHECK(getenv("MXNET_ENGINE_TYPE") && strstr(MXGetLastError(), "take (pick)"));
    return;
  }
  wait_for(&ending);
  CHECK(ending.output == NULL && strstr(ending.error, "take (pick)"));
}

CASE(a_local_store_has_no_servers_to_run_or_command) {
  KVStoreHandle store;
  OK(MXKVStoreCreate("local", &store));
  OK(MXKVStoreRunServer(store, NULL, NULL));
  OK(MXKVStoreSendCommmandToServers(store, 0, ""));
}

BETTER(calls_that_lack_a_cluster_or_tvm) {
  KVStoreHandle store;
  OK(MXKVStoreCreate("local", &store) || MXKVStoreSetBarrierBeforeExit(store, 0));
  FAILS(MXKVStoreCreate("dist_sync", &(KVStoreHandle){NULL}), "DMLC_ROLE");
  FAILS(MXTVMBridge(NULL), "C++");
}

BETTER(the_library_describes_itself) {
  const char *text;
  OK(MXSetNumOMPThreads(3) || MXideDescribe(&text));
  CHECK(strstr(text, "\nthreads: 3\n"));
}
