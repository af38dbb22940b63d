// What CUDA C++ takes for granted, for a kernel that is compiled for the host. It includes nothing, to be quick.
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static
struct Index { unsigned x, y, z; };
extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
void (*yield)(int);
}
enum { AT_WARP_BARRIER = 1, AT_BLOCK_BARRIER };
inline void __syncthreads() { yield(AT_BLOCK_BARRIER); }
static unsigned __shfl_xor_sync(unsigned, unsigned value, int mask) {
  static unsigned offered[1024];
  offered[threadIdx.x] = value;
  yield(AT_WARP_BARRIER);
  value = offered[threadIdx.x ^ mask];
  yield(AT_WARP_BARRIER);
  return value;
}
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
template <class T> void atomicAdd(T *to, T x) { *to += x; }

#define UNARY(name) template <class T> T name(T x) { return __builtin_##name(x); }
#define BINARY(name) template <class T> T name(T a, T b) { return __builtin_##name(a, b); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(sqrt) UNARY(cbrt) UNARY(exp)
UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin)
UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
UNARY(tgamma) UNARY(lgamma) BINARY(fmod) BINARY(pow) BINARY(hypot) BINARY(atan2) BINARY(copysign) BINARY(fmax)
template <class T> T erfinv(T y) {
  double x = 0;
  for (int step = 0; step < 50; step++) x -= (erf(x) - y) * exp(x * x) * 0.886226925452758;
  return fabs(y) < 1 ? x : fabs(y) == 1 ? y / 0.0 : 0.0 / 0.0;
}

template <unsigned long... At> struct Places {
  template <class... A> static void call(void (*kernel)(A...), void **arguments) { kernel(*(A *)arguments[At]...); }
};
template <class... A> void invoke(void (*kernel)(A...), void **arguments) {
  Places<__integer_pack(sizeof...(A))...>::call(kernel, arguments);
}
template <class... A> int measure(void (*)(A...), int *sizes) {
  int count = 0;
  ((sizes[count++] = sizeof(A)), ...);
  return count;
}
