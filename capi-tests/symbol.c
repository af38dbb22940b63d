#include "suite.h"

#define LISTS(function, symbol, ...)                       \
  do {                                                     \
    uint32_t count;                                        \
    const char **names;                                    \
    OK(function(symbol, &count, &names));                  \
    CHECK(are_texts(count, names, TEXTS(__VA_ARGS__)));    \
  } while (0)

CASE(composing_creates_the_missing_inputs) {
  SymbolHandle net = layer("BatchNorm", "bn", HANDLES(dense_network()), NULL), part;
  uint32_t outputs;
  LISTS(MXSymbolListArguments, net, "data", "fc_weight", "fc_bias", "bn_gamma", "bn_beta");
  LISTS(MXSymbolListAuxiliaryStates, net, "bn_moving_mean", "bn_moving_var");
  LISTS(MXSymbolListOutputs, net, "bn_output");
  OK(MXSymbolGetInternals(net, &part));
  OK(MXSymbolGetNumOutputs(part, &outputs));
  CHECK(outputs == 10);
  OK(MXSymbolGetOutput(part, 3, &part));
  OK(MXSymbolGetChildren(part, &part));
  LISTS(NNSymbolListOutputNames, part, "data", "fc_weight", "fc_bias");
}

CASE(a_copy_can_be_composed_again) {
  SymbolHandle net = dense_network(), copy, group;
  OK(MXSymbolCopy(net, &copy));
  OK(MXSymbolCompose(copy, "again", 1, TEXTS("data"), (SymbolHandle[]){variable("other")}));
  OK(MXSymbolCreateGroup(HANDLES(net, copy), &group));
  OK(MXSymbolFree(net));
  LISTS(MXSymbolListOutputs, group, "act_output", "again_output");
  LISTS(MXSymbolListArguments, group, "data", "fc_weight", "fc_bias", "other", "fc_weight", "fc_bias");
}

CASE(attributes_are_set_and_listed) {
  SymbolHandle x = variable("x");
  const char *value, **pairs;
  uint32_t count;
  int found;
  OK(MXSymbolSetAttr(x, "lr_mult", "2"));
  OK(MXSymbolGetAttr(x, "__lr_mult__", &value, &found));
  CHECK(found && strcmp(value, "2") == 0);
  OK(MXSymbolGetAttr(x, "missing", &value, &found));
  CHECK(!found);
  OK(MXSymbolGetName(x, &value, &found));
  SAME_TEXT(value, "x");
  OK(MXSymbolListAttrShallow(x, &count, &pairs));
  CHECK(are_texts(2 * count, pairs, TEXTS("__lr_mult__", "2", "lr_mult", "2")));
  OK(MXSymbolListAttr(x, &count, &pairs));
  CHECK(are_texts(2 * count, pairs, TEXTS("x$__lr_mult__", "2", "x$lr_mult", "2")));
}

CASE(shapes_are_inferred_in_both_directions) {
  SymbolHandle sum = layer("elemwise_add", "sum", HANDLES(dense_network(), variable("other")), NULL);
  uint32_t counts[3];
  const uint32_t *ranks[3], **dims[3];
  int complete;
  OK(MXSymbolInferShape(sum, 2, TEXTS("data", "other"), (const uint32_t[]){0, 2, 4}, (const uint32_t[]){0, 3, 7, 0},
                        &counts[0], &ranks[0], &dims[0], &counts[1], &ranks[1], &dims[1], &counts[2], &ranks[2],
                        &dims[2], &complete));
  CHECK(complete && counts[0] == 4 && counts[1] == 1 && counts[2] == 0 && ranks[0][2] == 1);
  CHECK(dims[0][0][0] == 7 && dims[0][1][1] == 3 && dims[1][0][0] == 7 && dims[1][0][1] == 2);
  OK(MXSymbolInferShapePartial(sum, 0, NULL, (const uint32_t[]){0}, NULL, &counts[0], &ranks[0], &dims[0], &counts[1],
                               &ranks[1], &dims[1], &counts[2], &ranks[2], &dims[2], &complete));
  CHECK(complete && ranks[0][0] == 0);
}

CASE(types_are_inferred) {
  uint32_t counts[3];
  const int *types[3];
  int complete;
  OK(MXSymbolInferType(dense_network(), 1, NULL, (const int[]){1}, &counts[0], &types[0], &counts[1], &types[1],
                       &counts[2], &types[2], &complete));
  CHECK(complete && counts[0] == 3 && types[0][2] == 1 && types[1][0] == 1);
}

