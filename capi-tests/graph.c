#include "suite.h"

/* `attrs` is keys and JSON in turn, and then NULL. */
static GraphHandle graph_of(SymbolHandle symbol, const char **attrs) {
  GraphHandle graph;
  OK(NNGraphCreate(symbol, &graph));
  for (; attrs && *attrs; attrs += 2) OK(NNGraphSetJSONAttr(graph, attrs[0], attrs[1]));
  return graph;
}

static GraphHandle after(const char *pass, GraphHandle graph) {
  OK(NNGraphApplyPasses(graph, 1, &pass, &graph));
  return graph;
}

static const char *attr(GraphHandle graph, const char *key) {
  const char *json;
  int found;
  OK(NNGraphGetJSONAttr(graph, key, &json, &found));
  return found ? json : "";
}

static SymbolHandle symbol_of(GraphHandle graph) {
  SymbolHandle symbol;
  OK(NNGraphGetSymbol(graph, &symbol));
  return symbol;
}

static const char *listing(GraphHandle graph) { return attr(after("PrintGraphIR", graph), "graphir"); }

static SymbolHandle unary(const char *op_name, const char *name, SymbolHandle input) {
  return layer(op_name, name, HANDLES(input), NULL);
}

#define SHAPES "[\"list_shape\", [[4, 3], [2, 3], [2], [4, 2], [4, 2]]]"
#define DTYPES "[\"list_int\", [0, 0, 0, 0, 0]]"

CASE(graph_attributes_keep_their_types) {
  const char **values = TEXTS("[\"int\", -1]", "[\"size_t\", 3]", "[\"str\", \"a\"]", "[\"list_int\", [1, 2]]",
                              "[\"dict_str_int\", {\"a\": 1}]");
  GraphHandle graph = graph_of(variable("x"), NULL);
  SAME_TEXT(attr(graph, "key"), "");
  for (; *values; values++) {
    OK(NNGraphSetJSONAttr(graph, "key", *values));
    SAME_TEXT(attr(graph, "key"), *values);
  }
  FAILS(NNGraphSetJSONAttr(graph, "key", "[\"float\", 1.5]"), "float");
  FAILS(NNGraphApplyPasses(graph, 1, TEXTS("Polish"), &graph), "Polish");
}

CASE(a_graph_survives_json) {
  for (const char **pass = TEXTS("LoadJSON", "LoadLegacyJSON"); *pass; pass++) {
    GraphHandle saved = after("SaveJSON", graph_of(dense_network(), TEXTS("mxnet_version", "[\"int\", 10901]")));
    GraphHandle loaded = after(*pass, saved);
    const char **names;
    uint32_t count;
    OK(NNGraphFree(saved));
    SAME_TEXT(attr(loaded, "mxnet_version"), "[\"int\", 10901]");
    OK(MXSymbolListArguments(symbol_of(loaded), &count, &names));
    CHECK(are_texts(count, names, TEXTS("data", "fc_weight", "fc_bias")));
  }
}

CASE(a_pass_infers_types) {
  GraphHandle graph = after("InferType", graph_of(dense_network(), TEXTS("dtype_inputs", "[\"list_int\", [1]]")));
  SAME_TEXT(attr(graph, "dtype"), "[\"list_int\", [1, 1, 1, 1, 1]]");
  SAME_TEXT(attr(graph, "dtype_num_unknown_nodes"), "[\"size_t\", 0]");
  SAME_TEXT(attr(graph, "dtype_inputs"), "");
  SAME_TEXT(attr(after("InferType", graph_of(dense_network(), NULL)), "dtype_num_unknown_nodes"), "[\"size_t\", 5]");
}

BETTER(a_pass_infers_shapes) {
  GraphHandle graph = graph_of(dense_network(), TEXTS("shape_inputs", "[\"list_shape\", [[4, 3]]]"));
  SymbolHandle x = variable("x");
  SAME_TEXT(attr(after("InferShape", graph), "shape"), SHAPES);
  OK(MXSymbolSetAttr(x, "size", "(0, 5)"));
  graph = after("InferShape", graph_of(unary("exp", "e", x), TEXTS("shape_attr_key", "[\"str\", \"size\"]")));
  SAME_TEXT(attr(graph, "shape"), "[\"list_shape\", [[0, 5], [0, 5]]]");
  SAME_TEXT(attr(graph, "shape_num_unknown_nodes"), "[\"size_t\", 2]");
}

