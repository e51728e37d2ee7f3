// Matrix products whose left factor is mostly 0, and which add only the other terms.

typedef unsigned long long Mask __attribute__((may_alias, aligned(4)));

template <long Size> INLINE Mask nonzero_mask(const float* block) {
    Mask mask = 0;
    UNROLLED for (int i = 0; i < Size; i += LANES)
#if defined(__AVX512F__)
        mask |= Mask(__builtin_ia32_cmpps512_mask(*(Vector*)(block + i), Vector{}, 4, 0xffff, 4)) << i;
#elif defined(__AVX__)
        mask |= Mask(__builtin_ia32_movmskps256(Vector(*(Vector*)(block + i) != 0))) << i;
#else
        UNROLLED for (int lane = i; lane < i + LANES; lane++) mask |= Mask(block[lane] != 0) << lane;
#endif
    return mask;
}

template <long Size> INLINE bool is_blank(const float* values) {
    typedef unsigned Bits __attribute__((may_alias));
    unsigned any = 0;
    for (long i = 0; i < Size; i++) any |= ((const Bits*)values)[i];
    return !any;
}

// Zeros may be skipped only against finite numbers, since 0 times any other is NaN.
template <long Rows, long Columns, long Row, long Column>
static __attribute__((noinline)) bool is_finite(const float* values) {
    if constexpr (Row == 1 && Column != 1) return is_finite<Columns, Rows, Column, 1>(values);
    if constexpr (Rows > 1 && Row == Columns * Column) return is_finite<1, Rows * Columns, Row, Column>(values);
    typedef int Bits __attribute__((may_alias));
    int largest = 0;
    ROLLED for (long i = 0; i < Rows; i++)
        _Pragma("GCC unroll 4") for (long j = 0; j < Columns; j++) {
            int size = ((const Bits*)values)[i * Row + j * Column] & 0x7fffffff;
            largest = size > largest ? size : largest;
        }
    return largest < 0x7f800000;
}

// The largest divisor of `whole` in these bounds, or 0.
constexpr long divisor(long whole, long lowest, long highest) {
    return highest < lowest ? 0 : whole % highest ? divisor(whole, lowest, highest - 1) : highest;
}

