#include "suite.h"

struct model {
  const char *json, *params;
  size_t size;
};

/* With the weight, or with the bias too. */
static struct model model_with(uint32_t parameter_count) {
  struct model model;
  const char *path = temporary_file();
  OK(MXNDArraySave(path, parameter_count, (NDArrayHandle[]){WEIGHT, BIAS}, TEXTS("arg:fc_weight", "arg:fc_bias")));
  model.params = read_file(path, &model.size);
  OK(MXSymbolSaveToJSON(dense_network(), &model.json));
  return model;
}

static struct model saved_model(void) { return model_with(2); }

#define INPUT(...) 1, TEXTS("data"), (const uint32_t[]){0, 2}, (const uint32_t[]){__VA_ARGS__}
#define MODEL(model, ...) model.json, model.params, model.size, CPU, 0, INPUT(__VA_ARGS__)

static bool predicts(PredictorHandle predictor, float first, float second) {
  float output[2];
  OK(MXPredSetInput(predictor, "data", FLOATS(1, 2, 3), 3));
  OK(MXPredForward(predictor));
  OK(MXPredGetOutput(predictor, 0, output, 2));
  return are_close(2, output, FLOATS(first, second));
}

CASE(a_predictor_runs_and_reshapes) {
  struct model model = saved_model();
  PredictorHandle predictor, larger;
  uint32_t *shape, rank;
  int dtype;
  OK(MXPredCreate(MODEL(model, 1, 3), &predictor));
  CHECK(predicts(predictor, 4.5, 0));
  OK(MXPredGetOutputType(predictor, 0, &dtype));
  CHECK(dtype == 0);
  OK(MXPredReshape(INPUT(5, 3), predictor, &larger));
  OK(MXPredFree(predictor));
  OK(MXPredGetOutputShape(larger, 0, &shape, &rank));
  CHECK(rank == 2 && shape[0] == 5 && shape[1] == 2);
}

CASE(a_reshaped_predictor_keeps_what_was_set) {
  struct model model = model_with(1);
  PredictorHandle predictor;
  float output[4];
  OK(MXPredCreate(MODEL(model, 1, 3), &predictor));
  CHECK(MXPredReshape(INPUT(1, 4), predictor, &predictor) == -1);
  OK(MXPredSetInput(predictor, "fc_bias", FLOATS(10, 20), 2));
  OK(MXPredReshape(INPUT(2, 3), predictor, &predictor));
  OK(MXPredSetInput(predictor, "data", FLOATS(1, 2, 3, 0, 0, 0), 6));
  OK(MXPredReshape(INPUT(2, 3), predictor, &predictor));
  OK(MXPredForward(predictor) || MXPredGetOutput(predictor, 0, output, 4));
  CHECK(are_close(4, output, FLOATS(14, 18, 10, 20)));
}

BETTER(a_predictor_runs_on_a_gpu_or_says_that_there_is_none) {
  struct model model = saved_model();
  PredictorHandle predictor = NULL;
  if (!has_gpu()) {
    FAILS(MXPredCreate(model.json, model.params, model.size, GPU, 0, INPUT(1, 3), &predictor), "GPU");
    return;
  }
  OK(MXPredCreate(model.json, model.params, model.size, GPU, 0, INPUT(1, 3), &predictor));
  CHECK(predicts(predictor, 4.5, 0));
  OK(MXPredFree(predictor));
}

CASE(a_predictor_gives_inner_layers) {
  struct model model = saved_model();
  PredictorHandle predictor;
  OK(MXPredCreatePartialOut(MODEL(model, 1, 3), 1, TEXTS("fc"), &predictor));
  CHECK(predicts(predictor, 4.5, -1));
  FAILS(MXPredCreatePartialOut(MODEL(model, 1, 3), 1, TEXTS("fc9"), &predictor), "fc9");
  OK(MXPredCreateEx(MODEL(model, 1, 3), 1, TEXTS("data"), (const int[]){0}, &predictor));
  CHECK(predicts(predictor, 4.5, 0));
}

CASE(a_predictor_runs_step_by_step) {
  struct model model = saved_model();
  PredictorHandle predictor;
  float output[2];
  OK(MXPredCreate(MODEL(model, 1, 3), &predictor));
  OK(MXPredSetInput(predictor, "data", FLOATS(1, 2, 3), 3));
  for (int step = 0, left = 1; left > 0; step++) OK(MXPredPartialForward(predictor, step, &left));
  OK(MXPredGetOutput(predictor, 0, output, 2));
  CHECK(are_close(2, output, FLOATS(4.5, 0)));
}

static void watch(const char *name, NDArrayHandle value, void *seen) {
  if (strcmp(name, "act_output") == 0) *(bool *)seen = holds(value, 2, FLOATS(4.5, 0));
  OK(MXNDArrayFree(value));
}

/* The original hides the layers that it has fused. */
BETTER(a_monitor_sees_each_layer) {
  struct model model = saved_model();
  PredictorHandle predictor;
  bool seen = false;
  OK(MXPredCreate(MODEL(model, 1, 3), &predictor));
  OK(MXPredSetMonitorCallback(predictor, watch, &seen, false));
  CHECK(predicts(predictor, 4.5, 0) && seen);
}

CASE(a_list_reads_a_params_file) {
  struct model model = saved_model();
  NDListHandle list;
  const char *name;
  const float *values;
  const uint32_t *shape;
  uint32_t count, rank;
  OK(MXNDListCreate(model.params, model.size, &list, &count));
  OK(MXNDListGet(list, 1, &name, &values, &shape, &rank));
  CHECK(count == 2 && rank == 1 && shape[0] == 2 && are_close(2, values, FLOATS(0.5, 1)));
  SAME_TEXT(name, "arg:fc_bias");
  OK(MXNDListFree(list));
}

/* The original needs NaiveEngine for this, and then gives all its predictors one input array. */
BETTER(predictors_for_threads_have_inputs_of_their_own) {
  struct model model = saved_model();
  PredictorHandle predictors[2];
  float output[2];
  OK(MXPredCreateMultiThread(MODEL(model, 1, 3), 2, predictors));
  OK(MXPredSetInput(predictors[1], "data", FLOATS(0, 0, 0), 3));
  CHECK(predicts(predictors[0], 4.5, 0));
  OK(MXPredForward(predictors[1]));
  OK(MXPredGetOutput(predictors[1], 0, output, 2));
  CHECK(are_close(2, output, FLOATS(0.5, 1)));
}

BETTER(a_predictors_mistakes_are_named) {
  struct model model = saved_model(), cut = model;
  PredictorHandle predictor = NULL;
  float output[3];
  cut.size -= 20;
  FAILS(MXPredCreate(MODEL(cut, 1, 3), &predictor), "truncated");
  CHECK(predictor == NULL);
  FAILS(MXPredForward(predictor), "Predictor handle is null");
  FAILS(MXPredCreate(MODEL(model, 1, 4), &predictor), "FullyConnected (fc): Shape inconsistent");
  OK(MXPredCreate(MODEL(model, 1, 3), &predictor));
  FAILS(MXPredSetInput(predictor, "image", output, 3), "no input \"image\"");
  FAILS(MXPredGetOutput(predictor, 0, output, 3), "size is 3, but the array of shape (1,2)");
  CHECK(predicts(predictor, 4.5, 0));
}