CASE(json_loads_again) {
  SymbolHandle net = dense_network(), loaded;
  const char *path = temporary_file(), *text;
  OK(MXSymbolSaveToJSON(net, &text));
  OK(MXSymbolCreateFromJSON(text, &loaded));
  OK(MXSymbolSaveToFile(loaded, path));
  OK(MXSymbolCreateFromFile(path, &loaded));
  LISTS(MXSymbolListArguments, loaded, "data", "fc_weight", "fc_bias");
  OK(MXSymbolPrint(loaded, &text));
  CHECK(strstr(text, "Op:FullyConnected, Name=fc") != NULL);
}

static bool has_arguments(SymbolHandle symbol, const char **expected) {
  const char **names;
  uint32_t count;
  return MXSymbolListArguments(symbol, &count, &names) == 0 && are_texts(count, names, expected);
}

/* The forms differ only in the types of counts, offsets and dimensions. */
#define CHECK_INFERENCE(function, count_type, offset_type, type, given, is_complete)                                   \
  do {                                                                                                                 \
    count_type counts[3];                                                                                              \
    const int *ranks[3];                                                                                               \
    const type **dims[3];                                                                                              \
    int complete;                                                                                                      \
    OK(function(dense_network(), 1, TEXTS(given), (offset_type[]){0, 2}, (type[]){2, 3}, &counts[0], &ranks[0],        \
                &dims[0], &counts[1], &ranks[1], &dims[1], &counts[2], &ranks[2], &dims[2], &complete));               \
    CHECK(counts[0] == 3 && ranks[0][1] == 2 && dims[0][1][1] == 3); \
    CHECK(!is_complete || (complete && dims[1][0][1] == 2)); \
  } while (0)

CASE(every_form_of_inference_agrees) {
  uint32_t counts[3];
  const int *types[3];
  int complete;
  CHECK_INFERENCE(MXSymbolInferShapeEx, uint32_t, uint32_t, int, "data", true);
  CHECK_INFERENCE(MXSymbolInferShapeEx64, size_t, int64_t, int64_t, "data", true);
  CHECK_INFERENCE(MXSymbolInferShapePartialEx, uint32_t, uint32_t, int, "fc_weight", false);
  CHECK_INFERENCE(MXSymbolInferShapePartialEx64, size_t, int64_t, int64_t, "fc_weight", false);
  OK(MXSymbolInferTypePartial(dense_network(), 1, TEXTS("data"), (int[]){1}, &counts[0], &types[0], &counts[1],
                              &types[1], &counts[2], &types[2], &complete));
  CHECK(counts[1] == 1 && types[1][0] == 1);
}

CASE(symbols_are_derived_from_others) {
  SymbolHandle cast = layer("amp_cast", "cast", HANDLES(variable("x")), TEXTS("dtype", "float16")), derived, *inputs;
  const char *text;
  int count, found;
  OK(MXShallowCopySymbol(dense_network(), &derived));
  CHECK(has_arguments(derived, TEXTS("data", "fc_weight", "fc_bias")));
  OK(MXSymbolGetInputSymbols(derived, &inputs, &count));
  CHECK(count == 3 && has_arguments(inputs[1], TEXTS("fc_weight")));
  OK(MXGenAtomicSymbolFromSymbol(cast, &derived));
  OK(MXSymbolCompose(derived, "again", 1, NULL, (SymbolHandle[]){variable("y")}));
  CHECK(has_arguments(derived, TEXTS("y")));
  OK(MXSymbolGetAttr(derived, "dtype", &text, &found));
  CHECK(found && strcmp(text, "float16") == 0);
  OK(MXSymbolRemoveAmpCast(layer("exp", "exp", HANDLES(cast), NULL), &derived) || MXSymbolSaveToJSON(derived, &text));
  CHECK(strstr(text, "amp_cast") == NULL && strstr(text, "\"exp\"") != NULL);
}

CASE(a_subgraph_is_cut_from_what_feeds_it) {
  SymbolHandle outer = layer("exp", "outer", HANDLES(variable("x")), NULL), *inputs;
  SymbolHandle inner = layer("sin", "inner", HANDLES(outer), NULL);
  int count;
  OK(MXSymbolSetAttr(inner, "__subgraph_name__", "body"));
  OK(MXSymbolCutSubgraph(inner, &inputs, &count));
  CHECK(count == 1 && has_arguments(inputs[0], TEXTS("x")) && !has_arguments(inner, TEXTS("x")));
}
