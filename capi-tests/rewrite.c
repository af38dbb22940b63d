#include "suite.h"

#define DATA array(SHAPE(1, 3), FLOATS(1, 2, 3))
#define WEIGHT array(SHAPE(2, 3), FLOATS(1, 0, 1, 0, -1, 0))
#define BIAS array(SHAPE(2), FLOATS(0.5, 1))

static NDArrayHandle result_of(SymbolHandle symbol, int count, NDArrayHandle *arguments) {
  NDArrayHandle no_gradients[8] = {NULL}, *outputs;
  uint32_t no_requests[8] = {0}, output_count;
  ExecutorHandle executor;
  OK(MXExecutorBind(symbol, CPU, 0, count, arguments, no_gradients, no_requests, 0, NULL, &executor));
  OK(MXExecutorForward(executor, 0));
  OK(MXExecutorOutputs(executor, &output_count, &outputs));
  return outputs[0];
}

static bool mentions(SymbolHandle symbol, const char *text) {
  const char *json;
  OK(MXSymbolSaveToJSON(symbol, &json));
  return strstr(json, text) != NULL;
}

static int optimize(SymbolHandle symbol, const char *backend, int count, NDArrayHandle *given, SymbolHandle *result) {
  int made[2];
  NDArrayHandle *arrays[2];
  char **names[2];
  return MXOptimizeForBackend(symbol, backend, CPU, result, count, given, 0, NULL, 0, NULL, NULL, 0, NULL, NULL, NULL,
                              0, NULL, NULL, 0, NULL, NULL, false, made, arrays, names, made + 1, arrays + 1,
                              names + 1);
}

static int quantize(const char *type, const char *mode, SymbolHandle *result, uint32_t *count, const char ***names) {
  return MXQuantizeSymbol(dense_network(), result, &(int){CPU}, 0, NULL, 0, NULL, 2, TEXTS("fc_weight", "fc_bias"),
                          type, true, mode, "tensor-wise", count, names);
}

static int reduce_precision(int type, uint32_t offset_count, const int *offsets, SymbolHandle *result) {
  return MXReducePrecisionSymbol(dense_network(), result, 1, &(int){0}, offset_count, offsets, &type, 0, 1, 0, 0, 1, 0,
                                 0, TEXTS("FullyConnected"), NULL, NULL, TEXTS("Activation"), NULL, TEXTS("act_type"),
                                 TEXTS("relu"), NULL, TEXTS("data"));
}

CASE(a_symbol_is_quantized_and_calibrated) {
  SymbolHandle quantized, calibrated;
  const char **names;
  uint32_t count;
  OK(quantize("int8", "smart", &quantized, &count, &names));
  CHECK(are_texts(count, names, TEXTS("data", "fc_output")));
  OK(MXSymbolListArguments(quantized, &count, &names));
  CHECK(are_texts(count, names, TEXTS("data", "fc_weight_quantize", "fc_bias_quantize", "fc_weight_quantize_min",
                                      "fc_weight_quantize_max", "fc_bias_quantize_min", "fc_bias_quantize_max")));
  CHECK(mentions(quantized, "_contrib_quantized_fully_connected") && !mentions(quantized, "max_calib_range"));
  OK(MXSetCalibTableToQuantizedSymbol(quantized, 1, TEXTS("fc_output"), FLOATS(-2), FLOATS(4.5), &calibrated));
  CHECK(mentions(calibrated, "\"max_calib_range\": \"4.5") && mentions(calibrated, "\"min_calib_range\": \"-2"));
}

CASE(mixed_precision_casts_around_the_chosen_operators) {
  SymbolHandle mixed;
  OK(reduce_precision(2, 2, (int[]){0, 1}, &mixed));
  CHECK(mentions(mixed, "data_amp_cast_float16") && mentions(mixed, "fc_output_amp_cast_float32"));
}

CASE(a_back_end_fuses_layers) {
  SymbolHandle fused[2];
  OK(MXGenBackendSubgraph(dense_network(), "MKLDNN", &fused[0]));
  OK(optimize(dense_network(), "MKLDNN", HANDLES(DATA, WEIGHT, BIAS), &fused[1]));
  for (int i = 0; i < 2; i++) {
    CHECK(mentions(fused[i], "sg_mkldnn_fully_connected_eltwise_0"));
    HOLDS(result_of(fused[i], HANDLES(DATA, WEIGHT, BIAS)), 4.5, 0);
  }
}

