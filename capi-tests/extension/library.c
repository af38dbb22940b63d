/* A library for MXLoadLib, written against the C functions that lib_api.h would generate. It runs on the original too.
 * Callbacks are opaque to the caller, so here they are the addresses of table rows. All tensors are of floats. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#ifndef VERSION
#define VERSION 11
#endif

typedef const char *Text;
typedef struct {
  Text name;
  int inputs, has_state, has_gradient;
} Operator;

/* times(x, factor=); tally(x, total) adds x to total; draw(x) gives a number from each random stream; counted(x) is
 * x times the number of its calls; group stands for a subgraph of one input, and is that times its attribute gain. */
enum { TIMES, TALLY, DRAW, COUNTED, GROUP, OPERATORS };
static Operator operators[] = {
    {"times", 1, 0, 1}, {"tally", 2, 0, 0}, {"draw", 1, 0, 0}, {"counted", 1, 1, 0}, {"group", 1, 1, 0}};
static char backward_function;

/* The original reads two flags from where a C++ object would have them. */
typedef struct {
  void *methods;
  char flags[8];
  float factor, growth;
} State;

static Text messages[256];
static int message_count, live_states;

static int fail(Text message) {
  if (message_count < 256) messages[message_count++] = message;
  return 0;
}

#define ATTRS Text *keys, Text *values, int count

static double number(ATTRS, Text key, double otherwise) {
  for (int i = 0; i < count; i++)
    if (!strcmp(keys[i], key)) return atof(values[i]);
  return otherwise;
}

static void *copy_of(const void *source, size_t size) { return memcpy(malloc(size + 1), source, size); }
static char *text_copy(Text text) { return copy_of(text, strlen(text) + 1); }

int _opVersion(void) { return VERSION; }
int initialize(int version) { return version >= 10900 || fail("too old"); }
int _msgSize(void) { return message_count; }
void _msgGet(int index, Text *message) { *message = messages[index]; }
void _opCallFree(void *memory) { free(memory); }
int count_live_states(void) { return live_states; }

/* Operators */

#define BY_DEVICE(name) Text **name##_devices, void ***name##_functions, int *name##_count

int _opRegSize(void) { return OPERATORS; }

void _opRegGet(int index, Text *name, int *takes_subgraph, BY_DEVICE(forward), BY_DEVICE(backward), BY_DEVICE(state),
               void **parse, void **type, void **storage, void **shape, void **mutate) {
  static Text cpu = "cpu";
  static void *own, *backward = &backward_function;
  own = *parse = *type = *shape = &operators[index];
  *name = operators[index].name, *takes_subgraph = index == GROUP;
  *forward_devices = *backward_devices = *state_devices = &cpu;
  *forward_functions = *state_functions = &own, *backward_functions = &backward;
  *state_count = operators[index].has_state, *forward_count = !*state_count;
  *backward_count = operators[index].has_gradient;
  *storage = index == DRAW || index == TIMES ? own : NULL, *mutate = index == TALLY ? own : NULL;
}

int _opCallParseAttrs(Operator *op, ATTRS, int *inputs, int *outputs) {
  *inputs = op->inputs, *outputs = (int)number(keys, values, count, "outputs", 1);
  return op != &operators[TIMES] || number(keys, values, count, "factor", 0) != 0 || fail("it needs a factor");
}

int _opCallMutateInputs(Operator *op, ATTRS, int **inputs, int *input_count) {
  *inputs = copy_of(&(int){(int)number(keys, values, count, "target", 1)}, sizeof(int));
  return *input_count = 1;
}

static void repeat_shape(const unsigned *dims, int rank, int times, unsigned ***shapes, int **ranks) {
  *shapes = malloc(times * sizeof **shapes), *ranks = malloc(times * sizeof **ranks);
  for (int i = 0; i < times; i++) (*shapes)[i] = copy_of(dims, rank * sizeof *dims), (*ranks)[i] = rank;
}