CASE(a_graph_is_listed_with_its_attributes) {
  SAME_TEXT(listing(graph_of(unary("exp", "e", variable("x")), NULL)),
            "[\"str\", \"Graph(%x) {\\n  %1 = exp(%x)\\n  ret %1\\n}\"]");
  const char **attrs = TEXTS("shape", SHAPES, "join_entry_attrs", "[\"list_str\", [\"shape\"]]");
  const char *text = listing(graph_of(dense_network(), attrs));
  CHECK(strstr(text, "%3 = FullyConnected(%data, %fc_weight, %fc_bias, num_hidden='2'), shape=[4,2]\\n"));
  CHECK(strstr(text, "  %fc_bias, shape=[2]\\n") && strstr(text, "graph_attr_keys = [shape]"));
}

CASE(memory_is_planned_for_all_but_the_inputs) {
  GraphHandle graph = after("PlanMemory", graph_of(dense_network(), TEXTS("shape", SHAPES, "dtype", DTYPES)));
  CHECK(strstr(attr(graph, "storage_id"), "[-1, -1, -1, 0, "));
  SAME_TEXT(attr(graph, "storage_num_not_allocated"), "[\"size_t\", 0]");
}

/* The original computes its output in place too, so its numbers differ. */
BETTER(planned_memory_is_shared_by_views_and_elementwise_steps) {
  SymbolHandle net = unary("Flatten", "view", unary("exp", "a", variable("x")));
  net = unary("exp", "d", unary("exp", "c", unary("exp", "b", net)));
  const char **attrs = TEXTS("shape_inputs", "[\"list_shape\", [[2, 5]]]", "dtype_inputs", "[\"list_int\", [0]]");
  GraphHandle graph = graph_of(net, attrs);
  OK(NNGraphApplyPasses(graph, 3, TEXTS("InferShape", "InferType", "PlanMemory"), &graph));
  SAME_TEXT(attr(graph, "storage_id"), "[\"list_int\", [-1, 0, 0, 0, 0, 1]]");
  SAME_TEXT(attr(graph, "storage_inplace_index"), "[\"list_int\", [-1, -1, 0, 0, 0, -1]]");
  SAME_TEXT(attr(graph, "storage_allocated_bytes"), "[\"size_t\", 80]");
}

CASE(control_dependencies_are_copied_and_saved) {
  SymbolHandle late = unary("exp", "late", variable("x")), copy;
  const char *text;
  OK(NNAddControlDeps(late, unary("sin", "early", variable("y"))));
  OK(MXSymbolCopy(late, &copy));
  OK(MXSymbolSaveToJSON(copy, &text));
  CHECK(strstr(text, "\"control_deps\": [2]"));
  OK(MXSymbolCreateFromJSON(text, &copy));
  CHECK(strstr(listing(graph_of(copy, NULL)), "%2 = sin(%y)\\n  %3 = exp(%x), control_deps=[%2]"));
  OK(MXSymbolPrint(copy, &text));
  CHECK(strstr(text, "Control deps:\n\tcdep[0]=early\n"));
}

/* The original makes a writer wait for itself. */
BETTER(reads_and_writes_of_a_variable_are_ordered) {
  SymbolHandle weight = variable("w"), state = variable("s"), group;
  SymbolHandle write = layer("sgd_mom_update", "write", HANDLES(weight, weight, state), TEXTS("lr", "1"));
  OK(MXSymbolCreateGroup(HANDLES(unary("sin", "before", state), write, unary("cos", "after", state)), &group));
  const char *text = listing(after("OrderMutation", graph_of(group, NULL)));
  CHECK(strstr(text, "%1 = sin(%s)\\n") && strstr(text, "lr='1'), control_deps=[%1]\\n"));
  CHECK(strstr(text, "%4 = cos(%s), control_deps=[%3]\\n"));
  CHECK(!strstr(listing(graph_of(group, NULL)), "control_deps"));
}

