// cuBLAS's batched product, as plain loops.
#include "emulator.h"

enum { CUBLAS_INVALID_VALUE = 7, CUBLAS_NOT_SUPPORTED = 15, NO_REDUCED_PRECISION = 16 };
enum { COMPUTE_F32 = 68, COMPUTE_F64 = 70, COMPUTE_TF32 = 77 };

double get(const void *data, Type type, long at) {
  if (type == BF16) return __builtin_bit_cast(float, unsigned(((unsigned short *)data)[at]) << 16);
  return type == F32 ? ((float *)data)[at] : type == F64 ? ((double *)data)[at] : double(((_Float16 *)data)[at]);
}

void put(void *data, Type type, long at, double value) {
  if (type == F32) ((float *)data)[at] = value;
  if (type == F64) ((double *)data)[at] = value;
  if (type == F16) ((_Float16 *)data)[at] = value;
  if (type == BF16) ((unsigned short *)data)[at] = (__builtin_bit_cast(unsigned, float(value)) + 0x8000) >> 16;
}

double factor(const void *value, Type type) { return get(value, type == F64 ? F64 : F32, 0); }

// The 10 highest bits of the mantissa.
static double as_tf32(float value) { return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, value) & ~0x1fffu); }

struct Blas {
  Stream *stream;
  bool has_workspace;
  int math;
};

API cublasGetProperty(int, int *out) { return *out = setting("CUBLAS_VERSION", 12), 0; }
API cublasCreate_v2(Blas **out) { return *out = new Blas{}, 0; }
API cublasSetStream_v2(Blas *blas, Stream *stream) { return *blas = {stream, false, blas->math}, 0; }
API cublasSetMathMode(Blas *blas, int math) { return blas->math = math, 0; }
API cublasSetWorkspace_v2(Blas *blas, void *start, size_t) {
  blas->has_workspace = true;
  return size_t(start) % 256 ? CUBLAS_INVALID_VALUE : 0;
}

API cublasGemmStridedBatchedEx(Blas *blas, int turn_a, int turn_b, int m, int n, int k, void *alpha,
                               void *a, int kind, int lda, long long step_a,
                               void *b, int kind_b, int ldb, long long step_b, void *beta,
                               void *c, int kind_c, int ldc, long long step_c, int count, int compute, int) {
  ENTER;
  REQUIRE(blas->has_workspace);
  const Type type = kind == 14 ? BF16 : Type(kind);
  const bool can_compute = compute == COMPUTE_TF32 ? type == F32 : compute == (type == F64 ? COMPUTE_F64 : COMPUTE_F32);
  if (lda < (turn_a ? k : m) || ldb < (turn_b ? n : k) || ldc < m) return CUBLAS_INVALID_VALUE;
  const Type output = type == F16 && kind_c == F32 ? F32 : type;
  if (kind != kind_b || (kind != kind_c && output == type) || !can_compute) return CUBLAS_NOT_SUPPORTED;
  // cuBLAS may split a sum, and keep the parts in the output's type.
  const bool rounds_halfway = output == F16 && !(blas->math & NO_REDUCED_PRECISION);
  const auto load = [=](void *data, long at) {
    return compute == COMPUTE_TF32 ? as_tf32(get(data, type, at)) : get(data, type, at);
  };
  ::count(compute == COMPUTE_TF32 ? "TF32 products" : type == F16 ? "f16 products" : "other products");
  return enqueue(blas->stream, "launches", {a, b, c}, [=, scale = factor(alpha, type), keep = factor(beta, type)] {
    for (long at = 0; at < long(count) * n * m; at++) {
      const long matrix = at / n / m, column = at / m % n, row = at % m, target = matrix * step_c + column * ldc + row;
      double sum = 0;
      for (long i = 0; i < k; i++) {
        if (rounds_halfway && i == k / 2) sum = _Float16(sum);
        sum += load(a, matrix * step_a + (turn_a ? row * lda + i : i * lda + row)) *
               load(b, matrix * step_b + (turn_b ? i * ldb + column : column * ldb + i));
      }
      put(c, output, target, scale * sum + (keep ? keep * get(c, output, target) : 0));
    }
  });
}