int _opCallInferShape(Operator *op, ATTRS, unsigned **shapes, int *ranks, int inputs, unsigned ***new_shapes,
                      int **new_ranks, unsigned ***output_shapes, int **output_ranks, int outputs) {
  repeat_shape(shapes[0], ranks[0], inputs, new_shapes, new_ranks);
  repeat_shape(shapes[0], ranks[0], outputs, output_shapes, output_ranks);
  return 1;
}

int _opCallInferType(Operator *op, ATTRS, int *types, int inputs, int *output_types, int outputs) {
  types[inputs - 1] = output_types[0] = types[0];
  return types[0] == 0 || fail("it takes only floats");
}

int _opCallInferSType(Operator *op, ATTRS, int *types, int inputs, int *output_types, int outputs) {
  output_types[0] = (int)number(keys, values, count, "storage", types[0]);
  return 1;
}

#define TENSORS(name) \
  int64_t **name##_shapes, int *name##_ranks, float **name, int *name##_types, size_t *name##_versions, \
      Text *name##_devices, int *name##_ids, int name##_count
#define RESOURCES \
  void *(*allocate)(void *, int), void *allocator, void *gpu_allocate, void *gpu_allocator, void *stream, \
      void (*sparse_allocate)(void *, int, int, int, float **, int64_t **, int64_t **), void *sparse_allocator, \
      int *in_storage, int *out_storage, int64_t **in_indices, void *out_indices, int64_t **in_starts, \
      void *out_starts, int64_t *in_index_counts, void *out_index_counts, int64_t *in_start_counts, \
      void *out_start_counts, uint64_t (*streams)[625], void *gpu_streams

static int size_of(const int64_t *dims, int rank) { return rank ? (int)*dims * size_of(dims + 1, rank - 1) : 1; }

int _opCallFCompute(void *function, ATTRS, TENSORS(in), TENSORS(out), RESOURCES) {
  int size = size_of(out_shapes[0], out_ranks[0]);
  if (out_storage[0]) {
    int64_t *indices, *starts;
    int count = (int)in_index_counts[0];
    if (in_storage[0] != out_storage[0]) return fail("it keeps the storage type");
    sparse_allocate(sparse_allocator, 0, count, (int)in_start_counts[0], &out[0], &indices, &starts);
    memcpy(indices, in_indices[0], count * sizeof *indices);
    if (in_starts[0]) memcpy(starts, in_starts[0], in_start_counts[0] * sizeof *starts);
    size = in_starts[0] ? count : count * size_of(out_shapes[0] + 1, out_ranks[0] - 1);
  }
  float *work = allocate(allocator, size * sizeof(float));
  for (int i = 0; i < size; i++) {
    if (in[0][i] != in[0][i]) return fail("it met a NaN");
    if (function == &operators[TALLY]) work[i] = in[1][i] += in[0][i];
    else if (function == &operators[DRAW]) work[i] = (float)(streams[i][623] % 1000 + streams[i][624]);
    else work[i] = in[0][i] * (float)number(keys, values, count, "factor", 0);
  }
  memcpy(out[0], work, size * sizeof(float));
  return 1;
}

int _opCallCreateOpState(Operator *op, ATTRS, Text device, int id, unsigned **shapes, int *ranks, int inputs,
                         int *types, State **state) {
  State initial = {NULL, {1, 1}, (float)number(keys, values, count, "gain", 0), op == &operators[COUNTED]};
  if (op == &operators[GROUP] && number(keys, values, count, "subgraph_sym_json", 1) != 0) return fail("no subgraph");
  *state = copy_of(&initial, sizeof initial);
  return ++live_states;
}

void _opCallDestroyOpState(State *state) { free(state), live_states--; }

int _opCallFStatefulCompute(int is_forward, State *state, TENSORS(in), TENSORS(out), RESOURCES) {
  if (is_forward) state->factor += state->growth;
  for (int i = 0; i < size_of(out_shapes[0], out_ranks[0]); i++) out[0][i] = in[0][i] * state->factor;
  return 1;
}

/* Two partitioners, which group the nodes of the operator `negative` */

enum { MOST_NODES = 64 };
static int is_negative[MOST_NODES];

