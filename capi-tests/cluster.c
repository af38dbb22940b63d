/* A scheduler, a server and a worker on loopback, each in a process of its own. */
#include <arpa/inet.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suite.h"

static KVStoreHandle join_as(const char *role, const char *port) {
  KVStoreHandle store;
  OK(MXInitPSEnv(6,
                 TEXTS("DMLC_ROLE", "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT", "DMLC_NODE_HOST", "DMLC_NUM_WORKER",
                       "DMLC_NUM_SERVER"),
                 TEXTS(role, "127.0.0.1", port, "127.0.0.1", "1", "1")));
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

static void find_free_port(char *port) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t len = sizeof address;
  int probe = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(!bind(probe, (struct sockaddr *)&address, len) && !getsockname(probe, (struct sockaddr *)&address, &len));
  sprintf(port, "%d", ntohs(address.sin_port));
  close(probe);
}

CASE(a_server_runs_the_updater_that_a_command_chose) {
  char port[8];
  int status, lost;
  find_free_port(port);
  for (int host = 0; host < 2; host++) {
    if (fork() == 0) {
      alarm(60);
      KVStoreHandle store = join_as(host ? "server" : "scheduler", port);
      OK(MXKVStoreRunServer(store, obey, store));
      _exit(0);
    }
  }
  KVStoreHandle store = join_as("worker", port);
  NDArrayHandle weight = array(SHAPE(2), FLOATS(10, 20)), step = array(SHAPE(2), FLOATS(1, 2));
  OK(MXKVStoreSendCommmandToServers(store, 0, "subtract"));
  OK(MXKVStoreInit(store, 1, (const int[]){3}, &weight) || MXKVStorePush(store, 1, (const int[]){3}, &step, 0));
  OK(MXKVStorePull(store, 1, (const int[]){3}, &weight, 0));
  HOLDS(weight, 9, 18);
  OK(MXKVStoreGetNumDeadNode(store, 2, &lost, 60) || MXKVStoreFree(store));
  CHECK(lost == 0 && wait(&status) > 0 && status == 0 && wait(&status) > 0 && status == 0);
}
