// Functions of single numbers. None branches or calls libm for float where it counts, so that
// loops over them vectorise. Like torch's, they pass a NaN on. No header is included: parsing
// one would take longer than compiling a kernel.

#define INLINE static inline __attribute__((always_inline))

#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")

template <class To, class From> INLINE To bits_as(From from) {
    To to;
    __builtin_memcpy(&to, &from, sizeof(To));
    return to;
}

constexpr long least(long a, long b) { return a < b ? a : b; }
constexpr long pieces(long whole, long piece) { return (whole + piece - 1) / piece; }

template <class T> INLINE T plus(T a, T b) { return a + b; }
template <class T> INLINE T inverted(T x) { return ~x; }
INLINE bool inverted(bool x) { return !x; }
template <class T> INLINE T rounded_down(T x) { return x; }
INLINE float rounded_down(float x) { return __builtin_floorf(x); }
INLINE double rounded_down(double x) { return __builtin_floor(x); }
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

// With the divisor's sign, as in Python.
template <class T> INLINE T modulo(T a, T b) {
    T rest = __builtin_fmod(a, b);
    return rest != 0 && (b < 0) != (rest < 0) ? rest + b : rest;
}

// x = 2^n m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
INLINE float logarithm(float x) {
    bool is_denormal = x < __FLT_MIN__;
    int bits = bits_as<int>(is_denormal ? x * 0x1p23f : x);
    int n = (bits - 0x3f3504f3) >> 23;  // the bits of sqrt(1/2)
    float m = bits_as<float>(bits - n * (1 << 23)), s = (m - 1) / (m + 1), z = s * s;
    n -= is_denormal ? 23 : 0;
    float series = 2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9)));
    float result = n * 0.693359375f + ((s * z * series - n * 2.12194440e-4f) + 2 * s);
    result = x < __builtin_inff() ? result : x;
    result = x == 0 ? -__builtin_inff() : result;
    return x < 0 ? __builtin_nanf("") : result;
}

INLINE float log_one_plus(float x) {
    float sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return logarithm(sum) + (lost == lost ? lost : 0);
}

// sin(x + quarters * pi / 2). Only for x up to 1e6: see `sines`.
INLINE float sine(float x, int quarters) {
    const double rounder = 6755399441055744.0;  // 1.5 * 2^52
    double shifted = x * 0.6366197723675814 + rounder, n = shifted - rounder;
    float r = (x - n * 1.5707963267341256) - n * 6.077100506506192e-11, z = r * r;
    int quadrant = int(bits_as<long long>(shifted)) + quarters;
    float odd = r + r * z * (-1.0f / 6 + z * (1.0f / 120 + z * (-1.0f / 5040 + z * (1.0f / 362880))));
    float even = -1.0f / 720 + z * (1.0f / 40320 + z * (-1.0f / 3628800));
    even = 1 + z * (-0.5f + z * (1.0f / 24 + z * even));
    float size = quadrant & 1 ? even : odd;
    return quadrant & 2 ? -size : size;
}

// e^x = 2^n (1 + rest).
struct Exponential { int n; float rest; };

INLINE float power_of_two(int n) { return bits_as<float>(unsigned(n + 127) << 23); }

INLINE Exponential split_exponential(float x) {
    const float rounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves n in the low bits
    float shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2 in two parts
    float series = 1.0f / 720 + r * (1.0f / 5040);
    series = 1.0f / 24 + r * (1.0f / 120 + r * series);
    series = 0.5f + r * (1.0f / 6 + r * series);
    return {bits_as<int>(shifted) - bits_as<int>(rounder), r + r * r * series};
}

INLINE float within(float x, float limit) {
    x = x > limit ? limit : x;
    return x < -limit ? -limit : x;
}

// 2^n comes in two halves, since at both ends of float's range it is no float itself.
INLINE float exponential(float x) {
    Exponential e = split_exponential(within(x, 104.0f));
    float half = power_of_two(e.n >> 1), other = power_of_two(e.n - (e.n >> 1));
    return (half + half * e.rest) * (x < -104.0f ? 0 : other);  // underflowing to 0 is slow
}

INLINE float exp_minus_one(float x) {
    Exponential e = split_exponential(within(x < -87.0f ? -87.0f : x, 89.0f));
    float power = power_of_two(e.n > 127 ? 127 : e.n), less_one = power * e.rest + (power - 1);
    return e.n > 127 ? 2 * less_one : less_one;
}

INLINE float hyperbolic_tangent(float x) {
    Exponential e = split_exponential(within(x + x, 20.0f));
    float power = power_of_two(e.n), grown = power * e.rest + (power - 1);
    return grown / (grown + 2);
}

// Twice as fast, by a fitted ratio of polynomials. That is off by a few roundings, which matters
// only where the result is then taken from 1.
INLINE float quick_tangent(float x) {
    x = within(x, 8.0f);
    float z = x * x;
    float above = 1 + z * (0.134467949f + z * (3.57431286e-3f + z * (2.19391165e-5f + z * 1.529245e-8f)));
    float below = 1 + z * (0.467801242f + z * (0.026174802f + z * (3.41571784e-4f + z * 8.54768997e-7f)));
    return x * above / below;
}

// Taylor's series near 0, and further out formula 7.1.26 of Abramowitz and Stegun.
INLINE float error_function(float x) {
    float z = x * x, size = __builtin_fabsf(x), t = 1 / (1 + 0.3275911f * size);
    float near = 1 + z * (-1.0f / 3 + z * (1.0f / 10 + z * (-1.0f / 42 + z * (1.0f / 216 - z * (1.0f / 1320)))));
    float tail = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    tail = t * (0.254829592f + t * (-0.284496736f + t * tail)) * exponential(-z);
    return size < 0.5f ? 1.12837917f * x * near : __builtin_copysignf(1 - tail, x);
}

INLINE double logarithm(double x) { return __builtin_log(x); }
INLINE double log_one_plus(double x) { return __builtin_log1p(x); }
INLINE double sine(double x, int quarters) { return quarters ? __builtin_cos(x) : __builtin_sin(x); }
INLINE double error_function(double x) { return __builtin_erf(x); }
INLINE double exponential(double x) { return __builtin_exp(x); }
INLINE double exp_minus_one(double x) { return __builtin_expm1(x); }
INLINE double hyperbolic_tangent(double x) { return __builtin_tanh(x); }
INLINE double quick_tangent(double x) { return __builtin_tanh(x); }
template <class T> INLINE T sigmoid(T x) { return 1 / (1 + exponential(-x)); }

static bool index_out_of_range;

INLINE long checked(long long index, long size) {
    if (__builtin_expect(index >= 0 && index < size, 1)) return index;
    index_out_of_range = true;
    return 0;
}

INLINE long wrapped(long long index, long size) { return checked(index + size * (index < 0), size); }