CASE(values_are_copied_between_devices) {
  SymbolHandle first = unary("exp", "a", variable("x")), second = unary("sin", "b", first);
  const char *json;
  OK(MXSymbolSetAttr(first, "__group__", "one"));
  OK(MXSymbolSetAttr(second, "__group__", "two"));
  const char **attrs = TEXTS("device_group_attr_key", "[\"str\", \"__group__\"]", "device_copy_op",
                             "[\"str\", \"_CrossDeviceCopy\"]", "device_assign_map",
                             "[\"dict_str_int\", {\"one\": 3, \"two\": 1}]");
  GraphHandle graph = after("PlaceDevice", graph_of(unary("cos", "c", second), attrs));
  SAME_TEXT(attr(graph, "device"), "[\"list_int\", [3, 3, 1, 1, 1]]");
  OK(MXSymbolSaveToJSON(symbol_of(graph), &json));
  CHECK(strstr(json, "\"a_0_copy\"") && strstr(json, "_CrossDeviceCopy"));
}

BETTER(gradients_are_by_variables_and_inner_values) {
  SymbolHandle x = variable("x"), inner = unary("square", "inner", x), y = unary("square", "y", inner), xs;
  GraphHandle graph = graph_of(y, NULL);
  OK(MXSymbolCreateGroup(HANDLES(x, inner, variable("unused")), &xs));
  OK(NNGraphSetNodeEntryListAttr_(graph, "grad_ys", y));
  OK(NNGraphSetNodeEntryListAttr_(graph, "grad_xs", xs));
  OK(NNGraphSetNodeEntryListAttr_(graph, "grad_ys_out_grad", variable("dy")));
  SymbolHandle gradient = symbol_of(after("Gradient", graph));
  const char **names;
  uint32_t count;
  OK(MXSymbolListArguments(gradient, &count, &names));
  CHECK(are_texts(count, names, TEXTS("x", "dy", "unused")));

  NDArrayHandle inputs[] = {array(SHAPE(2), FLOATS(1, 2)), array(SHAPE(2), FLOATS(1, 10)), array(SHAPE(1), FLOATS(7))};
  NDArrayHandle *outputs = NULL;
  CachedOpHandle function;
  int output_count = 0;
  OK(MXCreateCachedOp(gradient, &function));
  OK(MXInvokeCachedOp(function, 3, inputs, &output_count, &outputs));
  CHECK(output_count == 3);
  HOLDS(outputs[0], 4, 320);
  HOLDS(outputs[1], 2, 80);
  HOLDS(outputs[2], 0);
}

static int try_pass(const char *pass, const char **attrs) {
  GraphHandle result = NULL; /* A call that fails reads it, to keep a live handle. */
  return NNGraphApplyPasses(graph_of(dense_network(), attrs), 1, &pass, &result);
}

BETTER(graph_mistakes_are_named) {
  SymbolHandle first = unary("exp", "first", variable("x"));
  FAILS(NNAddControlDeps(first, unary("exp", "second", first)), "after itself");
  FAILS(NNGraphFree(first), "wrong kind");
  FAILS(NNGraphSetJSONAttr(graph_of(first, NULL), "key", "[\"int\", \"one\"]"), "no int");
  FAILS(try_pass("Gradient", NULL), "grad_ys");
  FAILS(try_pass("PlanMemory", NULL), "\"data\"");
  FAILS(try_pass("LoadJSON", TEXTS("json", "[\"int\", 1]")), "must be str");
  FAILS(try_pass("InferType", TEXTS("dtype", "[\"list_int\", [0]]")), "has 1 items");
  FAILS(try_pass("InferType", TEXTS("dtype_inputs", DTYPES)), "has 3 inputs");
  FAILS(try_pass("PrintGraphIR", TEXTS("join_node_attrs", "[\"list_str\", [\"absent\"]]")), "absent");
}
