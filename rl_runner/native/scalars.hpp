// Functions of single numbers. None branches or calls libm for float where it counts, so that
// loops over them vectorise. Like torch's, they pass a NaN on. No header is included: parsing
// one would take longer than compiling a kernel.

#define INLINE static inline __attribute__((always_inline))

template <class T> INLINE T larger(T a, T b) { return (a < b) | (b != b) ? b : a; }
template <class T> INLINE T smaller(T a, T b) { return (a > b) | (b != b) ? b : a; }

// Exact at both ends, so that a weight of 1 is a copy.
template <class T> INLINE T interpolate(T from, T to, T weight) {
    return weight < T(0.5) ? from + weight * (to - from) : to - (to - from) * (1 - weight);
}

template <class T> INLINE T huber(T error, T delta) {
    T size = error < 0 ? -error : error;
    return size < delta ? T(0.5) * size * size : delta * (size - T(0.5) * delta);
}

INLINE float root(float x) { return __builtin_sqrtf(x); }
INLINE double root(double x) { return __builtin_sqrt(x); }
INLINE float logarithm(float x) { return __builtin_logf(x); }
INLINE double logarithm(double x) { return __builtin_log(x); }

// e^x = power * (1 + rest), with power = 2^n, for x within float's range.
struct Exponential { float power, rest; };

INLINE Exponential split_exponential(float x) {
    const float rounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves n in the low bits
    float shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2 in two parts
    float series = 1.0f / 720 + r * (1.0f / 5040);
    series = 1.0f / 24 + r * (1.0f / 120 + r * series);
    series = 0.5f + r * (1.0f / 6 + r * series);
    unsigned bits;
    __builtin_memcpy(&bits, &shifted, 4);
    bits = (bits + 127) << 23;
    float power;
    __builtin_memcpy(&power, &bits, 4);
    return {power, r + r * r * series};
}

INLINE float within(float x, float limit) {
    x = x > limit ? limit : x;
    return x < -limit ? -limit : x;
}

INLINE float exponential(float x) {
    Exponential e = split_exponential(within(x, 88.0f));  // at -88 the power is 0
    return x > 88.0f ? __builtin_inff() : e.power + e.power * e.rest;
}

INLINE float exp_minus_one(float x) {
    Exponential e = split_exponential(within(x, 88.0f));
    return e.power * e.rest + (e.power - 1);
}

INLINE float hyperbolic_tangent(float x) {
    Exponential e = split_exponential(within(x + x, 20.0f));
    float grown = e.power * e.rest + (e.power - 1);
    return grown / (grown + 2);
}

INLINE double exponential(double x) { return __builtin_exp(x); }
INLINE double exp_minus_one(double x) { return __builtin_expm1(x); }
INLINE double hyperbolic_tangent(double x) { return __builtin_tanh(x); }
template <class T> INLINE T sigmoid(T x) { return 1 / (1 + exponential(-x)); }

static bool index_out_of_range;

INLINE long checked(long long index, long size) {
    if (__builtin_expect(index >= 0 && index < size, 1)) return index;
    index_out_of_range = true;
    return 0;
}

// Adam's moments of a dead unit decay into denormal numbers, which many CPUs take a hundred
// times longer over. For the length of one call they count as 0.
struct CallScope {
#ifdef __SSE__
    unsigned before = __builtin_ia32_stmxcsr();
    CallScope() { __builtin_ia32_ldmxcsr(before | 0x8040); }
    ~CallScope() { __builtin_ia32_ldmxcsr(before); }
#endif
    bool failed() {
        bool result = index_out_of_range;
        index_out_of_range = false;
        return result;
    }
};