static void find_negatives(Text json) {
  for (int node = 0; node < MOST_NODES && (json = strstr(json, "\"op\": \"")); node++)
    is_negative[node] = !strncmp(json += 7, "negative", 8);
}

int _partRegSize(void) { return 2; }

int _partRegGetCount(int index, Text *name) {
  *name = index ? "by_selector" : "by_labels";
  return 1;
}

void _partRegGet(int index, int strategy, Text *name, void **label, void **select, void **review, Text *op) {
  *name = "only", *op = "group", *review = *(index ? select : label) = is_negative;
}

int _partCallSupportedOps(void *function, Text json, int nodes, int *labels, ATTRS) {
  find_negatives(json);
  for (int node = 0; node < nodes; node++)
    if (is_negative[node]) labels[node] = number(keys, values, count, "apart", 0) ? node : -1;
  return 1;
}

int _partCallCreateSelector(void *function, Text json, int **selector, ATTRS) {
  find_negatives(json);
  *selector = is_negative;
  return 1;
}

void _partCallSelect(int *selector, int node, int *is_taken) { *is_taken = selector[node]; }
void _partCallSelectInput(int *selector, int member, int node, int *is_taken) { *is_taken = 0; }
void _partCallSelectOutput(int *selector, int member, int node, int *is_taken) { *is_taken = selector[node]; }
void _partCallReset(int *selector) {}

/* Keeps at most two. */
void _partCallFilter(int *selector, int *nodes, int count, int **kept, int *kept_count) {
  *kept_count = count < 2 ? count : 2;
  *kept = copy_of(nodes, *kept_count * sizeof(int));
}

#define ARRAYS(name) \
  Text *name##_names, int name##_count, float **name, int64_t **name##_shapes, int *name##_ranks, int *name##_types, \
      size_t *name##_versions, Text *name##_devices, int *name##_ids

int _partCallReviewSubgraph(void *function, Text json, int index, int *is_accepted, ATTRS, char ***new_keys,
                            char ***new_values, int *new_count, ARRAYS(arguments), ARRAYS(auxiliary)) {
  int is_odd = 0;
  while ((json = strstr(json + 1, "\"op\": \"negative\""))) is_odd = !is_odd;
  *is_accepted = !number(keys, values, count, "reject", 0);
  *new_keys = copy_of(&(char *){text_copy("gain")}, sizeof(char *));
  *new_values = copy_of(&(char *){text_copy(is_odd ? "-1" : "1")}, sizeof(char *));
  return *new_count = 1;
}

/* A pass, which makes any symbol x + doubled, where doubled is a new array of twice the first argument */

typedef void MakeArray(void *, const int64_t *, int, Text, int, int, Text, int, float **);

int _passRegSize(void) { return 1; }
void _passRegGet(int index, void **function, Text *name) { *function = operators, *name = "add_doubled"; }

int _passCallGraphPass(void *function, Text json, char **result, ATTRS, Text name, ARRAYS(arguments), ARRAYS(auxiliary),
                       MakeArray *make, void *maker) {
  float *doubled;
  if (!arguments_count) return fail("it needs an argument");
  int type = (int)number(keys, values, count, "type", 0), size = size_of(arguments_shapes[0], arguments_ranks[0]);
  make(maker, arguments_shapes[0], arguments_ranks[0], "cpu", 0, type, "doubled", 1, &doubled);
  for (int i = 0; doubled && i < size; i++) doubled[i] = 2 * arguments[0][i];
  if (number(keys, values, count, "mark", 0)) arguments[0][0] = 7;
  *result = text_copy("{\"nodes\": [{\"op\": \"null\", \"name\": \"x\", \"inputs\": []},"
                      "{\"op\": \"null\", \"name\": \"doubled\", \"inputs\": []},"
                      "{\"op\": \"elemwise_add\", \"name\": \"sum\", \"inputs\": [[0, 0, 0], [1, 0, 0]]}],"
                      "\"arg_nodes\": [0, 1], \"heads\": [[2, 0, 0]]}");
  return 1;
}
