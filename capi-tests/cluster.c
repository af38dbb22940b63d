/* A scheduler, a server and a worker on loopback, each in a process of its own. */
#include "suite.h"

static KVStoreHandle join_as(const char *role) {
  KVStoreHandle store;
  OK(MXInitPSEnv(5, TEXTS("DMLC_ROLE", "DMLC_PS_ROOT_URI", "DMLC_NODE_HOST", "DMLC_NUM_WORKER", "DMLC_NUM_SERVER"),
                 TEXTS(role, "127.0.0.1", "127.0.0.1", "1", "1")));
  OK(MXKVStoreCreate("dist_sync", &store));
  return store;
}

static void subtract(int key, NDArrayHandle pushed, NDArrayHandle stored, void *unused) {
  (void)unused;
  CHECK(key == 3);
  OK(try_call("elemwise_sub", HANDLES(stored, pushed), NULL, &stored));
  OK(MXNDArrayFree(pushed) || MXNDArrayFree(stored));
}

static void obey(int command, const char *body, void *store) {
  CHECK(command == 0 && strcmp(body, "subtract") == 0);
  OK(MXKVStoreSetUpdater(store, subtract, NULL));
}

static void serve_as(const char *role) {
  KVStoreHandle store = join_as(role);
  OK(MXKVStoreRunServer(store, obey, store));
}

PROCESS(scheduler) { serve_as("scheduler"); }

PROCESS(server) { serve_as("server"); }

CASE(a_server_runs_the_updater_that_a_command_chose) {
  char port[8];
  int lost;
  sprintf(port, "%d", free_port());
  OK(MXSetEnv("DMLC_PS_ROOT_PORT", port));
  Process hosts[] = {start_process("scheduler"), start_process("server")};
  KVStoreHandle store = join_as("worker");
  NDArrayHandle weight = array(SHAPE(2), FLOATS(10, 20)), step = array(SHAPE(2), FLOATS(1, 2));
  OK(MXKVStoreSendCommmandToServers(store, 0, "subtract"));
  OK(MXKVStoreInit(store, 1, (const int[]){3}, &weight) || MXKVStorePush(store, 1, (const int[]){3}, &step, 0));
  OK(MXKVStorePull(store, 1, (const int[]){3}, &weight, 0));
  HOLDS(weight, 9, 18);
  OK(MXKVStoreGetNumDeadNode(store, 2, &lost, 60) || MXKVStoreFree(store));
  CHECK(lost == 0 && succeeds(hosts[0]) && succeeds(hosts[1]));
}

#ifndef __linux__
BETTER(mpi_is_refused_where_it_is_not_supported) {
  KVStoreHandle store;
  OK(MXSetEnv("PMI_RANK", "0") || MXSetEnv("PMI_SIZE", "2"));
  FAILS(MXKVStoreCreate("dist_sync", &store), "MPI is supported only on Linux");
}
#endif
