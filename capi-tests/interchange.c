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

CASE(shared_memory_is_seen_through_a_descriptor) {
  enum { SHARED = 5 };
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
