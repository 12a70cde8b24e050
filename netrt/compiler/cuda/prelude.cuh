// What generated kernels are written with. It includes nothing, so NVRTC needs no CUDA headers.

#pragma nv_diag_suppress 177  // generated code defines some values that it turns out not to need

#define INLINE __device__ __forceinline__

typedef long long Word;

constexpr int THREADS = 256, WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

// The first `THREADS` words are for `combine`.
extern __shared__ __align__(16) char shared[];

// An address from the frame. Said this way, the compiler knows which kind of memory it is in.
template <class T> INLINE T* global(Word address) {
    return static_cast<T*>(__cvta_global_to_generic(address));
}

// A float16 is 16 bits in memory, and in a register the float that has its value.

INLINE float from_half(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

INLINE unsigned short to_half(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

// The element-wise primitives, with NumPy's results in every corner.
namespace op {

// Integers wrap around, which C++ promises only for unsigned ones that are as wide as an int.
template <class T> struct Ring { typedef unsigned type; };
template <> struct Ring<long long> { typedef unsigned long long type; };
template <> struct Ring<unsigned long long> { typedef unsigned long long type; };
template <> struct Ring<float> { typedef float type; };
template <> struct Ring<double> { typedef double type; };
template <class T> using Wrapping = typename Ring<T>::type;

template <class T> INLINE T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> INLINE T sub(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> INLINE T mul(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> INLINE T neg(T x) { return T(-Wrapping<T>(x)); }
template <class T> INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

template <class T> INLINE bool negative(T x) { return !(x > T(0)) && x != T(0); }
template <class T> INLINE T abs(T x) { return negative(x) ? neg(x) : x; }
INLINE float abs(float x) { return fabsf(x); }
INLINE double abs(double x) { return fabs(x); }

template <class T> INLINE T invert(T x) { return T(~x); }
INLINE bool invert(bool x) { return !x; }

// Dividing by zero, or the lowest integer by -1, is undefined in C++.
template <class T> INLINE T floordiv(T a, T b) {
    if (b == T(0)) return T(0);
    if (negative(b) && b == T(-1)) return neg(a);
    return T(a / b - (a % b != 0 && negative(a) != negative(b)));
}

template <class T> INLINE T mod(T a, T b) {
    return b == T(0) ? T(0) : sub(a, mul(floordiv(a, b), b));
}

template <class T> INLINE T shift_left(T x, T bits) {
    return (unsigned long long)bits < 8 * sizeof(T) ? T((unsigned long long)x << bits) : T(0);
}

template <class T> INLINE T shift_right(T x, T bits) {
    const bool within = (unsigned long long)bits < 8 * sizeof(T);
    return within ? T(x >> bits) : negative(x) ? T(-1) : T(0);
}

INLINE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
INLINE double sigmoid(double x) { return 1.0 / (1.0 + exp(-x)); }

}  // namespace op

// Reductions

// The value of the lane whose number differs from this one's in the bits of `mask`.
template <class T> INLINE T from_partner(T value, int mask) {
    if constexpr (sizeof(T) < sizeof(int)) {
        return T(__shfl_xor_sync(WHOLE_WARP, int(value), mask));
    } else {
        return __shfl_xor_sync(WHOLE_WARP, value, mask);
    }
}

// Reduces over each GROUP threads that are SPACING apart, always in the same order.
// The whole block calls it, and the first thread of each group gets the result.
template <int GROUP, int SPACING, class T, class Step> INLINE T combine(T value, Step step) {
    constexpr int SPAN = GROUP * SPACING;
#pragma unroll
    for (int mask = SPACING; mask < SPAN && mask < WARP; mask *= 2) {
        value = step(value, from_partner(value, mask));
    }
    if constexpr (GROUP > 1 && SPAN > WARP) {
        constexpr int APART = SPACING > WARP ? SPACING : WARP;
        T* values = reinterpret_cast<T*>(shared);
        values[threadIdx.x] = value;
        __syncthreads();
        if (threadIdx.x % SPAN < SPACING) {
#pragma unroll
            for (int other = APART; other < SPAN; other += APART) {
                value = step(value, values[threadIdx.x + other]);
            }
        }
        __syncthreads();
    }
    return value;
}

// Products

// Four neighbours in a row of a matrix, which one instruction loads.
template <class T> struct __align__(16) Quad { T x, y, z, w; };

INLINE Quad<float> load_quad(const float* address) {
    const float4 all = __ldg(reinterpret_cast<const float4*>(address));
    return {all.x, all.y, all.z, all.w};
}

INLINE Quad<double> load_quad(const double* address) {
    const double2* halves = reinterpret_cast<const double2*>(address);
    const double2 low = __ldg(halves), high = __ldg(halves + 1);
    return {low.x, low.y, high.x, high.y};
}

INLINE float multiply_add(float a, float b, float sum) { return fmaf(a, b, sum); }
INLINE double multiply_add(double a, double b, double sum) { return fma(a, b, sum); }

template <class T> INLINE void multiply_add(T a, Quad<T> b, T* sums) {
    sums[0] = multiply_add(a, b.x, sums[0]);
    sums[1] = multiply_add(a, b.y, sums[1]);
    sums[2] = multiply_add(a, b.z, sums[2]);
    sums[3] = multiply_add(a, b.w, sums[3]);
}

// Each of LANES neighbouring lanes has a part of COUNT sums. In each round a lane hands half of
// them to its partner, so this takes about COUNT shuffles rather than COUNT * log2(LANES).
// Afterwards a lane's first sums are the whole ones from number `lane * COUNT / LANES` on.
template <int COUNT, int LANES, class T> INLINE void deal_sums(T* sums) {
    if constexpr (LANES > 1 && COUNT == 1) {
        sums[0] += from_partner(sums[0], LANES / 2);
        deal_sums<1, LANES / 2>(sums);
    } else if constexpr (LANES > 1) {
        const bool upper = threadIdx.x & (LANES / 2);
#pragma unroll
        for (int i = 0; i < COUNT / 2; ++i) {
            const T low = sums[i], high = sums[i + COUNT / 2];
            sums[i] = (upper ? high : low) + from_partner(upper ? low : high, LANES / 2);
        }
        deal_sums<COUNT / 2, LANES / 2>(sums);
    }
}