// After a ReLU most of a left factor is 0, in the backward pass too.
template <class P> struct Sparse {
    using Out = typename P::Out;
    using Left = typename P::Left;
    using Right = typename P::Right;
    using Extra = typename P::Extra;
    static constexpr long M = P::height, N = P::width, K = P::depth;
    static constexpr bool BY_ROWS = Left::column == 1;
    static constexpr long BLOCK = 16 * divisor(K / 16, 2, 4), VECTORS = divisor(N / LANES, 4, 9);
    static constexpr long WIDTH = VECTORS * LANES, CHAINS = VECTORS < 6 ? 2 : 1;
    static constexpr bool is_possible = LANES >= 8 && P::STORES_VECTORS && Left::is_even && M >= 32
        && (BY_ROWS || Left::row == 1) && BLOCK && VECTORS && K % 16 + N % LANES == 0;

    // Of numbers that are not 0. Above it, tiles were measured to be faster.
    static constexpr long MOST_PERCENT = 60 - 8 * (CHAINS - 1) - (BY_ROWS ? 0 : 1100 / N);

    // By a sample, which is the same for any number of threads.
    static __attribute__((noinline)) bool pays(const P p, long layers, long left_step, long right_step) {
        constexpr long lines = BY_ROWS ? M : K, blocks = (BY_ROWS ? K : M) / 32, samples = 32;
        long nonzeros = 0;
        ROLLED for (long n = 0; n < samples; n++)
            nonzeros += __builtin_popcountll(nonzero_mask<32>(p.left + n * layers / samples * left_step
                + n * lines / samples * (BY_ROWS ? Left::row : Left::column) + n * 7 % blocks * 32));
        if (100 * nonzeros > MOST_PERCENT * samples * 32) return false;
        ROLLED for (long n = 0; n < (right_step ? layers : 1); n++)
            if (!is_finite<K, N, Right::row, Right::column>(p.right + n * right_step)) return false;
        return true;
    }

    static __attribute__((noinline)) void part(const P p, float* scratch, long top, long bottom) {
        constexpr long row_step = BY_ROWS ? Left::row : K;
        alignas(64) float packed[BLOCK * WIDTH];
        const float* left = BY_ROWS ? p.left : scratch;
        if constexpr (!BY_ROWS) transpose(scratch + top * K, K, p.left + top, Left::column, bottom - top, K);
        ROLLED for (long j = 0; j < N; j += WIDTH)
            ROLLED for (long k = 0; k < K; k += BLOCK) {
                pack<WIDTH, WIDTH, Right::row, Right::column>(packed, p.right + Right::at(k, j), BLOCK);
                long columns[VECTORS];
                UNROLLED for (long v = 0; v < VECTORS; v++) columns[v] = Out::Column::at(j + v * LANES);
                Mask next = nonzero_mask<BLOCK>(left + top * row_step + k);
                ROLLED for (long i = top; i < bottom; i++) {
                    const float* row = left + i * row_step + k;
                    Mask mask = next;  // from a row before, so that the loop's end is known early
                    next = nonzero_mask<BLOCK>(i + 1 < bottom ? row + row_step : row);
                    if (CHAINS == 2) mask |= __builtin_popcountll(mask) % 2 ? mask + 1 : 0;  // one of the zeros
                    Vector sums[CHAINS][VECTORS] = {};
                    ROLLED for (long count = __builtin_popcountll(mask); count; count -= CHAINS)
                        UNROLLED for (long c = 0; c < CHAINS; c++, mask &= mask - 1) {
                            const long t = __builtin_ctzll(mask);
                            const Vector* terms = (Vector*)(packed + t * WIDTH);
                            UNROLLED for (long v = 0; v < VECTORS; v++) sums[c][v] += row[t] * terms[v];
                        }
                    UNROLLED for (long v = 0; v < VECTORS; v++)
                        P::template store<BLOCK>(p.out + Out::Row::at(i) + columns[v], p.extra + Extra::at(i, j + v * LANES),
                                                 k, CHAINS == 2 ? sums[0][v] + sums[CHAINS - 1][v] : sums[0][v]);
                }
            }
    }
};

// One-hot observations are nearly all 0.
template <class P> struct Scarce {
    using Left = typename P::Left;
    using Right = typename P::Right;
    using Extra = typename P::Extra;
    static constexpr long M = P::height, N = P::width, K = P::depth;
    static constexpr bool is_long_and_whole =
        (Left::column == 1 && Left::row == K && K > 64) || (Left::row == 1 && Left::column == M && M > 64);
    static constexpr bool is_possible = P::IS_PLAIN && P::STORES_VECTORS && !P::MASKS && is_long_and_whole
        && M * K >= 4096 && P::Out::row == N && Right::column == 1 && N % LANES == 0;

    // False if there are too few zeros to gain.
    static __attribute__((noinline)) bool run(const P p) {
        float* __restrict out = p.out;
        const float *left = p.left, *right = p.right, *extra = p.extra;
        constexpr long size = M * K, sample = 1024;
        long nonzeros = 0;
        for (long at = 0; at < sample; at++) nonzeros += left[at] != 0;
        if (nonzeros > sample / 50 || !is_finite<K, N, Right::row, 1>(right)) return false;
        __builtin_memset(out, 0, 4 * M * N);
        ROLLED for (long block = 0; block < size; block += 32) {
            if (block + 32 <= size && is_blank<32>(left + block)) continue;
            ROLLED for (long at = block; at < least(block + 32, size); at++) {
                if (left[at] == 0) continue;
                if (++nonzeros > size / 16) return false;
                long i = Left::column == 1 ? at / K : at % M, k = Left::column == 1 ? at % K : at / M;
                for (long j = 0; j < N; j += LANES)
                    *(Vector*)(out + i * N + j) += left[at] * *(Vector*)(right + k * Right::row + j);
            }
        }
        ROLLED for (long i = 0; i < M; i++)
            for (long j = 0; j < N; j += LANES) {
                Vector& sum = *(Vector*)(out + i * N + j);
                sum = P::finished(Vector(sum), extra + i * Extra::row + j);
            }
        return true;
    }
};
