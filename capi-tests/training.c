#include <pthread.h>

#include "suite.h"

/* The original declares this function, but fails with "not implemented". */
BETTER(a_symbols_gradient_is_a_symbol) {
  SymbolHandle x = variable("x"), product = layer("elemwise_mul", "product", HANDLES(x, variable("y")), NULL), gradient;
  ExecutorHandle executor;
  NDArrayHandle *outputs;
  uint32_t count;
  OK(MXSymbolGrad(layer("square", "square", HANDLES(product), NULL), 2, TEXTS("y", "x"), &gradient));
  OK(MXExecutorBind(gradient, CPU, 0, HANDLES(array(SHAPE(2), FLOATS(1, 2)), array(SHAPE(2), FLOATS(3, 4))), NULL, NULL,
                    0, NULL, &executor));
  OK(MXExecutorForward(executor, 0));
  OK(MXExecutorOutputs(executor, &count, &outputs));
  HOLDS(outputs[0], 6, 32);
  HOLDS(outputs[1], 18, 64);
  FAILS(MXSymbolGrad(product, 1, TEXTS("z"), &gradient), "no argument \"z\"");
}

CASE(the_oldest_functions_still_work) {
  FunctionHandle fill, one_hot;
  NDArrayHandle x = array(SHAPE(2, 2), NULL);
  uint32_t reads, scalars, writes;
  int mask;
  OK(MXGetFunction("_set_value", &fill));
  OK(MXFuncDescribe(fill, &reads, &scalars, &writes, &mask));
  CHECK(reads == 0 && scalars == 1 && writes == 1);
  OK(MXFuncInvoke(fill, NULL, (float[]){2.5}, &x));
  HOLDS(x, 2.5, 2.5, 2.5, 2.5);
  OK(MXGetFunction("_onehot_encode", &one_hot));
  OK(MXFuncInvoke(one_hot, (NDArrayHandle[]){array(SHAPE(2), FLOATS(1, 0)), x}, NULL, &x));
  HOLDS(x, 0, 1, 1, 0);
  OK(MXFuncInvokeEx(fill, NULL, (float[]){3}, &x, 0, NULL, NULL));
  HOLDS(x, 3, 3, 3, 3);
}

CASE(the_oldest_functions_are_listed) {
  FunctionHandle *functions;
  const char *name, *description, **names, **types, **descriptions;
  uint32_t count, argument_count, found = 0;
  OK(MXListFunctions(&count, &functions));
  for (uint32_t i = 0; i < count; i++) {
    OK(MXFuncGetInfo(functions[i], &name, &description, &argument_count, &names, &types, &descriptions, NULL));
    found += strcmp(name, "_set_value") == 0;
  }
  CHECK(found == 1);
}

/* The layout of MXNet's CallbackOnComplete. */
struct on_complete {
  void (*call)(void *engine, void *param, const void *error);
  void *engine, *param;
};

struct work {
  float *data;
  struct on_complete done;
  pthread_t thread;
};

static const int CONTEXT[] = {CPU, 0};

static void increment(void *run_context, void *work) { *((struct work *)work)->data += *(int *)run_context == CPU; }

static void *finish_later(void *argument) {
  struct work *work = argument;
  nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
  *work->data *= 10;
  work->done.call(work->done.engine, work->done.param, NULL);
  return NULL;
}

static void start(void *run_context, void *done, void *argument) {
  struct work *work = argument;
  work->done = *(struct on_complete *)done;
  CHECK(run_context != NULL && pthread_create(&work->thread, NULL, finish_later, work) == 0);
}

CASE(pushed_functions_take_their_turn_among_operators) {
  NDArrayHandle x = array(SHAPE(1), FLOATS(1));
  struct work work;
  OK(MXNDArrayGetData(x, (void **)&work.data));
  OK(MXEnginePushSyncND(increment, &work, NULL, CONTEXT, NULL, 0, &x, 1, NULL, 0, NULL));
  OK(MXEnginePushAsyncND(start, &work, NULL, CONTEXT, NULL, 0, &x, 1, NULL, 0, NULL, false));
  HOLDS(call("negative", HANDLES(x), NULL), -20);
  OK(MXEnginePushSync(increment, &work, NULL, CONTEXT, NULL, 0, NULL, 0, NULL, 0, NULL));
  OK(MXNDArrayWaitAll() || pthread_join(work.thread, NULL));
  HOLDS(x, 21);
}

CASE(a_function_without_arrays_may_finish_later) {
  float value = 1;
  struct work work = {.data = &value};
  OK(MXEnginePushAsync(start, &work, NULL, CONTEXT, NULL, 0, NULL, 0, NULL, 0, NULL, false));
  OK(MXNDArrayWaitAll() || pthread_join(work.thread, NULL));
  CHECK(value == 10);
}

BETTER(engine_variables_are_refused) {
  void *variable = &variable;
  FAILS(MXEnginePushSync(increment, NULL, NULL, CONTEXT, &variable, 1, NULL, 0, NULL, 0, NULL), "engine variables");
}

static void *invoke_many_times(void *cached) {
  for (int i = 1; i <= 50; i++) {
    NDArrayHandle x = array(SHAPE(1), FLOATS(i)), *outputs = NULL;
    int count = 0;
    OK(MXInvokeCachedOp(cached, 1, &x, &count, &outputs));
    HOLDS(outputs[0], i * i);
  }
  return NULL;
}

CASE(threads_share_a_cached_op) {
  SymbolHandle square = layer("square", "square", HANDLES(variable("x")), NULL);
  CachedOpHandle cached;
  pthread_t threads[4];
  OK(MXCreateCachedOpEX(square, 2, TEXTS("data_indices", "param_indices"), TEXTS("[0]", "[]"), &cached, true));
  for (int i = 0; i < 4; i++) OK(pthread_create(&threads[i], NULL, invoke_many_times, cached));
  for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
}
