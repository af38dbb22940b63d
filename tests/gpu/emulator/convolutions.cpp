// cuDNN's convolutions, as plain loops.
#include <dlfcn.h>

#include "emulator.h"

enum { BAD_PARAMETER = 2000, MISALIGNED = 2003, NOT_SUPPORTED = 3000 };
enum { DEFAULT_MATH = 0, TENSOR_OP_MATH = 1, FMA_MATH = 3, RELU = 1, IDENTITY = 5 };
enum Array { INPUT, WEIGHTS, OUTPUT };

using List = std::vector<int>;
struct Tensor {
  Type type;
  List dims, strides;
  bool is_channels_last;

  long size() const { return long(dims[0]) * strides[0]; }
  long index(long at, int axis) const { return at / strides[axis] % dims[axis]; }
};
struct Convolution {
  List pads, strides, dilations;
  int groups = 1, math = DEFAULT_MATH;
};
struct Activation { int mode, propagates_nan; };
struct Dnn { Stream *stream; };

// Where EMULATOR_REAL_CUDNN names NVIDIA's library, that judges each description too. It needs no GPU for this.
template <class... A> static int ask_the_real_one(const std::string &kind, const char *function, A... arguments) {
  const char *path = getenv("EMULATOR_REAL_CUDNN");
  if (!path) return 0;
  static void *library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
  REQUIRE(library);
  void *descriptor;
  const auto create = (int (*)(void **))dlsym(library, ("cudnnCreate" + kind + "Descriptor").c_str());
  REQUIRE(create(&descriptor) == 0);
  count("real descriptors");
  return ((int (*)(void *, A...))dlsym(library, function))(descriptor, arguments...);
}

API cudnnGetProperty(int is_minor, int *out) {
  return *out = is_minor ? setting("CUDNN_MINOR_VERSION", 11) : setting("CUDNN_VERSION", 9), 0;
}
extern "C" size_t cudnnGetCudartVersion() { return setting("CUDNN_CUDA_VERSION", 12090); }
API cudnnCreate(Dnn **out) { return *out = new Dnn{}, 0; }
API cudnnSetStream(Dnn *dnn, Stream *stream) { return dnn->stream = stream, 0; }
API cudnnCreateTensorDescriptor(Tensor **out) { return *out = new Tensor, 0; }
API cudnnCreateFilterDescriptor(Tensor **out) { return *out = new Tensor, 0; }
API cudnnCreateConvolutionDescriptor(Convolution **out) { return *out = new Convolution, 0; }
API cudnnCreateActivationDescriptor(Activation **out) { return *out = new Activation, 0; }
API cudnnDestroyTensorDescriptor(Tensor *tensor) { return delete tensor, 0; }
API cudnnDestroyFilterDescriptor(Tensor *tensor) { return delete tensor, 0; }
API cudnnDestroyConvolutionDescriptor(Convolution *how) { return delete how, 0; }
API cudnnDestroyActivationDescriptor(Activation *activation) { return delete activation, 0; }

API cudnnSetConvolutionGroupCount(Convolution *how, int groups) {
  how->groups = groups;
  return ask_the_real_one("Convolution", __func__, groups);
}

API cudnnSetConvolutionMathType(Convolution *how, int math) {
  how->math = math;
  return ask_the_real_one("Convolution", __func__, math);
}

API cudnnSetActivationDescriptor(Activation *activation, int mode, int propagates_nan, double ceiling) {
  *activation = {mode, propagates_nan};
  return ask_the_real_one("Activation", __func__, mode, propagates_nan, ceiling);
}

static Type type_of(int kind) { return kind == 9 ? BF16 : Type(kind); }

API cudnnSetTensorNdDescriptor(Tensor *tensor, int kind, int rank, int *dims, int *strides) {
  *tensor = {type_of(kind), {dims, dims + rank}, {strides, strides + rank}, strides[1] == 1};
  return rank < 4 ? BAD_PARAMETER : ask_the_real_one("Tensor", __func__, kind, rank, dims, strides);
}

API cudnnSetFilterNdDescriptor(Tensor *tensor, int kind, int is_channels_last, int rank, int *dims) {
  List strides(rank, 1);
  int stride = is_channels_last ? dims[1] : 1;
  for (int axis = rank - 1; axis > !!is_channels_last; stride *= dims[axis--]) strides[axis] = stride;
  strides[0] = stride;
  *tensor = {type_of(kind), {dims, dims + rank}, strides, bool(is_channels_last)};
  return ask_the_real_one("Filter", __func__, kind, is_channels_last, rank, dims);
}

