// Threads that help with a kernel's larger statements. The caller offers each a range of parts,
// and takes back what is still on offer when its own is done, so it never waits for one to wake.

#include <pthread.h>
#include <sched.h>
#include <time.h>

using Task = void (*)(const void* work, long first, long last);
enum State { FREE, OFFERED, TAKEN };
constexpr long MOST = 256;
constexpr double SPINNING = 5e-5, YIELDING = 1e-3;  // seconds of waiting, after which it sleeps

struct alignas(128) Seat {
    int state, sleeps;
    unsigned modes;
    Task task;
    const void* work;
    long first, last;
};

static Seat seats[MOST];
static pthread_t threads[MOST];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t bells[MOST];
static long allowed, started;
static int is_closing;
extern "C" { long ranges_done_by_helpers; }

template <class T> static T read(T& place) { return __atomic_load_n(&place, __ATOMIC_SEQ_CST); }
template <class T> static void write(T& place, T value) { __atomic_store_n(&place, value, __ATOMIC_SEQ_CST); }

static bool take(Seat& seat) {
    int offered = OFFERED;
    return read(seat.state) == OFFERED
        && __atomic_compare_exchange_n(&seat.state, &offered, TAKEN, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static double now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

// False if it has not happened within `seconds`.
template <class Event> static bool wait_for(Event has_happened, double seconds) {
    for (double start = 0;;) {
        for (int i = 0; i < 64; i++) {
            if (has_happened()) return true;
#ifdef __SSE__
            __builtin_ia32_pause();
#endif
        }
        if (start == 0) start = now();
        const double waited = now() - start;
        if (waited > seconds) return false;
        if (waited > SPINNING) sched_yield();
    }
}

static void* help(void* place) {
    Seat& seat = *(Seat*)place;
    while (!read(is_closing))
        if (wait_for([&] { return take(seat); }, YIELDING)) {
#ifdef __SSE__
            __builtin_ia32_ldmxcsr(seat.modes);
#endif
            seat.task(seat.work, seat.first, seat.last);
            write<int>(seat.state, FREE);
        } else {
            pthread_mutex_lock(&lock);
            write(seat.sleeps, 1);
            while (read(seat.sleeps) && !read(is_closing)) pthread_cond_wait(&bells[&seat - seats], &lock);
            pthread_mutex_unlock(&lock);
        }
    return nullptr;
}

static void wake(long n) {
    pthread_mutex_lock(&lock);
    write(seats[n].sleeps, 0);
    pthread_cond_signal(&bells[n]);
    pthread_mutex_unlock(&lock);
}

static bool start_one() {
    pthread_attr_t options;
    pthread_attr_init(&options);
    pthread_attr_setstacksize(&options, 2 << 20);  // products pack on it
    pthread_cond_init(&bells[started], nullptr);
    seats[started] = {};
    const bool has_started = !pthread_create(&threads[started], &options, help, &seats[started]);
    pthread_attr_destroy(&options);
    started += has_started;
    return has_started;
}

extern "C" void share(long parts, long most_threads, Task task, const void* work) {
    long helpers = allowed < most_threads - 1 ? allowed : most_threads - 1;
    while (started < helpers)
        if (!start_one()) helpers = allowed = started;
    for (long n = 0; n < helpers; n++) {
        Seat& seat = seats[n];
#ifdef __SSE__
        seat.modes = __builtin_ia32_stmxcsr();
#endif
        seat.task = task, seat.work = work;
        seat.first = parts * (n + 1) / (helpers + 1), seat.last = parts * (n + 2) / (helpers + 1);
        __atomic_store_n(&seat.state, OFFERED, __ATOMIC_RELEASE);
        if (__atomic_load_n(&seat.sleeps, __ATOMIC_RELAXED)) wake(n);
    }
    task(work, 0, parts / (helpers + 1));
    for (long n = 0; n < helpers; n++)
        if (take(seats[n])) {
            task(work, seats[n].first, seats[n].last);
            write<int>(seats[n].state, FREE);
        } else ranges_done_by_helpers++;
    for (long n = 0; n < helpers; n++) wait_for([&] { return read(seats[n].state) == FREE; }, 1e300);
}

extern "C" void allow(long helpers) { allowed = helpers < MOST ? helpers : MOST; }

extern "C" void dismiss() {
    allowed = 0;
    write(is_closing, 1);
    for (long n = 0; n < started; n++) wake(n);
    for (; started; started--) pthread_join(threads[started - 1], nullptr);
    write(is_closing, 0);
}

// A fork has none of the threads.
static const int forgets_in_a_fork = pthread_atfork(nullptr, nullptr, [] {
    allowed = started = 0;
    pthread_mutex_init(&lock, nullptr);
});
