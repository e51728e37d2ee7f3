// Matrix products whose left factor is mostly 0, and which add only the other terms.

typedef unsigned long long Mask __attribute__((may_alias, aligned(4)));

// Of 64 numbers.
INLINE Mask nonzero_mask(const float* block) {
    Mask mask = 0;
    UNROLLED for (int i = 0; i < 64; i += LANES)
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
template <long Rows, long Columns, long Row, long Column> INLINE bool is_finite(const float* values) {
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

template <class P> struct Zeros {
    using Out = typename P::Out;
    using Left = typename P::Left;
    using Right = typename P::Right;
    using Extra = typename P::Extra;
    static constexpr long M = P::height, N = P::width, K = P::depth;
    static constexpr long BLOCK = 64, VECTORS = 8, WIDTH = VECTORS * LANES;

    static constexpr bool is_long_and_whole =
        (Left::column == 1 && Left::row == K && K > 64) || (Left::row == 1 && Left::column == M && M > 64);
    static constexpr bool may_be_scarce = is_long_and_whole && M * K >= 4096 && !P::MASKS
        && Out::row == N && Right::column == 1 && N % LANES == 0;
    static constexpr bool may_be_sparse = LANES >= 8 && M >= 16 && K % BLOCK + N % WIDTH == 0
        && K * N >= 128 * 128 && (Left::column == 1 || (Left::row == 1 && M >= BLOCK));
    static constexpr bool may_be_skipped = P::IS_PLAIN && P::STORES_VECTORS && (may_be_scarce || may_be_sparse);

    // False if there are too few zeros to gain.
    INLINE bool skip(const P p, float* scratch) {
        if constexpr (may_be_scarce)
            if (run_scarce(p.out, p.left, p.right, p.extra)) return true;
        if constexpr (may_be_sparse) return run_sparse(p, scratch);
        return false;
    }

    // After a ReLU most of `left` is 0, in the backward pass too.
    INLINE bool run_sparse(const P p, float* scratch) {
        constexpr bool by_rows = Left::column == 1;
        constexpr long lines = by_rows ? M : K, blocks = (by_rows ? K : M) / BLOCK, samples = 16;
        long nonzeros = 0;
        ROLLED for (long n = 0; n < samples; n++)
            nonzeros += __builtin_popcountll(nonzero_mask(
                p.left + n * lines / samples * (by_rows ? Left::row : Left::column) + n % blocks * BLOCK));
        if (10 * nonzeros > 6 * samples * BLOCK || !is_finite<K, N, Right::row, Right::column>(p.right)) return false;
        shared<pieces(M, 16), M * N * K / 32>([p, scratch](long first, long last) {
            sparse_rows(p, scratch, 16 * first, least(16 * last, M));
        });
        return true;
    }

    static __attribute__((noinline)) void sparse_rows(const P p, float* scratch, long top, long bottom) {
        constexpr long row_step = Left::column == 1 ? Left::row : K;
        alignas(64) float packed[BLOCK * WIDTH];
        const float* left = Left::column == 1 ? p.left : scratch;
        if constexpr (Left::column != 1) transpose(scratch + top * K, K, p.left + top, Left::column, bottom - top, K);
        ROLLED for (long j = 0; j < N; j += WIDTH)
            ROLLED for (long k = 0; k < K; k += BLOCK) {
                pack<WIDTH, WIDTH, Right::row, Right::column>(packed, p.right + Right::at(k, j), BLOCK);
                Mask next = nonzero_mask(left + top * row_step + k);
                ROLLED for (long i = top; i < bottom; i++) {
                    const float* row = left + i * row_step + k;
                    Vector *to = (Vector*)(p.out + i * Out::row + j), sums[VECTORS] = {};
                    Mask mask = next;  // a row ahead, so that the loop's end is known early
                    next = nonzero_mask(i + 1 < bottom ? row + row_step : row);
                    for (; mask; mask &= mask - 1) {
                        long t = __builtin_ctzll(mask);
                        UNROLLED for (long v = 0; v < VECTORS; v++) sums[v] += row[t] * ((Vector*)(packed + t * WIDTH))[v];
                    }
                    if (k > 0) UNROLLED for (long v = 0; v < VECTORS; v++) sums[v] += to[v];
                    if (k == K - BLOCK)
                        UNROLLED for (long v = 0; v < VECTORS; v++)
                            sums[v] = P::finished(sums[v], p.extra + i * Extra::row + j + v * LANES);
                    UNROLLED for (long v = 0; v < VECTORS; v++) to[v] = sums[v];
                }
            }
    }

    // One-hot observations are nearly all 0.
    INLINE bool run_scarce(float* __restrict out, const float* left, const float* right, const float* extra) {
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
