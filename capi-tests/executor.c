#include "suite.h"

#define DATA array(SHAPE(1, 3), FLOATS(1, 2, 3))
#define WEIGHT array(SHAPE(2, 3), FLOATS(1, 0, 1, 0, -1, 0))
#define BIAS array(SHAPE(2), FLOATS(0.5, 1))

static NDArrayHandle output_of(ExecutorHandle executor) {
  NDArrayHandle *outputs;
  uint32_t count;
  OK(MXExecutorOutputs(executor, &count, &outputs));
  CHECK(count == 1);
  return outputs[0];
}

/* The original keeps the weights that it first packed. */
BETTER(an_executor_sees_its_arrays_change) {
  NDArrayHandle weight = WEIGHT, no_gradients[3] = {NULL};
  ExecutorHandle executor;
  void *data;
  OK(MXExecutorBind(dense_network(), CPU, 0, HANDLES(DATA, weight, BIAS), no_gradients, (uint32_t[]){0, 0, 0}, 0, NULL,
                    &executor));
  NDArrayHandle output = output_of(executor);
  OK(MXExecutorForward(executor, 0));
  HOLDS(output, 4.5, 0);
  OK(try_call("negative", HANDLES(weight), NULL, &weight));
  OK(MXExecutorForward(executor, 0));
  HOLDS(output, 0, 3);
  OK(MXNDArrayGetData(weight, &data));
  for (int value = 1; value <= 2; value++) {
    ((float *)data)[3] = value;
    OK(MXExecutorForward(executor, 0));
    HOLDS(output, 0, 3 + value);
  }
  OK(MXExecutorFree(executor));
}

CASE(gradients_are_written_or_added) {
  NDArrayHandle gradients[] = {NULL, WEIGHT, BIAS};
  ExecutorHandle executor;
  OK(MXExecutorBind(dense_network(), CPU, 0, HANDLES(DATA, WEIGHT, BIAS), gradients, (uint32_t[]){0, WRITE, ADD}, 0,
                    NULL, &executor));
  OK(MXExecutorForward(executor, 1));
  OK(MXExecutorBackward(executor, HANDLES(array(SHAPE(1, 2), FLOATS(2, 2)))));
  HOLDS(gradients[1], 2, 4, 6, 0, 0, 0);
  HOLDS(gradients[2], 2.5, 1);
}

CASE(a_cached_op_follows_its_inputs_shapes) {
  CachedOpHandle cached;
  NDArrayHandle weight = WEIGHT, bias = BIAS, *outputs = NULL;
  int count = 0;
  OK(MXCreateCachedOpEx(dense_network(), 1, TEXTS("static_alloc"), TEXTS("True"), &cached));
  OK(MXInvokeCachedOp(cached, HANDLES(DATA, weight, bias), &count, &outputs));
  HOLDS(outputs[0], 4.5, 0);
  outputs = NULL;
  OK(MXInvokeCachedOp(cached, HANDLES(array(SHAPE(2, 3), FLOATS(1, 0, 0, 0, 0, 2)), weight, bias), &count, &outputs));
  HOLDS(outputs[0], 1.5, 1, 2.5, 1);
  OK(MXFreeCachedOp(cached));
}

CASE(autograd_differentiates_recorded_calls) {
  NDArrayHandle x = array(SHAPE(2), FLOATS(2, 3)), gradient = array(SHAPE(2), FLOATS(0, 0));
  int previous;
  bool is_recording;
  OK(MXAutogradMarkVariables(1, &x, (uint32_t[]){WRITE}, &gradient));
  OK(MXAutogradSetIsRecording(1, &previous));
  OK(MXAutogradIsRecording(&is_recording));
  CHECK(!previous && is_recording);
  NDArrayHandle cube = call("elemwise_mul", HANDLES(call("square", HANDLES(x), NULL), x), NULL);
  OK(MXAutogradSetIsRecording(0, &previous));
  OK(MXAutogradBackward(1, &cube, NULL, 0));
  OK(MXNDArrayGetGrad(x, &gradient));
  HOLDS(gradient, 12, 27);
  FAILS(MXAutogradBackward(1, &cube, NULL, 0), "computational graph");
}
