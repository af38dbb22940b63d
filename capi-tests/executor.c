#include "suite.h"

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

static char seen[200];

static void note_value(const char *name, NDArrayHandle value, void *separator) {
  snprintf(seen + strlen(seen), sizeof seen - strlen(seen), "%s%s", name, (char *)separator);
  OK(MXNDArrayFree(value));
}

static void note_layer(const char *name, const char *operator_name, NDArrayHandle value) {
  CHECK(operator_name != NULL);
  note_value(name, value, " ");
}

CASE(a_cached_op_reports_storage_types_and_shows_its_layers) {
  CachedOpHandle cached;
  NDArrayHandle *outputs = NULL;
  const int *storage_types;
  int count = 0;
  OK(MXCreateCachedOp(dense_network(), &cached));
  OK(MXCachedOpRegisterOpHook(cached, note_layer, false));
  OK(MXInvokeCachedOpEx(cached, HANDLES(DATA, WEIGHT, BIAS), &count, &outputs, &storage_types));
  CHECK(count == 1 && storage_types[0] == 0);
  SAME_TEXT(seen, "fc_output act_output ");
}

CASE(an_executor_is_watched_and_described) {
  NDArrayHandle gradients[] = {NULL, WEIGHT, BIAS};
  ExecutorHandle first, second;
  SymbolHandle symbol;
  const char *text, **names;
  uint32_t requests[] = {0, WRITE, WRITE}, count;
  OK(MXExecutorBindX(dense_network(), CPU, 0, 0, NULL, NULL, NULL, HANDLES(DATA, WEIGHT, BIAS), gradients, requests, 0,
                     NULL, &first));
  OK(MXExecutorBindEX(dense_network(), CPU, 0, 0, NULL, NULL, NULL, HANDLES(DATA, WEIGHT, BIAS), gradients, requests, 0,
                      NULL, first, &second));
  OK(MXExecutorSetMonitorCallback(first, note_value, " "));
  OK(MXExecutorForward(first, 1));
  SAME_TEXT(seen, "fc_output act_output ");
  OK(MXExecutorSetMonitorCallbackEX(second, note_value, ",", true));
  OK(MXExecutorForward(second, 1));
  CHECK(strstr(seen, "fc_weight,") != NULL);
  OK(MXExecutorBackwardEx(second, HANDLES(array(SHAPE(1, 2), FLOATS(2, 2))), 1));
  HOLDS(gradients[2], 2, 0);
  OK(MXExecutorPrint(first, &text));
  CHECK(strstr(text, "MB allocated") != NULL);
  OK(MXExecutorGetOptimizedSymbol(first, &symbol));
  OK(MXSymbolListArguments(symbol, &count, &names));
  CHECK(are_texts(count, names, TEXTS("data", "fc_weight", "fc_bias")));
}

/* The forms differ only in the type of the dimensions. */
#define SIMPLE_BIND(function, type, rows)                                                                            \
  function(dense_network(), CPU, 0, 0, NULL, NULL, NULL, 0, NULL, TEXTS("write"), 1, TEXTS("data"), (type[]){rows, 3}, \
           (uint32_t[]){0, 2}, 0, NULL, NULL, 0, NULL, NULL, 0, NULL, &(int){-1}, NULL, NULL, NULL, NULL, &count,      \
           &arguments, &gradients, &state_count, &states, NULL, &executor)
#define RESHAPE(function, type, rows)                                                                        \
  function(0, 1, CPU, 0, 0, NULL, NULL, NULL, 1, TEXTS("data"), (type[]){rows, 3}, (uint32_t[]){0, 2}, &count, \
           &arguments, &gradients, &state_count, &states, executor, &executor)

CASE(binding_allocates_what_it_infers) {
  NDArrayHandle *arguments, *gradients, *states;
  ExecutorHandle executor;
  uint32_t count, state_count = 0; /* The original does not write a count of 0. */
  OK(SIMPLE_BIND(MXExecutorSimpleBind, uint32_t, 4));
  CHECK(count == 3 && state_count == 0);
  HAS_SHAPE(gradients[1], 2, 3);
  OK(SIMPLE_BIND(MXExecutorSimpleBindEx, int, 5));
  HAS_SHAPE(output_of(executor), 5, 2);
  OK(SIMPLE_BIND(MXExecutorSimpleBindEx64, int64_t, 6));
  HAS_SHAPE(arguments[0], 6, 3);
  OK(RESHAPE(MXExecutorReshape, uint32_t, 2));
  HAS_SHAPE(output_of(executor), 2, 2);
  OK(RESHAPE(MXExecutorReshapeEx, int, 9));
  HAS_SHAPE(output_of(executor), 9, 2);
}

BETTER(binding_writes_a_count_of_no_states) {
  NDArrayHandle *arguments, *gradients, *states;
  ExecutorHandle executor;
  uint32_t count, state_count = 7;
  OK(SIMPLE_BIND(MXExecutorSimpleBind, uint32_t, 4));
  CHECK(state_count == 0);
}
