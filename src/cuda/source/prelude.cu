// What every generated kernel starts with. It needs no header, since NVRTC has none.
typedef long long i64;
typedef unsigned long long u64;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };
struct boolean { unsigned char byte; };
template <int N> struct Arguments { u64 words[N]; };

#define UNBOUNDED __longlong_as_double(0x7ff0000000000000LL)

#ifdef __CUDACC_RTC__
__device__ inline float widen(f16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
__device__ inline f16 to_f16(float x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); return y; }
#else
inline float widen(f16 x) { return __builtin_bit_cast(_Float16, x); }
inline f16 to_f16(float x) { return __builtin_bit_cast(f16, _Float16(x)); }
#endif
__device__ inline float widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
__device__ inline int widen(boolean x) { return x.byte != 0; }
template <class S> __device__ S widen(S x) { return x; }

template <class S, class T> __device__ void store(S *to, T x) { *to = S(x); }
template <class T> __device__ void store(unsigned char *to, T x) { *to = i64(x); }
template <class T> __device__ void store(signed char *to, T x) { *to = i64(x); }
template <class T> __device__ void store(boolean *to, T x) { to->byte = x != 0; }
template <class T> __device__ void store(f16 *to, T x) { *to = to_f16(float(x)); }
template <class T> __device__ void store(bf16 *to, T x) {
  const unsigned bits = __float_as_uint(float(x));
  to->bits = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// N neighbouring elements, which one instruction moves.
template <class S, int N> struct alignas(sizeof(S) * N) Pack { S items[N]; };
template <int N, class S> __device__ Pack<S, N> load_pack(const S *from) { return *(const Pack<S, N> *)from; }
template <int N, class S> __device__ void store_pack(S *to, Pack<S, N> pack) { *(Pack<S, N> *)to = pack; }

__device__ inline void add_atomically(float *to, float x) { atomicAdd(to, x); }
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600
// Maxwell has no instruction for it. Bits are compared, since NaN equals nothing.
__device__ inline void add_atomically(double *to, double x) {
  u64 found = *(u64 *)to, expected;
  do {
    expected = found;
    found = atomicCAS((u64 *)to, expected, u64(__double_as_longlong(__longlong_as_double(expected) + x)));
  } while (found != expected);
}
#else
__device__ inline void add_atomically(double *to, double x) { atomicAdd(to, x); }
#endif
__device__ inline void add_atomically(i64 *to, i64 x) { atomicAdd((u64 *)to, u64(x)); }

// Expressions on integers, under the names that they have for floats.
namespace exact {
__device__ inline i64 fabs(i64 x) { return x < 0 ? i64(-u64(x)) : x; }
__device__ inline i64 floor(i64 x) { return x; }
__device__ inline i64 ceil(i64 x) { return x; }
__device__ inline i64 trunc(i64 x) { return x; }
__device__ inline i64 round(i64 x) { return x; }
__device__ inline i64 rint(i64 x) { return x; }
__device__ inline i64 fmod(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
__device__ inline i64 copysign(i64 a, i64 b) { return (a < 0) == (b < 0) ? a : i64(-u64(a)); }
__device__ inline i64 pow(i64 base, i64 exponent) {
  if (exponent < 0 || exponent >> 32) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  u64 power = 1;
  for (u64 square = base; exponent; exponent >>= 1, square *= square) power *= exponent & 1 ? square : 1;
  return power;
}
}
template <class T> __device__ T divide(T a, T b) { return a / b; }
__device__ inline i64 divide(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? i64(-u64(a)) : a / b; }

// Philox 2x32-10 (Salmon and others, 2011). The key's high half goes into the counter's.
__device__ inline u64 random_bits(u64 key, u64 position) {
  unsigned low = position, high = (position ^ key) >> 32, round_key = key;
  for (int step = 0; step < 10; step++, round_key += 0x9e3779b9) {
    const u64 product = u64(low) * 0xd256d193;
    low = unsigned(product >> 32) ^ round_key ^ high;
    high = product;
  }
  return u64(high) << 32 | low;
}
__device__ inline float uniform(float, u64 key, u64 position) { return (random_bits(key, position) >> 40) * 0x1p-24f; }
__device__ inline double uniform(double, u64 key, u64 position) { return (random_bits(key, position) >> 11) * 0x1p-53; }
