// The part of CUDA C++ that netrt's kernels use, for a host compiler. machine.cpp implements it.

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Index { unsigned x, y, z; };
struct __align__(16) float4 { float x, y, z, w; };
struct __align__(16) double2 { double x, y; };

extern "C" {
// Constant for as long as a thread can tell.
Index thread_index() __attribute__((const));
Index block_index() __attribute__((const));
Index grid_size() __attribute__((const));

void barrier(int line);
unsigned long long shuffle(int line, unsigned members, unsigned long long bits, int mask);
unsigned ballot(int line, unsigned members, bool vote);
void load_read_only(const void* address, unsigned long size);
float half_to_float(unsigned short bits);
unsigned short float_to_half(float x);

float expf(float), logf(float), tanhf(float), sqrtf(float), floorf(float), fabsf(float);
double exp(double), log(double), tanh(double), sqrt(double), floor(double), fabs(double);
float sinf(float), cosf(float);
double sin(double), cos(double);
float rintf(float), fmodf(float, float), powf(float, float), fmaf(float, float, float);
double rint(double), fmod(double, double), pow(double, double), fma(double, double, double);
}

#define threadIdx thread_index()
#define blockIdx block_index()
#define gridDim grid_size()
#define __syncthreads() barrier(__LINE__)
#define __shfl_xor_sync(members, value, mask) shuffled(__LINE__, members, value, mask)
#define __ballot_sync(members, vote) ballot(__LINE__, members, vote)
#define __cvta_global_to_generic(address) (void*)(address)
#define __ffs(x) __builtin_ffs(x)
#define __uint_as_float(x) __builtin_bit_cast(float, x)

template <class T> __forceinline__ T shuffled(int line, unsigned members, T value, int mask) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    bits = shuffle(line, members, bits, mask);
    __builtin_memcpy(&value, &bits, sizeof(T));
    return value;
}

template <class T> __attribute__((no_sanitize("thread"))) T __ldg(const T* address) {
    load_read_only(address, sizeof(T));
    return *address;
}
