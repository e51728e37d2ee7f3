// Loops that Python would take longer over than the work in them.

// After each call, every address in the table moves on by its stride. Gives how many succeeded.
extern "C" long repeat(bool (*step)(char**), char** table, const long long* strides, long size, long count) {
    long done = 0;
    for (; done < count && !step(table); done++)
        for (long n = 0; n < size; n++) table[n] += strides[n];
    return done;
}

// Each row of `sums` gains its factors times the row before it, and rounds as NumPy would.
template <class T> static void accumulate(T* sums, const double* factors, long rows, long columns) {
    for (long at = columns; at < rows * columns; at++) {
        volatile double carried = factors[at] * sums[at - columns];  // never fused with the sum
        sums[at] = sums[at] + carried;
    }
}

extern "C" void accumulate_float32(float* s, const double* f, long r, long c) { accumulate(s, f, r, c); }
extern "C" void accumulate_float64(double* s, const double* f, long r, long c) { accumulate(s, f, r, c); }