API cudnnSetConvolutionNdDescriptor(Convolution *how, int rank, int *pads, int *strides, int *dilations, int mode,
                                    int kind) {
  REQUIRE(mode == 1);
  *how = {{pads, pads + rank}, {strides, strides + rank}, {dilations, dilations + rank}};
  return ask_the_real_one("Convolution", __func__, rank, pads, strides, dilations, mode, kind);
}

struct Ranked {
  int algorithm, status;
  float time;
  size_t memory;
  int is_deterministic, math, reserved[3];
};

// The best one does not apply, the second is of a later cuDNN, and the third is for gradients and adds atomically.
// Their math is never the one that a caller would guess.
static int rank_algorithms(const Tensor &weights, Array wanted, int room, int *count, Ranked *out) {
  REQUIRE(room >= 4);
  const int status = weights.type == F64 && weights.is_channels_last ? NOT_SUPPORTED : 0;
  const int math = weights.type == F32 ? TENSOR_OP_MATH : DEFAULT_MATH;
  out[0] = {2, NOT_SUPPORTED, 0, 0, true, math, {}};
  out[1] = {99, status, 0, 0, true, math, {}};
  out[2] = {0, wanted == OUTPUT ? NOT_SUPPORTED : status, 0, 0, false, math, {}};
  out[3] = {1, status, 0, 0, true, math, {}};
  return *count = 4, 0;
}

static size_t workspace_of(const Convolution &how) { return 100 + how.math; }

API cudnnGetConvolutionForwardAlgorithm_v7(Dnn *, void *, Tensor *w, void *, void *, int room, int *count,
                                           Ranked *out) {
  ENTER;
  return rank_algorithms(*w, OUTPUT, room, count, out);
}
API cudnnGetConvolutionBackwardDataAlgorithm_v7(Dnn *, Tensor *w, void *, void *, void *, int room, int *count,
                                                Ranked *out) {
  return rank_algorithms(*w, INPUT, room, count, out);
}
API cudnnGetConvolutionBackwardFilterAlgorithm_v7(Dnn *, void *, void *, void *, Tensor *w, int room, int *count,
                                                  Ranked *out) {
  return rank_algorithms(*w, WEIGHTS, room, count, out);
}

// Timing waits for the GPU, and finds the last of the heuristics' algorithms to be the fastest.
#define FIND(way)                                                                                               \
  API cudnnFindConvolution##way##Algorithm(Dnn *dnn, Tensor *a, Tensor *b, void *how, Tensor *c, int room,      \
                                           int *found, Ranked *out) {                                           \
    ENTER;                                                                                                      \
    REQUIRE(!dnn->stream->capture);                                                                             \
    finish(current());                                                                                          \
    count("timings");                                                                                           \
    if (int status = cudnnGetConvolution##way##Algorithm_v7(dnn, a, b, how, c, room, found, out)) return status; \
    return std::swap(out[0], out[*found - 1]), 0;                                                               \
  }
FIND(Forward)
FIND(BackwardData)
FIND(BackwardFilter)

#define WORKSPACE(way)                                                                                            \
  API cudnnGetConvolution##way##WorkspaceSize(Dnn *, void *, void *, Convolution *how, void *, int, size_t *out) { \
    return *out = workspace_of(*how), 0;                                                                          \
  }
WORKSPACE(Forward)
WORKSPACE(BackwardData)
WORKSPACE(BackwardFilter)

struct Call {
  Tensor tensors[3];
  void *data[3];
  Convolution how;
  Array wanted;
  int algorithm;
  size_t workspace;
  // From an element's place and its sum to what is stored.
  std::function<double(long, double)> finish = [](long, double sum) { return sum; };
};

static void compute(const Call &call) {
  const auto &[x, w, y] = call.tensors;
  const Convolution &how = call.how;
  const int a = (call.wanted + 1) % 3, b = (call.wanted + 2) % 3, rank = x.dims.size();
  // For each element of a filter, its channel and its distance along each axis.
  std::vector<long> taps;
  for (long weight = 0; weight < w.strides[0]; weight++) {
    for (int axis = 1; axis < rank; axis++) {
      taps.push_back(w.index(weight, axis) * (axis > 1 ? how.dilations[axis - 2] : 1));
    }
  }
  std::vector<double> sums(call.tensors[call.wanted].size());
  for (long output = 0; output < y.size(); output++) {
    const long filter = y.index(output, 1), image = y.index(output, 0);
    long corner[5] = {0, filter / (y.dims[1] / how.groups) * w.dims[1]};
    for (int axis = 2; axis < rank; axis++) {
      corner[axis] = y.index(output, axis) * how.strides[axis - 2] - how.pads[axis - 2];
    }
    for (long weight = 0; weight < w.strides[0]; weight++) {
      long input = image * x.strides[0];
      bool is_inside = true;
      for (int axis = 1; axis < rank; axis++) {
        const long place = corner[axis] + taps[weight * (rank - 1) + axis - 1];
        is_inside &= place >= 0 && place < x.dims[axis];
        input += place * x.strides[axis];
      }
      const long at[] = {input, filter * w.strides[0] + weight, output};
      if (is_inside) sums[at[call.wanted]] += get(call.data[a], x.type, at[a]) * get(call.data[b], x.type, at[b]);
    }
  }
  for (size_t at = 0; at < sums.size(); at++) put(call.data[call.wanted], x.type, at, call.finish(at, sums[at]));
}

