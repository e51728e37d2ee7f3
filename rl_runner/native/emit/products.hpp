// Matrix products with every size and stride known at compile time. A tile of the result stays
// in registers while it runs down a panel of the right factor. A convolution is such a product,
// with a left factor whose axes are uneven.

enum Start { ZERO, BIAS, KEPT };
enum Finish { PLAIN, RELU, MASK, SLOPE };

// out[M, N] = left[M, K] @ right[K, N]. `extra` is the bias, or the activations that a gradient
// passes through: a ReLU's with MASK, and a tanh's with SLOPE.
// With KEPT the product is added to `out`, whose elements may then coincide.
template <long M, long N, long K, Start start, Finish finish,
          class OutLayout, class LeftLayout, class RightLayout, class ExtraLayout>
struct Product {
    using Out = OutLayout;
    using Left = LeftLayout;
    using Right = RightLayout;
    using Extra = ExtraLayout;
    static constexpr long height = M, width = N, depth = K;

    // With few rows, a wider tile keeps enough independent sums in flight.
    static constexpr long PANEL = LANES * (M == 1 ? 8 : M <= 3 ? 4 : TILE_VECTORS);
    static constexpr long ROWS = least(M, N <= LANES * (TILE_VECTORS - 1) ? 8 : 6);
    // So much of the right factor is packed at once, and stays in the second cache.
    static constexpr long BLOCKS = pieces(K, 384), DEPTH = BLOCKS == 1 ? K : pieces(K, 16 * BLOCKS) * 16;
    static constexpr long SPAN = least(pieces(N, PANEL), pieces(16 * LANES, PANEL)) * PANEL;
    static constexpr bool PACKS_RIGHT = Right::column != 1 || (M > 2 * ROWS && K * Right::row > 4096 && N > PANEL);
    // Walking down a column of a wide matrix lands in the same few cache sets.
    static constexpr bool PACKS_LEFT = Left::is_even && Left::column >= 128 && N > PANEL && M > 1;
    static constexpr bool STORES_VECTORS =
        Out::Column::has_whole_vectors && (Extra::column == 1 || (start != BIAS && finish < MASK));
    static constexpr bool IS_PLAIN = Out::is_even && Left::is_even && start != KEPT;
    static constexpr long CYCLES = M * N * K / 32 + (M * N + N * K + K * M) / 4;
    static constexpr bool ADDS = start == KEPT;
    static constexpr bool MASKS = finish >= MASK;

    float* out;
    const float *left, *right, *extra;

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

    // The sum of up to `Terms` terms, from `k` on.
    template <long Terms, class T> INLINE void store(float* to, const float* extra, long k, T sum) {
        if (start == KEPT || (Terms < K && k > 0)) {
            T before;
            __builtin_memcpy(&before, to, sizeof(T));
            sum += before;
        }
        if (Terms >= K || k + Terms >= K) sum = finished(sum, extra);
        __builtin_memcpy(to, &sum, sizeof(T));
    }

    template <long Width> static constexpr bool packs = PACKS_RIGHT || Width % LANES;
    template <long Width> static constexpr long padded = pieces(Width, LANES) * LANES;

    // `rows` and `steps` lead to the left factor's terms from `k` on, and `packed` to the right's.
    template <long Rows, long Width>
    INLINE void tile(const Product p, long i, long j, long k, const float* const* rows,
                     const long* steps, const float* packed) {
        constexpr long vectors = pieces(Width, LANES), step = packs<Width> ? padded<Width> : Right::row;
        const float* right = packs<Width> ? packed : p.right + Right::at(k, j);
        const long count = BLOCKS == 1 ? K : least(DEPTH, K - k);
        Vector sums[Rows][vectors] = {};
        _Pragma("GCC unroll 2") for (long t = 0; t < count; t++) {
            const long at = PACKS_LEFT ? t * ROWS : Left::Column::is_even ? t * Left::column : steps[t];
            UNROLLED for (long r = 0; r < Rows; r++)
                UNROLLED for (long v = 0; v < vectors; v++)
                    sums[r][v] += rows[r][at] * *(Vector*)(right + t * step + v * LANES);
        }
        if constexpr (Width % LANES == 0 && STORES_VECTORS) {
            UNROLLED for (long r = 0; r < Rows; r++)
                UNROLLED for (long v = 0; v < vectors; v++)
                    store<DEPTH>(p.out + Out::at(i + r, j + v * LANES),
                                 p.extra + Extra::at(i + r, j + v * LANES), k, sums[r][v]);
        } else {
            float spilled[Rows][vectors * LANES];
            UNROLLED for (long r = 0; r < Rows; r++)
                UNROLLED for (long v = 0; v < vectors; v++) *(Vector*)&spilled[r][v * LANES] = sums[r][v];
            ROLLED for (long r = 0; r < Rows; r++)
                ROLLED for (long c = 0; c < Width; c++)
                    store<DEPTH>(p.out + Out::at(i + r, j + c), p.extra + Extra::at(i + r, j + c), k, spilled[r][c]);
        }
    }

    template <long Rows>
    INLINE void strip(const Product p, long i, long begin, long end, long k, const long* steps, const float* packed) {
        float own[PACKS_LEFT ? DEPTH * ROWS : 1];
        const float *rows[Rows], *first = p.left + (Left::Column::is_even ? k * Left::column : 0);
        if constexpr (PACKS_LEFT)
            pack<Rows, ROWS, Left::column, Left::row>(own, first + i * Left::row, least(DEPTH, K - k));
        UNROLLED for (long r = 0; r < Rows; r++)
            rows[r] = PACKS_LEFT ? own + r
                : Left::Row::is_even ? first + i * Left::row + r * Left::row : first + Left::Row::at(i + r);
        long j = begin;
        if constexpr (N >= PANEL)
            ROLLED for (; j + PANEL <= end; j += PANEL)
                tile<Rows, PANEL>(p, i, j, k, rows, steps, packed + (j - begin) * DEPTH);
        if constexpr (N % PANEL != 0)
            if (j < end) tile<Rows, N % PANEL>(p, i, j, k, rows, steps, packed + (j - begin) * DEPTH);
    }

