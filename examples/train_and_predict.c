/* Trains a small convolutional network to tell four shapes apart, saves it, and serves it through the predict API. */
#include <mxnet/c_api.h>
#include <mxnet/c_predict_api.h>
#include <nnvm/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 16, PIXELS = SIDE * SIDE, CLASSES = 4, BATCH = 32, STEPS = 300, MOST_ARGUMENTS = 16 };

static const char *const CLASS_NAMES[CLASSES] = {"square", "plus", "cross", "ring"};

/* 1 is the CPU, and 2 a GPU. */
static int device = 1;

static void check(int status) {
  if (status != 0) {
    fprintf(stderr, "%s\n", MXGetLastError());
    exit(1);
  }
}

/* Draws a shape of a random size at a random place, on noise. */
static void draw(int shape, float *image) {
  int radius = 3 + rand() % 3, cx = radius + rand() % (SIDE - 2 * radius), cy = radius + rand() % (SIDE - 2 * radius);
  for (int pixel = 0; pixel < PIXELS; pixel++) {
    int x = abs(pixel % SIDE - cx), y = abs(pixel / SIDE - cy), far = x > y ? x : y;
    int off_ring = abs(x * x + y * y - radius * radius);
    int is_on[CLASSES] = {far == radius, x * y == 0, x == y, off_ring < radius};
    image[pixel] = (far <= radius && is_on[shape]) + 0.3f * rand() / (float)RAND_MAX;
  }
}

/* An operator's parameters, from a list of keys and values that ends with NULL. */
struct params {
  int count;
  const char *keys[8], *values[8];
};
#define PARAMS(...) to_params((const char *[]){__VA_ARGS__, NULL})

static struct params to_params(const char **pairs) {
  struct params params = {0};
  for (; *pairs != NULL; pairs += 2, params.count++) {
    params.keys[params.count] = pairs[0];
    params.values[params.count] = pairs[1];
  }
  return params;
}

static OpHandle find(const char *name) {
  OpHandle op;
  check(NNGetOpHandle(name, &op));
  return op;
}

static SymbolHandle layer(const char *op, const char *name, SymbolHandle input, struct params params) {
  SymbolHandle output;
  check(MXSymbolCreateAtomicSymbol(find(op), params.count, params.keys, params.values, &output));
  check(MXSymbolCompose(output, name, 1, NULL, &input));
  check(MXSymbolFree(input));
  return output;
}

static void call(const char *op, int count, NDArrayHandle *inputs, NDArrayHandle output, struct params params) {
  NDArrayHandle *outputs = &output;
  int one = 1;
  check(MXImperativeInvoke(find(op), count, inputs, &one, &outputs, params.count, params.keys, params.values));
}

static SymbolHandle network(void) {
  SymbolHandle net;
  check(MXSymbolCreateVariable("data", &net));
  net = layer("Convolution", "conv1", net, PARAMS("kernel", "(3,3)", "pad", "(1,1)", "num_filter", "16"));
  net = layer("Activation", "relu1", net, PARAMS("act_type", "relu"));
  net = layer("Pooling", "pool1", net, PARAMS("kernel", "(2,2)", "stride", "(2,2)"));
  net = layer("Convolution", "conv2", net, PARAMS("kernel", "(3,3)", "pad", "(1,1)", "num_filter", "32"));
  net = layer("Activation", "relu2", net, PARAMS("act_type", "relu"));
  net = layer("Pooling", "pool2", net, PARAMS("global_pool", "true"));
  net = layer("FullyConnected", "scores", net, PARAMS("num_hidden", "4"));
  return layer("SoftmaxOutput", "softmax", net, PARAMS("normalization", "batch"));
}

static int likeliest(const float *probabilities) {
  int best = 0;
  for (int shape = 1; shape < CLASSES; shape++) best = probabilities[shape] > probabilities[best] ? shape : best;
  return best;
}

/* The arguments are the data, then the weights, then the labels. */
struct model {
  ExecutorHandle executor;
  uint32_t count;
  NDArrayHandle values[MOST_ARGUMENTS], gradients[MOST_ARGUMENTS], momenta[MOST_ARGUMENTS], probabilities;
};

static struct model bind(SymbolHandle net) {
  struct model model;
  const char *input = "data", *request = "write";
  const uint32_t shape[] = {BATCH, 1, SIDE, SIDE}, offsets[] = {0, 4};
  NDArrayHandle *values, *gradients, *others;
  uint32_t other_count;
  int no_buffers = -1;
  check(MXExecutorSimpleBind(net, device, 0, 0, NULL, NULL, NULL, 0, NULL, &request, 1, &input, shape, offsets, 0, NULL,
                             NULL, 0, NULL, NULL, 0, NULL, &no_buffers, NULL, NULL, NULL, NULL, &model.count, &values,
                             &gradients, &other_count, &others, NULL, &model.executor));
  memcpy(model.values, values, model.count * sizeof *values);
  memcpy(model.gradients, gradients, model.count * sizeof *gradients);
  check(MXExecutorOutputs(model.executor, &other_count, &others));
  model.probabilities = others[0];
  for (uint32_t i = 1; i + 1 < model.count; i++) {
    call("_random_normal", 0, NULL, model.values[i], PARAMS("scale", "0.1"));
    check(MXNDArrayCreateNone(&model.momenta[i]));
    call("zeros_like", 1, &model.values[i], model.momenta[i], PARAMS(NULL));
  }
  return model;
}

