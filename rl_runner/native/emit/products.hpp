// Matrix products with every size and stride known at compile time. A tile of the result stays
// in registers while it runs down one panel of the right factor, which stays in the first cache.

#if defined(__AVX512F__)
constexpr int LANES = 16, TILE_VECTORS = 4;
#elif defined(__AVX__)
constexpr int LANES = 8, TILE_VECTORS = 2;
#elif defined(__aarch64__)
constexpr int LANES = 4, TILE_VECTORS = 4;
#else
constexpr int LANES = 4, TILE_VECTORS = 2;
#endif

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef int QuadOrder __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, QuadOrder{__VA_ARGS__})
#endif

enum Start { ZERO, BIAS };
enum Finish { PLAIN, RELU, MASK, SLOPE };

template <long Row, long Column> struct Strides {
    static constexpr long row = Row, column = Column;
};

constexpr long least(long a, long b) { return a < b ? a : b; }

INLINE float total(Vector v) {
    Quad sum = *(Quad*)&v;
    UNROLLED for (int i = 1; i < LANES / 4; i++) sum += ((Quad*)&v)[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

template <long Size> INLINE float dot(const float* a, const float* b) {
    constexpr int chains = Size >= 32 * LANES ? 4 : 1;
    constexpr long whole = Size - Size % (chains * LANES);
    Vector sums[chains] = {};
    for (long k = 0; k < whole; k += chains * LANES)
        UNROLLED for (int c = 0; c < chains; c++)
            sums[c] += *(Vector*)(a + k + c * LANES) * *(Vector*)(b + k + c * LANES);
    UNROLLED for (int c = 1; c < chains; c++) sums[0] += sums[c];
    float sum = total(sums[0]);
    ROLLED for (long k = whole; k < Size; k++) sum += a[k] * b[k];
    return sum;
}

#if defined(__AVX2__) && !defined(__AVX512F__)
#define SKIPS_ZEROS
typedef unsigned long long Mask __attribute__((may_alias, aligned(4)));
constexpr long BLOCK = 64;

INLINE Mask nonzero_mask(const float* block) {
    Mask mask = 0;
    UNROLLED for (int i = 0; i < BLOCK; i += LANES)
        mask |= Mask(__builtin_ia32_movmskps256(Vector(*(Vector*)(block + i) != 0))) << i;
    return mask;
}
#endif

template <long Size> INLINE bool is_blank(const float* values) {
    typedef unsigned Bits __attribute__((may_alias));
    unsigned any = 0;
    for (long i = 0; i < Size; i++) any |= ((const Bits*)values)[i];
    return !any;
}

// Zeros may be skipped only against finite numbers, since 0 times any other is NaN.
template <long Rows, long Columns, class From> INLINE bool is_finite(const float* values) {
    if constexpr (From::row == 1 && From::column != 1)
        return is_finite<Columns, Rows, Strides<From::column, 1>>(values);
    if constexpr (Rows > 1 && From::row == Columns * From::column)
        return is_finite<1, Rows * Columns, From>(values);
    typedef int Bits __attribute__((may_alias));
    int largest = 0;
    ROLLED for (long i = 0; i < Rows; i++)
        _Pragma("GCC unroll 4") for (long j = 0; j < Columns; j++) {
            int size = ((const Bits*)values)[i * From::row + j * From::column] & 0x7fffffff;
            largest = size > largest ? size : largest;
        }
    return largest < 0x7f800000;
}

// Width columns of `from`, as Depth rows that start Step numbers apart.
template <long Depth, long Width, long Step, class From>
static __attribute__((noinline)) void pack(float* __restrict to, const float* __restrict from) {
    if constexpr (From::row == 1 && From::column != 1 && Depth % 4 == 0 && Width % 4 == 0) {
        ROLLED for (long j = 0; j < Width; j += 4)
            ROLLED for (long k = 0; k < Depth; k += 4) {
                Quad in[4];
                UNROLLED for (int r = 0; r < 4; r++)
                    in[r] = *(Quad*)(from + (j + r) * From::column + k);
                Quad a = SHUFFLE(in[0], in[1], 0, 4, 1, 5), b = SHUFFLE(in[2], in[3], 0, 4, 1, 5);
                Quad c = SHUFFLE(in[0], in[1], 2, 6, 3, 7), d = SHUFFLE(in[2], in[3], 2, 6, 3, 7);
                *(Quad*)(to + k * Step + j) = SHUFFLE(a, b, 0, 1, 4, 5);
                *(Quad*)(to + (k + 1) * Step + j) = SHUFFLE(a, b, 2, 3, 6, 7);
                *(Quad*)(to + (k + 2) * Step + j) = SHUFFLE(c, d, 0, 1, 4, 5);
                *(Quad*)(to + (k + 3) * Step + j) = SHUFFLE(c, d, 2, 3, 6, 7);
            }
    } else {
        ROLLED for (long k = 0; k < Depth; k++)
            if constexpr (From::column == 1)
                UNROLLED for (long j = 0; j < Width; j += LANES)
                    __builtin_memcpy(to + k * Step + j, from + k * From::row + j,
                                     4 * least(LANES, Width - j));
            else
                for (long j = 0; j < Width; j++)
                    to[k * Step + j] = from[k * From::row + j * From::column];
    }
}

// out[M, N] = left[M, K] @ right[K, N]. `extra` is the bias, or the activations that a gradient
// passes through: a ReLU's with MASK, and a tanh's with SLOPE.
template <long M, long N, long K, Start start, Finish finish,
          class Out, class Left, class Right, class Extra>
struct Product {
    // With few rows, a wider tile keeps enough independent sums in flight.
    static constexpr long PANEL = LANES * (M == 1 ? 8 : M <= 3 ? 4 : TILE_VECTORS);
    static constexpr long ROWS = least(M, N <= LANES ? 8 : 6);
    // Walking down a column of a wide matrix lands in the same few cache sets.
    static constexpr bool PACK_LEFT = Left::column >= 128 && N > PANEL && M > 1;

    static constexpr bool STORES_VECTORS =
        Out::column == 1 && (Extra::column == 1 || (start != BIAS && finish < MASK));

    template <class T> INLINE T finished(T sum, const float* extra) {
        const T zero = {};
        T other = zero;
        if constexpr (start == BIAS || finish >= MASK) __builtin_memcpy(&other, extra, sizeof(T));
        if constexpr (start == BIAS) sum += other;
        if constexpr (finish == RELU) return sum < zero ? zero : sum;
        if constexpr (finish == MASK) return other <= zero ? zero : sum;
        if constexpr (finish == SLOPE) return sum * (1 - other * other);
        return sum;
    }

    INLINE void store(float* out, const float* extra, long i, long j, float sum) {
        out[i * Out::row + j * Out::column] =
            finished(sum, extra + i * Extra::row + j * Extra::column);
    }

    template <long Rows, long Width, class A, long Step>
    INLINE void tile(float* out, const float* left, const float* right, const float* extra) {
        constexpr long vectors = (Width + LANES - 1) / LANES;
        Vector sums[Rows][vectors] = {};
        _Pragma("GCC unroll 2") for (long k = 0; k < K; k++)
            UNROLLED for (long i = 0; i < Rows; i++)
                UNROLLED for (long v = 0; v < vectors; v++)
                    sums[i][v] += left[i * A::row + k * A::column]
                        * *(Vector*)(right + k * Step + v * LANES);
        if constexpr (Width % LANES == 0 && STORES_VECTORS) {
            UNROLLED for (long i = 0; i < Rows; i++)
                UNROLLED for (long v = 0; v < vectors; v++)
                    *(Vector*)(out + i * Out::row + v * LANES) =
                        finished(sums[i][v], extra + i * Extra::row + v * LANES);
        } else {
            float spilled[Rows][vectors * LANES];
            UNROLLED for (long i = 0; i < Rows; i++)
                UNROLLED for (long v = 0; v < vectors; v++)
                    *(Vector*)&spilled[i][v * LANES] = sums[i][v];
            ROLLED for (long i = 0; i < Rows; i++)
                ROLLED for (long j = 0; j < Width; j++) store(out, extra, i, j, spilled[i][j]);
        }
    }

    template <long Width>
    INLINE void panel(float* out, const float* left, const float* right, const float* extra,
                      float* scratch) {
        constexpr long padded = (Width + LANES - 1) / LANES * LANES;
        constexpr bool packs = Right::column != 1 || padded != Width
            || (M > 2 * ROWS && K * Right::row > 4096);
        constexpr long step = packs ? padded : Right::row, whole = M - M % ROWS;
        if constexpr (packs) {
            if constexpr (padded > Width) __builtin_memset(scratch, 0, 4 * K * padded);
            pack<K, Width, padded, Right>(scratch, right);
            right = scratch;
        }
        using A = Strides<PACK_LEFT ? 1 : Left::row, PACK_LEFT ? ROWS : Left::column>;
        constexpr long row_step = PACK_LEFT ? K : Left::row;
        ROLLED for (long i = 0; i < whole; i += ROWS)
            tile<ROWS, Width, A, step>(
                out + i * Out::row, left + i * row_step, right, extra + i * Extra::row);
        if constexpr (whole < M)
            tile<M - whole, Width, A, step>(
                out + whole * Out::row, left + whole * row_step, right, extra + whole * Extra::row);
    }

#ifdef SKIPS_ZEROS
    // After a ReLU most of `left` is 0, in the backward pass too. Adding only the other terms, in
    // the same order, gives the same sums. Returns false if there are too few zeros to gain.
    INLINE bool run_sparse(float* out, const float* left, const float* right, const float* extra,
                           float* scratch) {
        constexpr long blocks = K / BLOCK, vectors = BLOCK / LANES;
        constexpr long row_step = Left::column == 1 ? Left::row : K;
        auto* masks = (Mask*)(scratch + BLOCK * BLOCK);
        if constexpr (Left::column != 1) {
            float* rows = scratch + BLOCK * BLOCK + 2 * M * blocks;
            ROLLED for (long k = 0; k < K; k += 16)
                pack<M, 16, K, Left>(rows + k, left + k * Left::column);
            left = rows;
        }
        long nonzeros = 0;
        ROLLED for (long i = 0; i < M; i++)
            ROLLED for (long b = 0; b < blocks; b++) {
                masks[b * M + i] = nonzero_mask(left + i * row_step + b * BLOCK);
                nonzeros += __builtin_popcountll(masks[b * M + i]);
            }
        if (10 * nonzeros > 6 * M * K || !is_finite<K, N, Right>(right)) return false;
        ROLLED for (long j = 0; j < N; j += BLOCK)
            ROLLED for (long b = 0; b < blocks; b++) {
                pack<BLOCK, BLOCK, BLOCK, Right>(
                    scratch, right + b * BLOCK * Right::row + j * Right::column);
                ROLLED for (long i = 0; i < M; i++) {
                    const float* row = left + i * row_step + b * BLOCK;
                    Vector *to = (Vector*)(out + i * Out::row + j), sums[vectors] = {};
                    UNROLLED for (long line = 0; line < BLOCK; line += 16) {
                        __builtin_prefetch(row + row_step + line);
                        __builtin_prefetch((float*)to + Out::row + line);
                    }
                    if (b > 0) UNROLLED for (long v = 0; v < vectors; v++) sums[v] = to[v];
                    for (Mask mask = masks[b * M + i]; mask; mask &= mask - 1) {
                        long k = __builtin_ctzll(mask);
                        UNROLLED for (long v = 0; v < vectors; v++)
                            sums[v] += row[k] * ((Vector*)(scratch + k * BLOCK))[v];
                    }
                    if (b == blocks - 1)
                        UNROLLED for (long v = 0; v < vectors; v++)
                            sums[v] = finished(sums[v], extra + i * Extra::row + j + v * LANES);
                    UNROLLED for (long v = 0; v < vectors; v++) to[v] = sums[v];
                }
            }
        return true;
    }
#endif

    // One-hot observations are nearly all 0. Returns false if `left` is not like that.
    INLINE bool run_scarce(float* out, const float* left, const float* right, const float* extra) {
        constexpr long size = M * K, sample = 1024;
        long nonzeros = 0;
        for (long at = 0; at < sample; at++) nonzeros += left[at] != 0;
        if (nonzeros > sample / 50 || !is_finite<K, N, Right>(right)) return false;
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
                sum = finished(Vector(sum), extra + i * Extra::row + j);
            }
        return true;
    }

    static __attribute__((noinline)) void run(float* __restrict out, const float* left,
                                              const float* right, const float* extra,
                                              float* __restrict scratch) {
        constexpr bool is_long_and_whole = (Left::column == 1 && Left::row == K && K > 64)
            || (Left::row == 1 && Left::column == M && M > 64);
        if constexpr (is_long_and_whole && M * K >= 4096 && STORES_VECTORS && finish < MASK
                      && Out::row == N && Right::column == 1 && N % LANES == 0)
            if (run_scarce(out, left, right, extra)) return;
#ifdef SKIPS_ZEROS
        if constexpr (STORES_VECTORS && M >= 16 && K % BLOCK + N % BLOCK == 0 && K * N >= 128 * 128)
            if (run_sparse(out, left, right, extra, scratch)) return;
#endif
        if constexpr (N <= 4 && Left::column == 1 && K >= 2 * LANES) {
            // Too narrow to fill a vector: one dot product for each result.
            pack<N, K, K, Strides<Right::column, Right::row>>(scratch, right);
            ROLLED for (long i = 0; i < M; i++)
                UNROLLED for (long j = 0; j < N; j++)
                    store(out, extra, i, j, dot<K>(left + i * Left::row, scratch + j * K));
        } else {
            if constexpr (PACK_LEFT) {
                using Columns = Strides<Left::column, Left::row>;
                constexpr long whole = M - M % ROWS;
                float* packed = scratch + K * PANEL;
                ROLLED for (long i = 0; i < whole; i += ROWS)
                    pack<K, ROWS, ROWS, Columns>(packed + i * K, left + i * Left::row);
                if constexpr (whole < M)
                    pack<K, M - whole, ROWS, Columns>(packed + whole * K, left + whole * Left::row);
                left = packed;
            }
            constexpr long whole = N - N % PANEL;
            if constexpr (whole > 0)
                ROLLED for (long j = 0; j < whole; j += PANEL)
                    panel<PANEL>(out + j * Out::column, left, right + j * Right::column,
                                 extra + j * Extra::column, scratch);
            if constexpr (whole < N)
                panel<N - whole>(out + whole * Out::column, left, right + whole * Right::column,
                                 extra + whole * Extra::column, scratch);
        }
    }
};
