// What holds for the length of a call: the threads that help, and how tiny numbers count.

using Task = void (*)(const void* work, long first, long last);
using Share = void (*)(long parts, long most_threads, Task, const void* work);
static Share share;  // that of runtime/helpers.hpp, or none

// Handing over work, and the numbers for it, takes about as long as this many cycles of it.
constexpr long LEAST_SHARE = 24000;

// Calls `work(first, last)` for ranges that cover all the parts, perhaps in several threads.
template <long Parts, long Cycles, class Work> INLINE void shared(const Work work) {
    constexpr long most_threads = least(Parts, Cycles / LEAST_SHARE);
    if constexpr (most_threads < 2) return work(0, Parts);
    else {
        Task task = [](const void* own, long first, long last) { (*(const Work*)own)(first, last); };
        if (share) share(Parts, most_threads, task, &work);
        else task(&work, 0, Parts);
    }
}

// Adam's moments of a dead unit decay into denormal numbers, which many CPUs take a hundred
// times longer over. For the length of an update they count as 0, as they do eagerly.
template <bool is_update> struct CallScope {
#ifdef __SSE__
    unsigned before = __builtin_ia32_stmxcsr();
    CallScope() { __builtin_ia32_ldmxcsr(before | (is_update ? 0x8040 : 0)); }
    ~CallScope() { __builtin_ia32_ldmxcsr(before); }
#endif
    bool failed() {
        bool result = index_out_of_range;
        index_out_of_range = false;
        return result;
    }
};
