/* classify SYMBOL PARAMS: prints which library it runs on, then a model's outputs for a fixed image. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* The original's header needs those to come first. */
#include <mxnet/c_predict_api.h>

enum { PIXELS = 3 * 32 * 32, CLASSES = 10, MOST_BYTES = 1 << 24 };

static int read_file(const char *path, char *bytes) {
  FILE *file = fopen(path, "rb");
  return file == NULL ? 0 : (int)fread(bytes, 1, MOST_BYTES - 1, file);
}

int main(int argc, char **argv) {
  static char json[MOST_BYTES], params[MOST_BYTES];
  static float image[PIXELS], scores[CLASSES];
  const char *input = "data";
  const uint32_t offsets[] = {0, 4}, shape[] = {1, 3, 32, 32};
  PredictorHandle predictor;
  Dl_info library;
  for (int i = 0; i < PIXELS; i++) image[i] = i * 37 % 101 / 50.0f - 1;
  if (argc != 3 || !read_file(argv[1], json) || !dladdr(dlsym(RTLD_DEFAULT, "MXPredCreate"), &library)) return 2;
  if (MXPredCreate(json, params, read_file(argv[2], params), 1, 0, 1, &input, offsets, shape, &predictor) ||
      MXPredSetInput(predictor, input, image, PIXELS) || MXPredForward(predictor) ||
      MXPredGetOutput(predictor, 0, scores, CLASSES) || MXPredFree(predictor)) {
    fprintf(stderr, "%s\n", MXGetLastError());
    return 1;
  }
  puts(library.dli_fname);
  for (int i = 0; i < CLASSES; i++) printf("%.8g\n", scores[i]);
  return 0;
}
