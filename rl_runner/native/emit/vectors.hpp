// The CPU's vectors, where a matrix's numbers lie, and copying them into a better order.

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
typedef int Order __attribute__((vector_size(4 * LANES)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Order{__VA_ARGS__})
#endif

// An uneven axis is several of a tensor's: runs of `Run` numbers, which start along `Outer`.
template <long Step, long Run = 0, class Outer = void> struct Axis {
    static constexpr long step = Step;
    static constexpr bool is_even = Run == 0, has_whole_vectors = Step == 1 && Run % LANES == 0;
    INLINE long at(long i) {
        if constexpr (is_even) return i * Step;
        else return unsigned(i) % unsigned(Run) * Step + Outer::at(unsigned(i) / unsigned(Run));
    }
};

template <class Down, class Across> struct Layout {
    using Row = Down;
    using Column = Across;
    static constexpr long row = Row::step, column = Column::step;
    static constexpr bool is_even = Row::is_even && Column::is_even;
    INLINE long at(long i, long j) { return Row::at(i) + Column::at(j); }
};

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

template <int Count, int... Lane> struct Square : Square<Count - 1, Count - 1, Lane...> {};
template <int... Lane> struct Square<0, Lane...> {
    // Within each square of twice this side, the two corners off the diagonal change places.
    template <int Side> INLINE void exchange(Vector* rows, int r) {
        Vector a = rows[r], b = rows[r + Side];
        rows[r] = SHUFFLE(a, b, (Lane & Side ? LANES + Lane - Side : Lane)...);
        rows[r + Side] = SHUFFLE(a, b, (Lane & Side ? LANES + Lane : Lane + Side)...);
    }

    template <int Side = LANES / 2> INLINE void turn_over(Vector* rows) {
        UNROLLED for (int r = 0; r < LANES; r++)
            if (!(r & Side)) exchange<Side>(rows, r);
        if constexpr (Side > 1) turn_over<Side / 2>(rows);
    }

    // The first row becomes the total of each.
    template <int Side = LANES / 2> INLINE void add_up(Vector* rows) {
        UNROLLED for (int r = 0; r < Side; r++) exchange<Side>(rows, r), rows[r] += rows[r + Side];
        if constexpr (Side > 1) add_up<Side / 2>(rows);
    }
};

// to[i * step + j] = from[i + j * gap]
static __attribute__((noinline, unused)) void transpose(
    float* __restrict to, long step, const float* __restrict from, long gap, long height, long width
) {
    const long tall = height - height % LANES, wide = width - width % LANES;
    for (long j = 0; j < wide; j += LANES)
        for (long i = 0; i < tall; i += LANES) {
            Vector rows[LANES];
            UNROLLED for (int r = 0; r < LANES; r++) rows[r] = *(Vector*)(from + (j + r) * gap + i);
            Square<LANES>::turn_over(rows);
            UNROLLED for (int r = 0; r < LANES; r++) *(Vector*)(to + (i + r) * step + j) = rows[r];
        }
    for (long j = tall == height ? wide : 0; j < width; j++)
        for (long i = j < wide ? tall : 0; i < height; i++) to[i * step + j] = from[i + j * gap];
}

// `Width` columns of a matrix with these strides, as rows that start `Step` numbers apart.
template <long Width, long Step, long Row, long Column>
INLINE void pack(float* __restrict to, const float* __restrict from, long height) {
    if constexpr (Row == 1 && Column != 1) return transpose(to, Step, from, Column, height, Width);
    ROLLED for (long i = 0; i < height; i++)
        if constexpr (Column == 1)
            UNROLLED for (long j = 0; j < Width; j += LANES)
                __builtin_memcpy(to + i * Step + j, from + i * Row + j, 4 * least(LANES, Width - j));
        else
            for (long j = 0; j < Width; j++) to[i * Step + j] = from[i * Row + j * Column];
}
