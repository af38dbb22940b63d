// cuBLAS's batched product and cuDNN's convolutions, as plain loops.
#include <cstring>
#include <vector>

#include "emulator.h"

enum Type { F32, F64, F16, BF16 };
enum { BAD_PARAMETER = 2000 };

static double get(const void *data, Type type, long at) {
  if (type == BF16) return __builtin_bit_cast(float, unsigned(((unsigned short *)data)[at]) << 16);
  return type == F32 ? ((float *)data)[at] : type == F64 ? ((double *)data)[at] : double(((_Float16 *)data)[at]);
}

static void put(void *data, Type type, long at, double value) {
  if (type == F32) ((float *)data)[at] = value;
  if (type == F64) ((double *)data)[at] = value;
  if (type == F16) ((_Float16 *)data)[at] = value;
  if (type == BF16) ((unsigned short *)data)[at] = (__builtin_bit_cast(unsigned, float(value)) + 0x8000) >> 16;
}

static double factor(const void *value, Type type) { return get(value, type == F64 ? F64 : F32, 0); }

struct Handle { void *stream; };
API cublasCreate_v2(Handle **out) { return *out = new Handle{}, 0; }
API cublasSetStream_v2(Handle *handle, void *stream) { return handle->stream = stream, 0; }
API cublasSetWorkspace_v2(Handle *, void *start, size_t) { return size_t(start) % 256 ? 7 : 0; }

API cublasGemmStridedBatchedEx(Handle *handle, int turn_a, int turn_b, int m, int n, int k, void *alpha,
    void *a, int kind,
                               int lda, long long step_a, void *b, int kind_b, int ldb, long long step_b,
                               void *beta, void *c,
                               int kind_c, int ldc, long long step_c, int count, int compute, int) {
  const Type type = kind == 14 ? BF16 : Type(kind);
  if (lda < (turn_a ? k : m) || ldb < (turn_b ? n : k) || ldc < m) return 7;
  if (kind != kind_b || kind != kind_c || (type == F64 ? compute != 70 : compute != 68 && (compute != 77 ||
      type != F32))) return 15;
  return enqueue(handle->stream, [=, scale = factor(alpha, type), keep = factor(beta, type)] {
    for (long at = 0; at < long(count) * n * m; at++) {
      const long matrix = at / n / m, column = at / m % n, row = at % m, target = matrix * step_c + column * ldc + row;
      double sum = 0;
      for (long i = 0; i < k; i++) {
        sum += get(a, type, matrix * step_a + (turn_a ? row * lda + i : i * lda + row)) *
               get(b, type, matrix * step_b + (turn_b ? i * ldb + column : column * ldb + i));
      }
      put(c, type, target, scale * sum + (keep ? keep * get(c, type, target) : 0));
    }
  });
}

using List = std::vector<int>;
struct Tensor {
  Type type;
  List dims, strides;

  long size() const { return long(dims[0]) * strides[0]; }
};
struct Convolution {
  List pads, strides, dilations;
  int groups = 1;
};

API cudnnCreate(Handle **out) { return cublasCreate_v2(out); }
API cudnnSetStream(Handle *handle, void *stream) { return cublasSetStream_v2(handle, stream); }
API cudnnCreateTensorDescriptor(Tensor **out) { return *out = new Tensor, 0; }
API cudnnCreateFilterDescriptor(Tensor **out) { return *out = new Tensor, 0; }
API cudnnCreateConvolutionDescriptor(Convolution **out) { return *out = new Convolution, 0; }
API cudnnDestroyTensorDescriptor(Tensor *tensor) { return delete tensor, 0; }
API cudnnDestroyFilterDescriptor(Tensor *tensor) { return delete tensor, 0; }
API cudnnDestroyConvolutionDescriptor(Convolution *convolution) { return delete convolution, 0; }
API cudnnSetConvolutionGroupCount(Convolution *convolution, int groups) { return convolution->groups = groups, 0; }
API cudnnSetConvolutionMathType(Convolution *, int math) { return math > 3 ? BAD_PARAMETER : 0; }

API cudnnSetTensorNdDescriptor(Tensor *tensor, int kind, int rank, int *dims, int *strides) {
  *tensor = {kind == 9 ? BF16 : Type(kind), {dims, dims + rank}, {strides, strides + rank}};
  return rank < 4 ? BAD_PARAMETER : 0;
}

API cudnnSetFilterNdDescriptor(Tensor *tensor, int kind, int format, int rank, int *dims) {
  REQUIRE(format == 1);
  List strides(rank, 1);
  int stride = dims[1];
  for (int axis = rank - 1; axis > 1; stride *= dims[axis--]) strides[axis] = stride;
  strides[0] = stride;
  return cudnnSetTensorNdDescriptor(tensor, kind, rank, dims, strides.data());
}

