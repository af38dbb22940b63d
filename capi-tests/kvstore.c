#include "suite.h"

static KVStoreHandle new_store(const char *type) {
  KVStoreHandle store;
  OK(MXKVStoreCreate(type, &store));
  return store;
}

static NDArrayHandle number(float value) { return array(SHAPE(1), &value); }

CASE(a_local_store_is_a_cluster_of_one) {
  KVStoreHandle store = new_store("local");
  const char *type;
  int rank = 1, dead = 1, is_worker = 0, is_server = 1, is_scheduler = 1;
  OK(MXKVStoreGetType(store, &type));
  SAME_TEXT(type, "local");
  OK(MXKVStoreBarrier(store) || MXKVStoreGetRank(store, &rank) || MXKVStoreGetNumDeadNode(store, 0, &dead, 1));
  OK(MXKVStoreIsWorkerNode(&is_worker) || MXKVStoreIsServerNode(&is_server) || MXKVStoreIsSchedulerNode(&is_scheduler));
  CHECK(rank == 0 && dead == 0 && is_worker && !is_server && !is_scheduler);
}

CASE(numbered_keys_are_broadcast_summed_and_pulled) {
  KVStoreHandle store = new_store("local");
  NDArrayHandle first = number(1), out = number(0);
  const int keys[] = {4, 4};
  OK(MXKVStoreBroadcast(store, 1, keys, 1, keys, &first, &out, 0));
  HOLDS(out, 1);
  OK(MXKVStorePushPull(store, 2, keys, 1, keys, (NDArrayHandle[]){first, number(2)}, &out, 0));
  HOLDS(out, 3);
  OK(MXKVStorePullWithSparse(store, 1, keys, &first, 0, false));
  HOLDS(first, 3);
}

static void add_by_name(const char *key, NDArrayHandle pushed, NDArrayHandle stored, void *expected_key) {
  SAME_TEXT(key, expected_key);
  OK(try_call("elemwise_add", HANDLES(stored, pushed), NULL, &stored));
  OK(MXNDArrayFree(pushed) || MXNDArrayFree(stored));
}

CASE(named_keys_reach_their_updater) {
  KVStoreHandle store = new_store("local");
  NDArrayHandle value = number(2), out = number(0);
  OK(MXKVStoreInitEx(store, 1, TEXTS("w"), &value));
  OK(MXKVStoreSetUpdaterEx(store, NULL, add_by_name, "w"));
  OK(MXKVStorePushEx(store, 1, TEXTS("w"), &value, 0));
  OK(MXKVStorePullEx(store, 1, TEXTS("w"), &out, 0));
  HOLDS(out, 4);
  OK(MXKVStorePullWithSparseEx(store, 1, TEXTS("w"), &value, 0, true));
  HOLDS(value, 4);
}

/* The original compresses only between GPUs and in clusters. */
BETTER(compression_sends_a_threshold_or_nothing) {
  KVStoreHandle store = new_store("device");
  NDArrayHandle value = array(SHAPE(3), FLOATS(0.7, 0.2, -3));
  OK(MXKVStoreSetGradientCompression(store, 2, TEXTS("type", "threshold"), TEXTS("2bit", "0.5")));
  OK(MXKVStoreInitEx(store, 1, TEXTS("w"), &value));
  OK(MXKVStorePushPullEx(store, 1, TEXTS("w"), 1, TEXTS("w"), &value, &value, 0));
  HOLDS(value, 0.5, 0, -0.5);
}

static void subtract(int key, NDArrayHandle pushed, NDArrayHandle stored, void *last_key) {
  *(int *)last_key = key;
  OK(try_call("elemwise_sub", HANDLES(stored, pushed), NULL, &stored));
  OK(MXNDArrayFree(pushed) || MXNDArrayFree(stored));
}

CASE(a_store_sums_pushes_and_updates) {
  KVStoreHandle store;
  NDArrayHandle weight = array(SHAPE(2), FLOATS(10, 20)), one = array(SHAPE(2), FLOATS(1, 2));
  int last_key = 0, workers;
  OK(MXKVStoreCreate("local", &store));
  OK(MXKVStoreGetGroupSize(store, &workers));
  OK(MXKVStoreSetUpdater(store, subtract, &last_key));
  OK(MXKVStoreInit(store, 1, (const int[]){7}, &weight));
  OK(MXKVStorePush(store, 2, (const int[]){7, 7}, (NDArrayHandle[]){one, one}, 0));
  OK(MXKVStorePull(store, 1, (const int[]){7}, &weight, 0));
  HOLDS(weight, 8, 16);
  CHECK(last_key == 7 && workers == 1);
  FAILS(MXKVStorePull(store, 1, (const int[]){8}, &weight, 0), "key 8");
  OK(MXKVStoreFree(store));
}

CASE(a_store_takes_names) {
  KVStoreHandle store;
  NDArrayHandle first = array(SHAPE(1), FLOATS(1)), second = array(SHAPE(1), FLOATS(2)), out = array(SHAPE(1), NULL);
  OK(MXKVStoreCreate("device", &store));
  OK(MXKVStoreBroadcastEx(store, 1, TEXTS("w"), 1, TEXTS("w"), &first, &out, 0));
  HOLDS(out, 1);
  OK(MXKVStorePushPullEx(store, 2, TEXTS("w", "w"), 1, TEXTS("w"), (NDArrayHandle[]){first, second}, &out, 0));
  HOLDS(out, 3);
}
