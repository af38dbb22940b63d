#include <math.h>

#include "suite.h"

enum { MOST_PARAMS = 8, MOST_VALUES = 64 };

NDArrayHandle array(uint32_t rank, const uint32_t *shape, const float *values) {
  NDArrayHandle made;
  size_t size = 1;
  for (uint32_t axis = 0; axis < rank; axis++) size *= shape[axis];
  OK(MXNDArrayCreate(shape, rank, CPU, 0, 0, &made));
  if (values != NULL) OK(MXNDArraySyncCopyFromCPU(made, values, size));
  return made;
}

bool are_close(size_t count, const float *got, const float *expected) {
  for (size_t i = 0; i < count; i++) {
    if (!(fabsf(got[i] - expected[i]) <= 1e-5f * (1 + fabsf(expected[i])))) {
      fprintf(stderr, "element %zu is %g, not %g\n", i, got[i], expected[i]);
      return false;
    }
  }
  return true;
}

bool holds(NDArrayHandle array, size_t count, const float *expected) {
  float got[MOST_VALUES];
  return count <= MOST_VALUES && MXNDArraySyncCopyToCPU(array, got, count) == 0 && are_close(count, got, expected);
}

bool has_shape(NDArrayHandle array, uint32_t rank, const uint32_t *shape) {
  uint32_t got_rank;
  const uint32_t *got;
  return MXNDArrayGetShape(array, &got_rank, &got) == 0 && got_rank == rank && !memcmp(got, shape, rank * sizeof *got);
}

bool are_texts(uint32_t count, const char **got, const char **expected) {
  for (uint32_t i = 0; i < count; i++) {
    if (expected[i] == NULL || strcmp(got[i], expected[i]) != 0) return false;
  }
  return expected[count] == NULL;
}

OpHandle op(const char *name) {
  OpHandle found;
  uint32_t count;
  const char **names;
  /* The original registers its oldest operators only when they are listed. */
  OK(MXListAllOpNames(&count, &names));
  OK(NNGetOpHandle(name, &found));
  return found;
}

static int split(const char **params, const char **keys, const char **values) {
  int count = 0;
  for (; params != NULL && params[2 * count] != NULL; count++) {
    CHECK(count < MOST_PARAMS);
    keys[count] = params[2 * count];
    values[count] = params[2 * count + 1];
  }
  return count;
}

int try_call(const char *name, int count, NDArrayHandle *inputs, const char **params, NDArrayHandle *output) {
  const char *keys[MOST_PARAMS], *values[MOST_PARAMS];
  NDArrayHandle *outputs = *output == NULL ? NULL : output;
  int output_count = *output != NULL, param_count = split(params, keys, values);
  int status = MXImperativeInvoke(op(name), count, inputs, &output_count, &outputs, param_count, keys, values);
  if (status == 0) *output = outputs[0];
  return status;
}

NDArrayHandle call(const char *name, int count, NDArrayHandle *inputs, const char **params) {
  NDArrayHandle output = NULL;
  OK(try_call(name, count, inputs, params, &output));
  return output;
}

SymbolHandle variable(const char *name) {
  SymbolHandle made;
  OK(MXSymbolCreateVariable(name, &made));
  return made;
}

SymbolHandle layer(const char *op_name, const char *name, int count, SymbolHandle *inputs, const char **params) {
  const char *keys[MOST_PARAMS], *values[MOST_PARAMS];
  SymbolHandle made;
  OK(MXSymbolCreateAtomicSymbol(op(op_name), split(params, keys, values), keys, values, &made));
  OK(MXSymbolCompose(made, name, count, NULL, inputs));
  return made;
}

SymbolHandle dense_network(void) {
  SymbolHandle dense = layer("FullyConnected", "fc", HANDLES(variable("data")), TEXTS("num_hidden", "2"));
  return layer("Activation", "act", HANDLES(dense), TEXTS("act_type", "relu"));
}

char *read_file(const char *path, size_t *size) {
  static char bytes[4096];
  FILE *file = fopen(path, "rb");
  CHECK(file != NULL);
  *size = fread(bytes, 1, sizeof bytes, file);
  CHECK(*size < sizeof bytes && fclose(file) == 0);
  return bytes;
}

NDArrayHandle output_of(ExecutorHandle executor) {
  NDArrayHandle *outputs;
  uint32_t count;
  OK(MXExecutorOutputs(executor, &count, &outputs));
  CHECK(count == 1);
  return outputs[0];
}