API cudnnSetConvolutionNdDescriptor(Convolution *how, int rank, int *pads, int *strides, int *dilations,
    int mode, int) {
  REQUIRE(mode == 1);
  return *how = {{pads, pads + rank}, {strides, strides + rank}, {dilations, dilations + rank}}, 0;
}

// The arrays are the input, the weights and the output. The one that is `wanted` is computed from the others.
static int convolve(Handle *handle, void *alpha, void *beta, std::vector<Tensor> all, std::vector<void *> data,
                    Convolution how, int wanted) {
  const Tensor x = all[0], w = all[1], y = all[2];
  REQUIRE(factor(alpha, x.type) == 1 && factor(beta, x.type) == 0 && x.type == w.type && x.type == y.type);
  if (x.dims[0] != y.dims[0] || x.dims[1] != w.dims[1] * how.groups || y.dims[1] != w.dims[0]) return BAD_PARAMETER;
  for (size_t axis = 0; axis < how.pads.size(); axis++) {
    const int room = x.dims[axis + 2] + 2 * how.pads[axis] - (w.dims[axis + 2] - 1) * how.dilations[axis] - 1;
    if (y.dims[axis + 2] != room / how.strides[axis] + 1) return BAD_PARAMETER;
  }
  return enqueue(handle->stream, [=] {
    const auto index = [](const Tensor &tensor, long at, int axis) {
      return at / tensor.strides[axis] % tensor.dims[axis];
    };
    std::vector<double> sums(all[wanted].size());
    for (long output = 0; output < y.size(); output++) {
      const long filter = index(y, output, 1), group = filter / (y.dims[1] / how.groups);
      for (long weight = filter * w.strides[0]; weight < (filter + 1) * w.strides[0]; weight++) {
        long input = index(y, output, 0) * x.strides[0] + (group * w.dims[1] + index(w, weight, 1)) * x.strides[1];
        bool is_inside = true;
        for (size_t axis = 2; axis < x.dims.size(); axis++) {
          const long place = index(y, output, axis) * how.strides[axis - 2] - how.pads[axis - 2] +
                             index(w, weight, axis) * how.dilations[axis - 2];
          is_inside &= place >= 0 && place < x.dims[axis];
          input += place * x.strides[axis];
        }
        const long at[] = {input, weight, output};
        const int a = (wanted + 1) % 3, b = (wanted + 2) % 3;
        if (is_inside) sums[at[wanted]] += get(data[a], x.type, at[a]) * get(data[b], x.type, at[b]);
      }
    }
    for (size_t at = 0; at < sums.size(); at++) put(data[wanted], x.type, at, sums[at]);
  });
}

struct Ranked {
  int algorithm, status;
  float time;
  size_t memory;
  int determinism, math, reserved[3];
};

// The first algorithm is one that does not apply.
#define HEURISTICS(way)                                                                                             \
  API cudnnGetConvolution##way##Algorithm_v7(Handle *, void *, void *, void *, void *, int, int *count, Ranked *out) { \
    return out[0] = out[1] = {}, out[0].status = 3000, out[1].algorithm = 1, *count = 2, 0;                         \
  }                                                                                                                 \
  API cudnnGetConvolution##way##WorkspaceSize(Handle *, void *, void *, void *, void *, int, size_t *out) {         \
    return *out = 100, 0;                                                                                           \
  }
HEURISTICS(Forward)
HEURISTICS(BackwardData)
HEURISTICS(BackwardFilter)

API cudnnConvolutionForward(Handle *handle, void *alpha, Tensor *x, void *input, Tensor *w, void *weights,
    Convolution *how,
                            int algorithm, void *room, size_t bytes, void *beta, Tensor *y, void *output) {
  REQUIRE(algorithm == 1 && room && bytes == 100);
  return convolve(handle, alpha, beta, {*x, *w, *y}, {input, weights, output}, *how, 2);
}

API cudnnConvolutionBackwardData(Handle *handle, void *alpha, Tensor *w, void *weights, Tensor *y, void *output,
                                 Convolution *how, int, void *, size_t, void *beta, Tensor *x, void *input) {
  return convolve(handle, alpha, beta, {*x, *w, *y}, {input, weights, output}, *how, 0);
}

API cudnnConvolutionBackwardFilter(Handle *handle, void *alpha, Tensor *x, void *input, Tensor *y, void *output,
                                   Convolution *how, int, void *, size_t, void *beta, Tensor *w, void *weights) {
  return convolve(handle, alpha, beta, {*x, *w, *y}, {input, weights, output}, *how, 1);
}
