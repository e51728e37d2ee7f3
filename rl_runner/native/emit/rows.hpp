// Functions of whole rows of numbers: totals, sines, sorting, and dropout's mask.

// All of term(0) to term(Size - 1) combined, by way of as many partial totals as fill a vector.
template <class T, T combine(T, T), long Size, long Parts, class Term> INLINE T folded_at_once(Term term) {
    T parts[Parts];
    ROLLED for (long k = 0; k < Parts; k++) parts[k] = term(k);
    constexpr long whole = Size - Size % Parts;
    for (long start = Parts; start < whole; start += Parts)
        ROLLED for (long k = 0; k < Parts; k++) parts[k] = combine(parts[k], term(start + k));
    ROLLED for (long k = 0; k < Size - whole; k++) parts[k] = combine(parts[k], term(whole + k));
    T half[Parts / 2], quarter[Parts / 4];
    ROLLED for (long k = 0; k < Parts / 2; k++) half[k] = combine(parts[k], parts[k + Parts / 2]);
    ROLLED for (long k = 0; k < Parts / 4; k++) quarter[k] = combine(half[k], half[k + Parts / 4]);
    T total = quarter[0];
    UNROLLED for (long k = 1; k < Parts / 4; k++) total = combine(total, quarter[k]);
    return total;
}

// A long row goes block by block, since a total that has grown large drops too much of each term.
template <class T, T combine(T, T), long Size, long Parts, class Term> INLINE T folded(Term term) {
    constexpr long block = 1024 * Parts, first = Size < 2 * block ? Size : block + Size % block;
    T total = folded_at_once<T, combine, first, Parts>(term);
    if constexpr (first < Size)
        for (long start = first; start < Size; start += block)
            total = combine(total, folded_at_once<T, combine, block, Parts>([&](long k) { return term(start + k); }));
    return total;
}

// Sines or cosines. The few angles that are too large for `sine` go to the C library.
template <long Size, int quarters, class T> INLINE void sines(T* __restrict out, const T* __restrict angles) {
    int large = 0;
    for (long i = 0; i < Size; i++) {
        out[i] = sine(angles[i], quarters);
        large |= __builtin_fabsf(angles[i]) > 1e6f;
    }
    if (large)
        for (long i = 0; i < Size; i++)
            if (__builtin_fabsf(angles[i]) > 1e6f) out[i] = sine(double(angles[i]), quarters);
}

// Numbers that are in the order in which torch sorts: a NaN is larger than all else.
template <class T> INLINE T sort_key(T x) { return x; }
template <class Whole, class T> INLINE Whole key_of_float(T x, Whole largest) {
    Whole bits = bits_as<Whole>(x);
    return x != x ? largest : bits < 0 ? -(bits & largest) : bits;
}
INLINE int sort_key(float x) { return key_of_float(x, __INT_MAX__); }
INLINE long long sort_key(double x) { return key_of_float(x, __LONG_LONG_MAX__); }

// Each number's place is the count of those before it. That has no branches, and equals keep their order.
template <long Size, bool descending, long ValueStep, long PositionStep, long Step, class T>
INLINE void sort(T* values, long long* positions, const T* row) {
    constexpr int padded = (Size + 15) / 16 * 16;
    decltype(sort_key(T())) keys[padded] = {};
    int places[padded] = {};
    for (int i = 0; i < Size; i++) keys[i] = sort_key(row[i * Step]);
    for (int j = 0; j < Size; j++)
        for (int i = 0; i < padded; i++)
            places[i] += (descending ? keys[j] > keys[i] : keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
    for (int i = 0; i < Size; i++) {
        values[places[i] * ValueStep] = row[i * Step];
        positions[places[i] * PositionStep] = i;
    }
}

// torch's generator as `get_rng_state` lays it out: the Mersenne Twister of Matsumoto and Nishimura.
constexpr int WORDS = 624, LAG = 397;
struct Twister { unsigned long long seed; int left, seeded; unsigned long long next, words[WORDS]; };

INLINE unsigned twisted(unsigned word, unsigned following, unsigned distant) {
    return distant ^ (((word & 0x80000000) | (following & 0x7fffffff)) >> 1) ^ (-(following & 1) & 0x9908b0df);
}

INLINE unsigned tempered(unsigned word) {
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return word ^ (word >> 18);
}

// The very mask that torch draws: each element takes two words, of which 53 bits make a fraction.
template <long Size, class T> INLINE void bernoulli(T* __restrict out, double chance, Twister* state) {
    constexpr long chunk = 1024;
    const long long threshold = __builtin_ceil(chance * 9007199254740992.0);
    const unsigned high = threshold >> 32, low = threshold;
    unsigned words[WORDS], drawn[2 * chunk];
    for (int i = 0; i < WORDS; i++) words[i] = state->words[i];
    long next = WORDS + 1 - state->left;
    for (long start = 0; start < Size; start += chunk) {
        const long count = smaller(chunk, Size - start);
        for (long filled = 0; filled < 2 * count;) {
            if (next == WORDS) {
                for (int i = 0; i < WORDS - LAG; i++) words[i] = twisted(words[i], words[i + 1], words[i + LAG]);
                for (int i = WORDS - LAG; i < WORDS - 1; i++)
                    words[i] = twisted(words[i], words[i + 1], words[i + LAG - WORDS]);
                words[WORDS - 1] = twisted(words[WORDS - 1], words[0], words[LAG - 1]);
                next = 0;
            }
            const long taken = smaller(WORDS - next, 2 * count - filled);
            for (long i = 0; i < taken; i++) drawn[filled + i] = tempered(words[next + i]);
            filled += taken, next += taken;
        }
        for (long i = 0; i < count; i++) {
            unsigned first = drawn[2 * i] & 0x1fffff;
            out[start + i] = int(first < high) | (int(first == high) & int(drawn[2 * i + 1] < low));
        }
    }
    for (int i = 0; i < WORDS; i++) state->words[i] = words[i];
    state->next = next, state->left = WORDS + 1 - next;
}