    template <long Width> INLINE void pack_panel(float* to, const float* from, long count) {
        if constexpr (Width % LANES != 0) __builtin_memset(to, 0, 4 * count * padded<Width>);
        if constexpr (packs<Width>) pack<Width, padded<Width>, Right::row, Right::column>(to, from, count);
    }

    // The rows from `top` to `bottom`, and the columns from `first` to `last`, in whole tiles.
    static __attribute__((noinline)) void part(const Product p, long top, long bottom, long first, long last) {
        alignas(64) float packed[packs<N> ? SPAN * DEPTH : 1];
        long steps[Left::Column::is_even ? 1 : DEPTH];
        ROLLED for (long begin = first; begin < last; begin += SPAN)
            ROLLED for (long k = 0; k < K; k += DEPTH) {
                const long end = least(begin + SPAN, last), count = BLOCKS == 1 ? K : least(DEPTH, K - k);
                if constexpr (!Left::Column::is_even)
                    ROLLED for (long t = 0; t < count; t++) steps[t] = Left::Column::at(k + t);
                ROLLED for (long j = begin; j < end; j += PANEL) {
                    float* to = packed + (j - begin) * DEPTH;
                    if (N >= PANEL && (N % PANEL == 0 || j + PANEL <= end))
                        pack_panel<PANEL>(to, p.right + Right::at(k, j), count);
                    else pack_panel<N % PANEL>(to, p.right + Right::at(k, j), count);
                }
                long i = top;
                ROLLED for (; i + ROWS <= bottom; i += ROWS) strip<ROWS>(p, i, begin, end, k, steps, packed);
                if constexpr (M % ROWS != 0)
                    if (i < bottom) strip<M % ROWS>(p, i, begin, end, k, steps, packed);
            }
    }

    // Too narrow to fill a vector: one dot product for each result.
    static constexpr bool IS_NARROW = IS_PLAIN && N <= 4 && Left::column == 1 && K >= 2 * LANES && N * K <= 1 << 16;
    static __attribute__((noinline)) void in_dots(const Product p, long top, long bottom) {
        alignas(64) float columns[N * K];
        pack<K, K, Right::column, Right::row>(columns, p.right, N);
        long i = top;
        if constexpr (K % LANES == 0 && M >= LANES)
            ROLLED for (; i + LANES <= bottom; i += LANES)
                ROLLED for (long j = 0; j < N; j++) {
                    Vector sums[LANES] = {};
                    ROLLED for (long k = 0; k < K; k += LANES)
                        UNROLLED for (long r = 0; r < LANES; r++)
                            sums[r] += *(Vector*)(p.left + (i + r) * Left::row + k) * *(Vector*)(columns + j * K + k);
                    Square<LANES>::add_up(sums);
                    const Vector totals = sums[0];
                    for (long r = 0; r < LANES; r++)
                        p.out[Out::at(i + r, j)] = finished(totals[r], p.extra + Extra::at(i + r, j));
                }
        if constexpr (K % LANES == 0 && M % LANES == 0) return;
        ROLLED for (; i < bottom; i++)
            UNROLLED for (long j = 0; j < N; j++)
                p.out[Out::at(i, j)] =
                    finished(dot<K>(p.left + i * Left::row, columns + j * K), p.extra + Extra::at(i, j));
    }
};

// Several products, whose matrices start so many numbers apart.
template <long Layers, long OutStep, long LeftStep, long RightStep, long ExtraStep, class P> struct Stack {
    static constexpr long M = P::height, N = P::width, K = P::depth;

    INLINE P layer(const P p, long n) {
        return {p.out + n * OutStep, p.left + n * LeftStep, p.right + n * RightStep, p.extra + n * ExtraStep};
    }

    // Threads divide the results among them, so no sum depends on their number.
    template <long Length, long Side, class Work> INLINE void divide(const Work work) {
        constexpr long side = P::ADDS ? Length : Side, parts = pieces(Length, side);
        shared<Layers * parts, Layers * P::CYCLES>([work](long first, long last) {
            ROLLED for (long n = first / parts; n * parts < last; n++)
                work(n, larger(first - n * parts, 0L) * side, least((last - n * parts) * side, Length));
        });
    }

    INLINE void run(float* out, const float* left, const float* right, const float* extra, float* scratch) {
        const P p = {out, left, right, extra};
        if constexpr (Scarce<P>::is_possible) {
            long n = 0;
            while (n < Layers && Scarce<P>::run(layer(p, n))) n++;
            if (n == Layers) return;
        }
        if constexpr (Sparse<P>::is_possible)
            if (Sparse<P>::pays(p, Layers, LeftStep, RightStep))
                return divide<M, 16>([p, scratch](long n, long top, long bottom) {
                    Sparse<P>::part(layer(p, n), scratch + (Sparse<P>::BY_ROWS ? 0 : n * M * K), top, bottom);
                });
        if constexpr (P::IS_NARROW)
            divide<M, LANES>([p](long n, long top, long bottom) { P::in_dots(layer(p, n), top, bottom); });
        else if constexpr (N > M && N > P::PANEL)
            divide<N, P::PANEL>([p](long n, long first, long last) { P::part(layer(p, n), 0, M, first, last); });
        else
            divide<M, P::ROWS>([p](long n, long top, long bottom) { P::part(layer(p, n), top, bottom, 0, N); });
    }
};
