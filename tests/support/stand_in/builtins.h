// CUDA's built-ins for g++, with only the overloads that CUDA has. System headers would slow every compile.
#include "threads.h"

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define threadIdx stand_in::here.thread
#define blockIdx stand_in::here.block
#define blockDim stand_in::here.block_size
#define gridDim stand_in::here.grid_size
#define memcpy __builtin_memcpy
#define __builtin_assume_aligned(pointer, size) stand_in::aligned(pointer, size)
#define LINE int line = __builtin_LINE()

namespace stand_in {

template <class T> inline T* aligned(T* pointer, unsigned long size) {
  if ((unsigned long)pointer & (size - 1)) __builtin_trap();
  return pointer;
}

inline float to_f32(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_f16(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

template <class T> T shuffle(unsigned mask, T value, int lane, int line) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  memcpy(&value, &exchange(mask, bits, line).values[lane & 31], sizeof value);
  return value;
}

template <auto Kernel, unsigned long... N> struct Caller {
  template <class... Parameters> static void run(void** places) { Kernel(*(Parameters*)places[N]...); }
};

template <auto Kernel, class... Parameters> constexpr Entry describe(void (*)(Parameters...), unsigned threads) {
  using Call = Caller<Kernel, __integer_pack(sizeof...(Parameters))...>;
  return {Call::template run<Parameters...>, threads, {sizeof(Parameters)...}};
}

}  // namespace stand_in

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
extern "C" {
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p) UNARY(sqrt) UNARY(erf) UNARY(erfc)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(round)
BINARY(atan2) BINARY(fmod) BINARY(copysign) BINARY(fmin) BINARY(fmax)
double fma(double, double, double);
float fmaf(float, float, float);
}
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrt(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long result = 0;
  for (int bit = 0; bit < 64; ++bit) result |= (x >> bit & 1) << (63 - bit);
  return result;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// One thread runs at a time, so plain accesses are atomic. The compiler checks their alignment.
#define ATOMIC(name, result) \
  template <class T> T atomic##name(T* address, decltype(T()) value) { \
    T old = *address; \
    return *address = result, old; \
  }
ATOMIC(Add, old + value) ATOMIC(Sub, old - value) ATOMIC(Exch, value)
ATOMIC(Min, old < value ? old : value) ATOMIC(Max, old > value ? old : value)
ATOMIC(And, old & value) ATOMIC(Or, old | value) ATOMIC(Xor, old ^ value)
template <class T> T atomicCAS(T* address, decltype(T()) expected, decltype(T()) value) {
  T old = *address;
  return *address = old == expected ? value : old, old;
}

inline void __threadfence() {}
inline void __syncthreads(LINE) { stand_in::barrier(0, line); }
inline int __syncthreads_or(int predicate, LINE) { return stand_in::barrier(predicate, line) > 0; }
inline void __syncwarp(unsigned mask = ~0u, LINE) { stand_in::exchange(mask, 0, line); }
inline unsigned __ballot_sync(unsigned mask, int predicate, LINE) {
  const stand_in::Exchange& votes = stand_in::exchange(mask, predicate != 0, line);
  unsigned result = 0;
  for (int lane = 0; lane < 32; ++lane) result |= unsigned(votes.values[lane] == 1) << lane;
  return result;
}
template <class T> auto __shfl_sync(unsigned mask, T value, int lane, LINE) {
  return stand_in::shuffle(mask, +value, lane, line);
}

#undef LINE
#undef UNARY
#undef BINARY
#undef ATOMIC
