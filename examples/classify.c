/* classify SYMBOL PARAMS IMAGE [SIDE]: prints a model's five best classes for a JPEG, PNG or BMP file.
 * The model's input is "data", in RGB with ImageNet's mean and deviation, as Gluon's models take it. */
#include <mxnet/c_api.h>
#include <mxnet/c_predict_api.h>
#include <nnvm/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int status) {
  if (status != 0) {
    fprintf(stderr, "%s\n", MXGetLastError());
    exit(1);
  }
}

static char *read_file(const char *path, int *size) {
  FILE *file = fopen(path, "rb");
  char *bytes = file && !fseek(file, 0, SEEK_END) && (*size = ftell(file)) >= 0 ? calloc(*size + 1ul, 1) : NULL;
  if (!bytes || fseek(file, 0, SEEK_SET) || fread(bytes, 1, *size, file) != (size_t)*size) {
    perror(path);
    exit(1);
  }
  fclose(file);
  return bytes;
}

/* Calls an operator, and frees its input if it has one. */
static NDArrayHandle call(const char *name, NDArrayHandle input, int count, const char **keys, const char **values) {
  OpHandle op;
  NDArrayHandle *outputs = NULL, output;
  int output_count = 0;
  check(NNGetOpHandle(name, &op));
  check(MXImperativeInvoke(op, input != NULL, &input, &output_count, &outputs, count, keys, values));
  output = outputs[0];
  check(MXNDArrayFree(input));
  return output;
}

static void read_image(const char *path, const char *side, float *pixels, size_t count) {
  NDArrayHandle image = call("_cvimread", NULL, 1, (const char *[]){"filename"}, &path);
  image = call("_cvimresize", image, 2, (const char *[]){"w", "h"}, (const char *[]){side, side});
  image = call("_image_to_tensor", image, 0, NULL, NULL);
  image = call("_image_normalize", image, 2, (const char *[]){"mean", "std"},
               (const char *[]){"(0.485, 0.456, 0.406)", "(0.229, 0.224, 0.225)"});
  check(MXNDArraySyncCopyToCPU(image, pixels, count));
  check(MXNDArrayFree(image));
}

static void print_best(float *scores, uint32_t classes) {
  for (uint32_t place = 0; place < 5 && place < classes; place++) {
    uint32_t best = 0;
    for (uint32_t other = 1; other < classes; other++) best = scores[other] > scores[best] ? other : best;
    printf("class %u: %g\n", best, scores[best]);
    scores[best] = -1e38f;
  }
}

int main(int argc, char **argv) {
  const char *side = argc > 4 ? argv[4] : "224", *input = "data";
  if (argc < 4 || atoi(side) < 1 || atoi(side) > 4096) {
    fprintf(stderr, "usage: %s SYMBOL PARAMS IMAGE [SIDE]\n", argv[0]);
    return 2;
  }
  int size;
  uint32_t offsets[] = {0, 4}, shape[] = {1, 3, atoi(side), atoi(side)}, count = 3 * shape[2] * shape[3];
  uint32_t rank, *dims, classes = 1;
  char *json = read_file(argv[1], &size), *params = read_file(argv[2], &size);
  PredictorHandle predictor;
  check(MXPredCreate(json, params, size, 1, 0, 1, &input, offsets, shape, &predictor));
  check(MXPredGetOutputShape(predictor, 0, &dims, &rank));
  while (rank > 0) classes *= dims[--rank];

  float *pixels = malloc(count * sizeof *pixels), *scores = malloc(classes * sizeof *scores);
  read_image(argv[3], side, pixels, count);
  check(MXPredSetInput(predictor, input, pixels, count));
  check(MXPredForward(predictor));
  check(MXPredGetOutput(predictor, 0, scores, classes));
  print_best(scores, classes);
  check(MXPredFree(predictor));
  free(json), free(params), free(pixels), free(scores);
  return 0;
}