/* Returns how many of the batch's shapes the network got right before it learnt from them. */
static int train_on_a_batch(struct model *model) {
  static float images[BATCH][PIXELS], labels[BATCH], probabilities[BATCH][CLASSES];
  int right = 0;
  for (int i = 0; i < BATCH; i++) draw(labels[i] = rand() % CLASSES, images[i]);
  check(MXNDArraySyncCopyFromCPU(model->values[0], images, BATCH * PIXELS));
  check(MXNDArraySyncCopyFromCPU(model->values[model->count - 1], labels, BATCH));
  check(MXExecutorForward(model->executor, 1));
  check(MXExecutorBackward(model->executor, 0, NULL));
  for (uint32_t i = 1; i + 1 < model->count; i++) {
    NDArrayHandle inputs[] = {model->values[i], model->gradients[i], model->momenta[i]};
    call("sgd_mom_update", 3, inputs, model->values[i], PARAMS("lr", "0.02", "momentum", "0.9"));
  }
  check(MXNDArraySyncCopyToCPU(model->probabilities, probabilities, BATCH * CLASSES));
  for (int i = 0; i < BATCH; i++) right += likeliest(probabilities[i]) == labels[i];
  return right;
}

static void save(SymbolHandle net, struct model *model) {
  char names[MOST_ARGUMENTS][64];
  const char **arguments, *keys[MOST_ARGUMENTS];
  check(MXSymbolListArguments(net, &model->count, &arguments));
  for (uint32_t i = 0; i < model->count; i++) {
    snprintf(names[i], sizeof names[i], "arg:%s", arguments[i]);
    keys[i] = names[i];
  }
  check(MXNDArraySave("shapes-0001.params", model->count - 2, model->values + 1, keys + 1));
  check(MXSymbolSaveToFile(net, "shapes-symbol.json"));
  printf("saved shapes-symbol.json and shapes-0001.params\n");
}

static char *read_file(const char *path, int *size) {
  FILE *file = fopen(path, "rb");
  char *bytes = NULL;
  if (file == NULL || fseek(file, 0, SEEK_END) != 0 || (*size = ftell(file)) < 0 || fseek(file, 0, SEEK_SET) != 0 ||
      (bytes = calloc(*size + 1, 1)) == NULL || fread(bytes, 1, *size, file) != (size_t)*size) {
    perror(path);
    exit(1);
  }
  fclose(file);
  return bytes;
}

/* Returns how many of the shapes the saved model recognises. */
static int serve(void) {
  const char *input = "data";
  const uint32_t shape[] = {1, 1, SIDE, SIDE}, offsets[] = {0, 4};
  int size, right = 0;
  char *json = read_file("shapes-symbol.json", &size), *weights = read_file("shapes-0001.params", &size);
  PredictorHandle predictor;
  check(MXPredCreate(json, weights, size, device, 0, 1, &input, offsets, shape, &predictor));
  for (int drawn = 0; drawn < CLASSES; drawn++) {
    float image[PIXELS], probabilities[CLASSES];
    draw(drawn, image);
    check(MXPredSetInput(predictor, input, image, PIXELS));
    check(MXPredForward(predictor));
    check(MXPredGetOutput(predictor, 0, probabilities, CLASSES));
    int seen = likeliest(probabilities);
    printf("drew a %-6s  saw a %-6s (%.0f%% sure)\n", CLASS_NAMES[drawn], CLASS_NAMES[seen], 100 * probabilities[seen]);
    right += seen == drawn;
  }
  check(MXPredFree(predictor));
  free(json);
  free(weights);
  return right;
}

int main(int argc, char **argv) {
  if (argc > 1 && strcmp(argv[1], "--gpu") == 0) device = 2;
  check(MXRandomSeed(1));
  SymbolHandle net = network();
  struct model model = bind(net);
  for (int step = 1, right = 0; step <= STEPS; step++) {
    right += train_on_a_batch(&model);
    if (step % 50 == 0) {
      printf("step %3d  accuracy %5.1f%%\n", step, 100.0 * right / (50 * BATCH));
      right = 0;
    }
  }
  save(net, &model);
  int right = serve();
  check(MXNotifyShutdown());
  return right == CLASSES ? 0 : 1;
}
