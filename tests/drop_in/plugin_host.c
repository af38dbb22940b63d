/* Loads the library, works with it, and unloads it with work in flight, three times over. */
#include <assert.h>
#include <dlfcn.h>
#include <fenv.h>
#include <float.h>
#include <mxnet/c_api.h>
#include <nnvm/c_api.h>
#include <signal.h>
#include <stdio.h>

#define SIDE 1100
#define CALL(name, ...) assert(((__typeof__(name) *)dlsym(library, #name))(__VA_ARGS__) == 0)

static float values[SIDE * SIDE];

static NDArrayHandle square(void *library, NDArrayHandle matrix) {
  NDArrayHandle inputs[] = {matrix, matrix}, *outputs = NULL;
  OpHandle dot;
  int count = 0;
  CALL(NNGetOpHandle, "dot", &dot);
  CALL(MXImperativeInvoke, dot, 2, inputs, &count, &outputs, 0, NULL, NULL);
  return outputs[0];
}

static void work(void *library) {
  const uint32_t shape[] = {SIDE, SIDE};
  NDArrayHandle matrix;
  for (int at = 0; at < SIDE * SIDE; at++) values[at] = 1;
  CALL(MXNDArrayCreate, shape, 2, 1, 0, 0, &matrix);
  CALL(MXNDArraySyncCopyFromCPU, matrix, values, SIDE * SIDE);
  CALL(MXNDArraySyncCopyToCPU, square(library, matrix), values, SIDE * SIDE);
  printf("%g\n", values[0]);
  for (int step = 0; step < 5; step++) matrix = square(library, matrix);
}

int main(int count, char **arguments) {
  struct sigaction before[32], after;
  assert(count == 2);
  for (int number = 1; number < 32; number++) sigaction(number, NULL, &before[number]);
  fesetround(FE_TOWARDZERO);
  for (int round = 0; round < 3; round++) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    volatile float least = FLT_MIN, subnormal;
    assert(library);
    work(library);
    assert(dlclose(library) == 0);
    subnormal = least / 4;
    assert(subnormal * 4 == least && fegetround() == FE_TOWARDZERO);
    for (int number = 1; number < 32; number++) {
      sigaction(number, NULL, &after);
      assert(after.sa_handler == before[number].sa_handler);
    }
  }
  return 0;
}
