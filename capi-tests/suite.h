/* The conformance suite runs on whichever libmxnet the loader finds. */
#ifndef SUITE_H
#define SUITE_H

#include <mxnet/c_api.h>
#include <mxnet/c_predict_api.h>
#include <mxnet/runtime/c_runtime_api.h>
#include <nnvm/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum Kind { FOR_BOTH, FOR_OURS, STARTED_BY_A_CASE };

void add_case(const char *name, void (*run)(void), enum Kind kind);

#define DEFINE_CASE(name, kind)                                                              \
  static void name(void);                                                                    \
  __attribute__((constructor)) static void add_##name(void) { add_case(#name, name, kind); } \
  static void name(void)

/* Holds on the original too, which vouches for the expectation. */
#define CASE(name) DEFINE_CASE(name, FOR_BOTH)
/* Where the original crashes, hangs or gives a wrong answer. Skipped with --original. */
#define BETTER(name) DEFINE_CASE(name, FOR_OURS)
/* What a case runs in another process. */
#define PROCESS(name) DEFINE_CASE(name, STARTED_BY_A_CASE)

typedef intptr_t Process;

/* Runs a case or a PROCESS in a new process, which gets this one's environment but must not count on its memory. */
Process start_process(const char *name);
/* The same in this process, which then exits. */
void run_here(const char *name);
/* Has this process end if it hangs. */
void limit_lifetime(void);
/* Waits for a process. */
bool succeeds(Process process);

__attribute__((noreturn)) void fail(const char *claim, const char *file, int line);

#define CHECK(claim) ((claim) ? (void)0 : fail(#claim, __FILE__, __LINE__))
#define OK(call) CHECK((call) == 0)
#define FAILS(call, cause) CHECK((call) == -1 && strstr(MXGetLastError(), cause) != NULL)
#define SAME_TEXT(a, b) CHECK(strcmp(a, b) == 0)

#define COUNT(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define SHAPE(...) COUNT(uint32_t, __VA_ARGS__), (const uint32_t[]){__VA_ARGS__}
#define FLOATS(...) (const float[]){__VA_ARGS__}
#define HANDLES(...) COUNT(void *, __VA_ARGS__), (void *[]){__VA_ARGS__}
#define TEXTS(...) (const char *[]){__VA_ARGS__, NULL}
#define HOLDS(array, ...) CHECK(holds(array, COUNT(float, __VA_ARGS__), FLOATS(__VA_ARGS__)))
#define HAS_SHAPE(array, ...) CHECK(has_shape(array, SHAPE(__VA_ARGS__)))

#ifdef MXNET_LEGACY_ABI
#define VERSION 1201
#else
#define VERSION 10901
#endif

enum { CPU = 1, GPU = 2, WRITE = 1, ADD = 3 };

NDArrayHandle array(uint32_t rank, const uint32_t *shape, const float *values);
bool are_close(size_t count, const float *got, const float *expected);
bool holds(NDArrayHandle array, size_t count, const float *expected);
bool has_shape(NDArrayHandle array, uint32_t rank, const uint32_t *shape);
/* `expected` ends with NULL. */
bool are_texts(uint32_t count, const char **got, const char **expected);

OpHandle op(const char *name);
/* `params` is NULL, or keys and values in turn and then NULL. A null `*output` gets a new array. */
int try_call(const char *name, int count, NDArrayHandle *inputs, const char **params, NDArrayHandle *output);
NDArrayHandle call(const char *name, int count, NDArrayHandle *inputs, const char **params);
SymbolHandle variable(const char *name);
SymbolHandle layer(const char *op_name, const char *name, int count, SymbolHandle *inputs, const char **params);

/* relu(data . W' + b) with three inputs and two outputs, as layers "fc" and "act". */
SymbolHandle dense_network(void);
bool has_gpu(void);
/* Its arguments, for which it gives 4.5 and 0. */
#define DATA array(SHAPE(1, 3), FLOATS(1, 2, 3))
#define WEIGHT array(SHAPE(2, 3), FLOATS(1, 0, 1, 0, -1, 0))
#define BIAS array(SHAPE(2), FLOATS(0.5, 1))
NDArrayHandle output_of(ExecutorHandle executor);
int free_port(void);
enum { MOST_PATH_BYTES = 300 };
/* The name of a new empty file, which is removed at exit. */
const char *temporary_file(void);
void remove_temporary_file(void);
char *read_file(const char *path, size_t *size);

#endif
