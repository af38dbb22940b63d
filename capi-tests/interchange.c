#include <unistd.h>

#include "suite.h"

CASE(dlpack_lends_the_same_memory) {
  NDArrayHandle lent = array(SHAPE(2), FLOATS(1, 2)), borrowed, again;
  DLManagedTensorHandle tensor;
  OK(MXNDArrayWaitToRead(lent) || MXNDArrayToDLPack(lent, &tensor) || MXNDArrayFromDLPack(tensor, &borrowed));
  OK(MXNDArraySyncCopyFromCPU(lent, FLOATS(3, 4), 2));
  HOLDS(borrowed, 3, 4);
  OK(MXNDArrayToDLPack(lent, &tensor) || MXNDArrayFromDLPackEx(tensor, false, &again));
  HOLDS(again, 3, 4);
  OK(MXNDArrayToDLPack(lent, &tensor) || MXNDArrayCallDLPackDeleter(tensor));
  HOLDS(lent, 3, 4);
}

enum { SHARED = 5 };

#ifdef __linux__
CASE(shared_memory_is_seen_through_a_descriptor) {
  NDArrayHandle shared, first, second;
  int process, descriptor;
  OK(MXNDArrayCreate((uint32_t[]){2}, 1, SHARED, 0, 0, &shared));
  OK(MXNDArrayGetSharedMemHandle(shared, &process, &descriptor));
  OK(MXNDArrayCreateFromSharedMem(process, dup(descriptor), (uint32_t[]){2}, 1, 0, &first));
  OK(MXNDArrayCreateFromSharedMemEx(process, dup(descriptor), (int[]){2}, 1, 0, &second));
  OK(MXNDArraySyncCopyFromCPU(shared, FLOATS(5, 6), 2));
  HOLDS(first, 5, 6);
  HOLDS(second, 5, 6);
}
#else
/* Opens what the environment names, and doubles it. */
PROCESS(doubler) {
  NDArrayHandle opened;
  int process, id;
  CHECK(sscanf(getenv("CONFORMANCE_SHARED"), "%d %d", &process, &id) == 2);
  OK(MXNDArrayCreateFromSharedMemEx(process, id, (int[]){2}, 1, 0, &opened));
  OK(try_call("elemwise_add", HANDLES(opened, opened), NULL, &opened));
  OK(MXNDArrayWaitAll() || MXNDArrayFree(opened));
}

CASE(shared_memory_is_seen_by_another_process_and_outlives_its_array) {
  NDArrayHandle shared, opened;
  int process, first, second;
  char pair[32];
  OK(MXNDArrayCreate((uint32_t[]){2}, 1, SHARED, 0, 0, &shared) || MXNDArraySyncCopyFromCPU(shared, FLOATS(5, 6), 2));
  OK(MXNDArrayGetSharedMemHandle(shared, &process, &first) || MXNDArrayGetSharedMemHandle(shared, &process, &second));
  OK(MXNDArrayFree(shared));
  sprintf(pair, "%d %d", process, first);
  OK(MXSetEnv("CONFORMANCE_SHARED", pair));
  CHECK(succeeds(start_process("doubler")));
  OK(MXNDArrayCreateFromSharedMem(process, second, (uint32_t[]){2}, 1, 0, &opened));
  HOLDS(opened, 10, 12);
  OK(MXNDArrayFree(opened));
  FAILS(MXNDArrayCreateFromSharedMem(process, 0, (uint32_t[]){2}, 1, 0, &opened), "cannot open the shared memory");
}
#endif