CASE(operators_are_grouped_by_name) {
  SymbolHandle grouped[2];
  OK(MXBuildSubgraphByOpNames(dense_network(), "default", 2, TEXTS("FullyConnected", "Activation"), &grouped[0]));
  CHECK(!mentions(grouped[0], "_CachedOp1"));
  OK(MXSetSubgraphPropertyOpNamesV2("default", 1, TEXTS("Activation")));
  OK(MXGenBackendSubgraph(dense_network(), "default", &grouped[1]));
  CHECK(mentions(grouped[1], "fc_output0"));
  for (int i = 0; i < 2; i++) {
    CHECK(mentions(grouped[i], "_CachedOp0"));
    HOLDS(result_of(grouped[i], HANDLES(DATA, WEIGHT, BIAS)), 4.5, 0);
  }
  OK(MXRemoveSubgraphPropertyOpNamesV2("default"));
  CHECK(MXGenBackendSubgraph(dense_network(), "default", &grouped[1]) == -1);
}

/* In the original, these names only count when a symbol is bound. */
BETTER(both_versions_choose_the_operators_to_group) {
  SymbolHandle grouped;
  OK(MXSetSubgraphPropertyOpNames("default", 1, TEXTS("Activation")));
  OK(MXGenBackendSubgraph(dense_network(), "default", &grouped));
  CHECK(mentions(grouped, "_CachedOp0"));
  OK(MXRemoveSubgraphPropertyOpNames("default"));
  FAILS(MXGenBackendSubgraph(dense_network(), "default", &grouped), "what to group");
}

CASE(a_back_end_that_is_not_there_leaves_the_symbol_as_it_is) {
  SymbolHandle result;
  OK(optimize(dense_network(), "absent", 0, NULL, &result));
  HOLDS(result_of(result, HANDLES(DATA, WEIGHT, BIAS)), 4.5, 0);
}

BETTER(mistakes_in_rewrites_are_named) {
  SymbolHandle result = &result;
  const char **names;
  uint32_t count;
  FAILS(MXGenBackendSubgraph(dense_network(), "MKL", &result), "no back end or pass \"MKL\"");
  CHECK(result == NULL);
  FAILS(optimize(dense_network(), "MKLDNN", HANDLES(DATA), &result), "1 arrays were given for 3");
  FAILS(MXGenBackendSubgraph(NULL, "MKLDNN", &result), "null");
  FAILS(MXSetSubgraphPropertyOpNames("default", 1, NULL), "null");
  FAILS(quantize("int4", "full", &result, &count, &names), "int4");
  FAILS(quantize("int8", "clever", &result, &count, &names), "clever");
  FAILS(MXSetCalibTableToQuantizedSymbol(dense_network(), 1, TEXTS("data"), NULL, NULL, &result), "null");
  FAILS(reduce_precision(1, 0, NULL, &result), "float64");
  FAILS(reduce_precision(2, 2, (int[]){1, -1}, &result), "[1, -1]");
  FAILS(reduce_precision(2, 3, (int[]){0, 1, 1}, &result), "[0, 1, 1]");
  FAILS(MXLoadLib(NULL, 0), "null");
  FAILS(MXLoadLib(temporary_file(), 0), "cannot load");
#if defined _WIN32
  FAILS(MXLoadLib("kernel32.dll", 0), "_opVersion");
#elif defined __APPLE__
  FAILS(MXLoadLib("/usr/lib/libSystem.B.dylib", 0), "_opVersion");
#else
  CHECK(strstr(MXGetLastError(), "file too short") != NULL);
  FAILS(MXLoadLib("libm.so.6", 0), "_opVersion");
#endif
}

/* Unless CONFORMANCE_EXTENSION names it, it is built from beside this file. The suite must then run where it was built. */
static const char *extension(void) {
  const char *library = getenv("CONFORMANCE_EXTENSION");
  if (library != NULL) return library;
  library = temporary_file();
  char command[1024];
  int folder_length = (int)(strlen(__FILE__) - strlen("rewrite.c"));
  snprintf(command, sizeof command, "${CC:-cc} -shared -fPIC '%.*sextension/library.c' -o '%s'", folder_length,
           __FILE__, library);
  CHECK(system(command) == 0);
  return library;
}

CASE(a_library_adds_operators) {
  OK(MXLoadLib(extension(), 0));
  HOLDS(call("times", HANDLES(DATA), TEXTS("factor", "3")), 3, 6, 9);
}
