#include "suite.h"

enum { INTEGER = 0, REAL = 2, NOTHING = 4, OBJECT = 8, TEXT = 11, ARRAY = 14 };

typedef struct {
  int code;
  MXNetValue value;
} Tagged;

#define NUMBER(n) ((Tagged){INTEGER, {.v_int64 = n}})
#define STRING(s) ((Tagged){TEXT, {.v_str = s}})
#define TAGGED(code, handle) ((Tagged){code, {.v_handle = handle}})
#define NONE TAGGED(NOTHING, NULL)
#define ARGUMENTS(...) COUNT(Tagged, __VA_ARGS__), (Tagged[]){__VA_ARGS__}

static int try_packed(const char *name, int count, const Tagged *arguments, Tagged *result) {
  MXNetFunctionHandle function;
  MXNetValue values[3];
  int codes[3];
  for (int i = 0; i < count; i++) {
    values[i] = arguments[i].value;
    codes[i] = arguments[i].code;
  }
  OK(MXNetFuncGetGlobal(name, &function));
  int status = MXNetFuncCall(function, values, codes, count, &result->value, &result->code);
  OK(MXNetFuncFree(function));
  return status;
}

static Tagged packed(const char *name, int count, const Tagged *arguments) {
  Tagged result;
  OK(try_packed(name, count, arguments, &result));
  return result;
}

/* The list keeps its items after their handles are freed. */
static Tagged pair(int64_t first, int64_t second) {
  Tagged a = packed("_Integer", ARGUMENTS(NUMBER(first))), b = packed("_Integer", ARGUMENTS(NUMBER(second)));
  Tagged list = packed("_ADT", ARGUMENTS(a, b));
  CHECK(a.code == OBJECT && list.code == OBJECT);
  OK(MXNetObjectFree(a.value.v_handle));
  OK(MXNetObjectFree(b.value.v_handle));
  return list;
}

CASE(packed_functions_are_listed_and_found) {
  MXNetFunctionHandle function;
  const char **names;
  int count;
  OK(MXNetFuncListGlobalNames(&count, &names));
  CHECK(count == 5);
  for (int i = 0; i < count; i++) {
    OK(MXNetFuncGetGlobal(names[i], &function));
    CHECK(function != NULL);
    OK(MXNetFuncFree(function));
  }
  OK(MXNetFuncGetGlobal("no such function", &function));
  CHECK(function == NULL);
  CHECK(packed("_nop", ARGUMENTS(NUMBER(1), STRING("x"))).code == NOTHING);
}

CASE(packed_zeros_takes_a_length_or_a_shape) {
  int dtype;
  Tagged zeros = packed("_npi.zeros", ARGUMENTS(NUMBER(3), NONE, NONE));
  CHECK(zeros.code == ARRAY);
  HOLDS(zeros.value.v_handle, 0, 0, 0);
  zeros = packed("_npi.zeros", ARGUMENTS(pair(2, 5), STRING("int32"), STRING("cpu(0)")));
  HAS_SHAPE(zeros.value.v_handle, 2, 5);
  OK(MXNDArrayGetDType(zeros.value.v_handle, &dtype));
  CHECK(dtype == 4);
  OK(MXNDArrayFree(zeros.value.v_handle));
}

CASE(packed_tensordot_takes_a_count_or_axes) {
  Tagged a = TAGGED(ARRAY, array(SHAPE(2, 2), FLOATS(1, 2, 3, 4)));
  HOLDS(packed("_npi.tensordot", ARGUMENTS(a, a, NUMBER(1))).value.v_handle, 7, 10, 15, 22);
  HOLDS(packed("_npi.tensordot", ARGUMENTS(a, a, pair(1, 1))).value.v_handle, 5, 11, 11, 25);
  Tagged cube = TAGGED(ARRAY, array(SHAPE(2, 2, 1), FLOATS(1, 2, 3, 4)));
  Tagged crossed = packed("_ADT", ARGUMENTS(pair(0, 1), pair(1, 0)));
  HOLDS(packed("_npi.tensordot", ARGUMENTS(a, cube, crossed)).value.v_handle, 29);
}

BETTER(packed_calls_refuse_bad_handles) {
  MXNetFunctionHandle function = NULL;
  Tagged result, freed = pair(1, 2);
  OK(MXNetObjectFree(freed.value.v_handle));
  FAILS(MXNetObjectFree(freed.value.v_handle), "freed");
  FAILS(try_packed("_npi.zeros", ARGUMENTS(freed, NONE, NONE), &result), "freed");
  FAILS(try_packed("_npi.zeros", ARGUMENTS(TAGGED(OBJECT, NULL), NONE, NONE), &result), "null");
  FAILS(try_packed("_npi.tensordot", ARGUMENTS(TAGGED(ARRAY, NULL), NONE, NONE), &result), "null");
  FAILS(MXNetFuncCall(NULL, NULL, NULL, 0, &result.value, &result.code), "null");
  FAILS(MXNetFuncGetGlobal(NULL, &function), "null");
  OK(MXNetFuncGetGlobal("_nop", &function));
  FAILS(MXNetFuncCall(function, NULL, NULL, 1, &result.value, &result.code), "null");
  FAILS(MXNetFuncCall(function, NULL, NULL, 0, NULL, NULL), "null");
  FAILS(MXNetObjectFree(function), "wrong kind");
  OK(MXNetFuncFree(function));
  FAILS(MXNetFuncFree(function), "freed");
  FAILS(MXNetFuncCall(function, NULL, NULL, 0, &result.value, &result.code), "freed");
  CHECK(result.value.v_handle == NULL);
}

BETTER(packed_calls_refuse_bad_arguments) {
  Tagged result, real = {REAL, {.v_float64 = 1.5}}, nested = pair(1, 2);
  Tagged a = TAGGED(ARRAY, array(SHAPE(2), FLOATS(1, 2)));
  FAILS(try_packed("_Integer", ARGUMENTS(real), &result), "one integer");
  FAILS(try_packed("_ADT", ARGUMENTS(NONE, real), &result), "argument 1");
  FAILS(try_packed("_npi.zeros", ARGUMENTS(NUMBER(3)), &result), "a shape, a type and a device");
  FAILS(try_packed("_npi.zeros", ARGUMENTS(NUMBER(3), STRING("complex64"), NONE), &result), "complex64");
  FAILS(try_packed("_npi.zeros", ARGUMENTS(pair(2, -5), NONE, NONE), &result), "-5");
  FAILS(try_packed("_npi.zeros", ARGUMENTS(packed("_ADT", ARGUMENTS(nested)), NONE, NONE), &result), "only integers");
  FAILS(try_packed("_npi.tensordot", ARGUMENTS(a, a, packed("_ADT", 0, NULL)), &result), "a pair");
  FAILS(try_packed("_npi.tensordot", ARGUMENTS(a, a, pair(0, 3)), &result), "axis 3");
  for (int depth = 1; depth < 64; depth++) nested = packed("_ADT", ARGUMENTS(nested));
  FAILS(try_packed("_ADT", ARGUMENTS(nested), &result), "nest");
}
