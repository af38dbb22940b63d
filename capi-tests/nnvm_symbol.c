#include "suite.h"

static bool has_inputs(SymbolHandle symbol, const char **expected) {
  const char **names;
  nn_uint count;
  return NNSymbolListInputNames(symbol, 0, &count, &names) == 0 && are_texts(count, names, expected);
}

static nn_uint output_count(SymbolHandle symbol) {
  nn_uint count;
  OK(NNSymbolGetNumOutputs(symbol, &count));
  return count;
}

CASE(nnvm_keeps_an_error) {
  NNAPISetLastError("a message");
  SAME_TEXT(NNGetLastError(), "a message");
}

CASE(nnvm_lists_and_describes_operators) {
  const char *name, *description, **names, **types, **descriptions;
  OpHandle *unique;
  nn_uint count, unique_count;
  OK(NNListAllOpNames(&count, &names) || NNListUniqueOps(&unique_count, &unique));
  CHECK(unique_count > 300 && count > unique_count);
  OK(NNGetOpInfo(op("concat"), &name, &description, &count, &names, &types, &descriptions, NULL));
  CHECK(strcmp(name, "Concat") == 0 && are_texts(count, names, TEXTS("data", "num_args", "dim")));
}

CASE(nnvm_builds_and_takes_apart_symbols) {
  SymbolHandle x, net, group, part, *inputs;
  const char *text;
  nn_uint count;
  OK(NNSymbolCreateVariable("x", &x));
  OK(NNSymbolCreateAtomicSymbol(op("FullyConnected"), 1, TEXTS("num_hidden"), TEXTS("2"), &net));
  OK(NNSymbolCompose(net, "fc", 1, TEXTS("data"), &x));
  CHECK(has_inputs(net, TEXTS("x", "fc_weight", "fc_bias")));
  OK(NNSymbolListInputVariables(net, 0, &count, &inputs));
  CHECK(count == 3 && has_inputs(inputs[2], TEXTS("fc_bias")));
  OK(NNSymbolCreateGroup(HANDLES(net, x), &group) || NNSymbolGetOutput(group, 1, &part));
  CHECK(output_count(group) == 2 && has_inputs(part, TEXTS("x")));
  OK(NNSymbolGetInternals(net, &group) || NNSymbolGetChildren(net, &part));
  CHECK(output_count(group) == 4 && output_count(part) == 3);
  OK(NNSymbolPrint(net, &text));
  CHECK(strstr(text, "Op:FullyConnected, Name=fc") != NULL);
}

CASE(an_nnvm_copy_has_attributes_of_its_own) {
  SymbolHandle x = variable("x"), copy;
  const char *value, **pairs;
  nn_uint count;
  int found;
  OK(NNSymbolCopy(x, &copy) || NNSymbolSetAttrs(copy, 1, TEXTS("__note__"), TEXTS("mine")));
  OK(NNSymbolGetAttr(x, "__note__", &value, &found) || NNSymbolFree(x));
  CHECK(!found);
  OK(NNSymbolListAttrs(copy, 1, &count, &pairs));
  CHECK(are_texts(2 * count, pairs, TEXTS("__note__", "mine")));
}