static int convolve(Dnn *dnn, void *alpha, void *beta, const Call &call) {
  const auto &[x, w, y] = call.tensors;
  const Convolution &how = call.how;
  REQUIRE(factor(alpha, x.type) == 1 && (!beta || factor(beta, x.type) == 0) && x.type == w.type && x.type == y.type);
  REQUIRE((call.algorithm == 0 || call.algorithm == 1) && call.workspace == workspace_of(how));
  if (x.dims[0] != y.dims[0] || x.dims[1] != w.dims[1] * how.groups || y.dims[1] != w.dims[0]) return BAD_PARAMETER;
  for (size_t axis = 0; axis < how.pads.size(); axis++) {
    const int room = x.dims[axis + 2] + 2 * how.pads[axis] - (w.dims[axis + 2] - 1) * how.dilations[axis] - 1;
    if (y.dims[axis + 2] != room / how.strides[axis] + 1) return BAD_PARAMETER;
  }
  for (void *start : call.data) {
    if (size_t(start) % 16) return MISALIGNED;
  }
  count(call.algorithm == 0 ? "atomic convolutions" : "deterministic convolutions");
  count(how.math == TENSOR_OP_MATH ? "tensor core math" : how.math == FMA_MATH ? "FMA math" : "default math");
  return enqueue(dnn->stream, "launches", {call.data, call.data + 3}, [=] { compute(call); });
}

API cudnnConvolutionForward(Dnn *dnn, void *alpha, Tensor *x, void *input, Tensor *w, void *weights, Convolution *how,
                            int algorithm, void *, size_t bytes, void *beta, Tensor *y, void *output) {
  ENTER;
  return convolve(dnn, alpha, beta, {{*x, *w, *y}, {input, weights, output}, *how, OUTPUT, algorithm, bytes});
}

API cudnnConvolutionBackwardData(Dnn *dnn, void *alpha, Tensor *w, void *weights, Tensor *y, void *output,
                                 Convolution *how, int algorithm, void *, size_t bytes, void *beta, Tensor *x,
                                 void *input) {
  ENTER;
  return convolve(dnn, alpha, beta, {{*x, *w, *y}, {input, weights, output}, *how, INPUT, algorithm, bytes});
}

API cudnnConvolutionBackwardFilter(Dnn *dnn, void *alpha, Tensor *x, void *input, Tensor *y, void *output,
                                   Convolution *how, int algorithm, void *, size_t bytes, void *beta, Tensor *w,
                                   void *weights) {
  ENTER;
  return convolve(dnn, alpha, beta, {{*x, *w, *y}, {input, weights, output}, *how, WEIGHTS, algorithm, bytes});
}

API cudnnConvolutionBiasActivationForward(Dnn *dnn, void *alpha, Tensor *x, void *input, Tensor *w, void *weights,
                                          Convolution *how, int algorithm, void *, size_t bytes, void *share, Tensor *z,
                                          void *residual, Tensor *b, void *bias, Activation *activation, Tensor *y,
                                          void *output) {
  ENTER;
  if (z->dims != y->dims || b->dims[1] != y->dims[1] || b->size() != b->dims[1]) return BAD_PARAMETER;
  const bool rectifies = activation->mode == RELU;
  const bool can_activate = rectifies || (activation->mode == IDENTITY && algorithm == 1);
  if (!can_activate || activation->propagates_nan || b->strides[1] != 1) return NOT_SUPPORTED;
  const auto finish = [=, y = *y, keep = factor(share, y->type)](long at, double sum) {
    sum += get(bias, y.type, y.index(at, 1)) + (keep ? keep * get(residual, y.type, at) : 0);
    return !rectifies || sum > 0 ? sum : 0;
  };
  const Call call = {{*x, *w, *y}, {input, weights, output}, *how, OUTPUT, algorithm, bytes, finish};
  return convolve(dnn, alpha, nullptr, call);
}
