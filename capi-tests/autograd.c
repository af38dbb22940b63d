#include "suite.h"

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

static NDArrayHandle recorded_variable(void) {
  NDArrayHandle x = array(SHAPE(2), FLOATS(2, 3)), gradient = array(SHAPE(2), FLOATS(0, 0));
  int previous;
  OK(MXAutogradMarkVariables(1, &x, (uint32_t[]){WRITE}, &gradient));
  OK(MXAutogradSetIsRecording(1, &previous));
  return x;
}

static NDArrayHandle gradient_of(NDArrayHandle x) {
  NDArrayHandle gradient;
  OK(MXNDArrayGetGrad(x, &gradient));
  return gradient;
}

CASE(training_mode_is_a_switch) {
  int previous;
  bool is_training;
  OK(MXAutogradSetIsTraining(1, &previous));
  OK(MXAutogradIsTraining(&is_training));
  CHECK(!previous && is_training);
}

CASE(a_detached_array_is_a_constant) {
  NDArrayHandle x = recorded_variable(), constant;
  int is_fresh;
  OK(MXNDArrayDetach(x, &constant));
  NDArrayHandle product = call("elemwise_mul", HANDLES(x, constant), NULL);
  OK(MXAutogradComputeGradient(1, &product));
  HOLDS(gradient_of(x), 2, 3);
  OK(MXNDArrayGetGradState(x, &is_fresh));
  CHECK(is_fresh);
  OK(MXNDArraySetGradState(x, 0));
  OK(MXNDArrayGetGradState(x, &is_fresh));
  CHECK(!is_fresh);
}

CASE(gradients_can_be_returned_and_the_record_read) {
  NDArrayHandle x = recorded_variable(), square = call("square", HANDLES(x), NULL), *gradients;
  SymbolHandle symbol;
  const char *json;
  int *storage_types;
  OK(MXAutogradGetSymbol(square, &symbol));
  OK(MXSymbolSaveToJSON(symbol, &json));
  CHECK(strstr(json, "\"square\"") != NULL);
  OK(MXAutogradBackwardEx(1, &square, NULL, 1, &x, 0, 0, 1, &gradients, &storage_types));
  CHECK(storage_types[0] == 0);
  HOLDS(gradients[0], 4, 6);
}

static int succeed(void *state) { return state == NULL; }

static int give_sevens(int heads, int inputs, void **arrays, const int *requests, int is_train, void *state) {
  CHECK(heads == 1 && inputs == 1 && requests[0] == WRITE && is_train && state == NULL);
  return MXNDArraySyncCopyFromCPU(arrays[1], FLOATS(7, 7), 2) == 0;
}

#define CALLBACK(function) (int (*)(void))(void (*)(void))(function)

CASE(a_function_brings_its_own_gradient) {
  static int (*callbacks[])(void) = {CALLBACK(give_sevens), CALLBACK(succeed)};
  static void *contexts[2];
  NDArrayHandle x = recorded_variable(), y = array(SHAPE(2), FLOATS(0, 0));
  OK(MXCustomFunctionRecord(1, &x, 1, &y, &(struct MXCallbackList){2, callbacks, contexts}));
  OK(MXAutogradBackward(1, &y, NULL, 0));
  HOLDS(gradient_of(x), 7, 7);
}

static int list_names(char ***names, void *list) { return (*names = list) != NULL; }

static int keep_shape(int count, int *ranks, int **shapes, void *state) {
  ranks[1] = ranks[0];
  shapes[1] = shapes[0];
  return count == 2 && state == NULL;
}

static int need_nothing(const int *heads, const int *inputs, const int *outputs, int *count, int **needed,
    void *state) {
  *count = 0;
  *needed = NULL;
  return heads && inputs && outputs && state == NULL;
}

static int negate(int count, void **arrays, int *tags, const int *requests, int is_train, void *state) {
  CHECK(count == 2 && tags[0] == 0 && tags[1] == 1 && requests[0] == WRITE && !is_train && state == NULL);
  return try_call("negative", 1, arrays, NULL, &arrays[1]) == 0;
}

static int instantiate(const char *device, int count, unsigned **shapes, const int *ranks, const int *dtypes,
                       struct MXCallbackList *list, void *state) {
  static int (*callbacks[])(void) = {CALLBACK(succeed), CALLBACK(negate), CALLBACK(negate)};
  static void *contexts[3];
  *list = (struct MXCallbackList){3, callbacks, contexts};
  return strstr(device, "cpu") && count == 1 && ranks[0] == 1 && shapes[0][0] == 2 && dtypes[0] == 0 && state == NULL;
}

static int describe(const char *name, int count, const char **keys, const char **values, struct MXCallbackList *list) {
  static const char *arguments[] = {"data", NULL}, *outputs[] = {"output", NULL}, *states[] = {NULL};
  static int (*callbacks[])(void) = {CALLBACK(succeed),    CALLBACK(list_names),   CALLBACK(list_names),
                                     CALLBACK(list_names), CALLBACK(keep_shape), CALLBACK(need_nothing), CALLBACK(instantiate)};
  static void *contexts[7] = {NULL, arguments, outputs, states};
  *list = (struct MXCallbackList){7, callbacks, contexts};
  return strcmp(name, "negate") == 0 && count == 1 && strcmp(keys[0], "note") == 0 && strcmp(values[0], "hi") == 0;
}

CASE(an_operator_can_be_written_in_c) {
  OK(MXCustomOpRegister("negate", describe));
  HOLDS(call("Custom", HANDLES(array(SHAPE(2), FLOATS(2, 3))), TEXTS("op_type", "negate", "note", "hi")), -2, -3);
}
