// A pool whose threads claim tasks one at a time. The caller works too, and waits only for tasks
// that have been claimed, so a worker that the system is not running delays nobody.
#include "device/threads.h"

#include "base/clock.h"
#include "base/progress.h"

#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Longer than the gaps between a layer's operations, and far shorter than a time slice.
#define SPIN_SECONDS 50e-6

enum { STOP = -1 };

// A number that threads can wait on.
typedef struct {
    atomic_int value, sleepers;
} Counter;

struct Threads {
    int count, started;
    pthread_t *workers;
    atomic_int last_number; // that a worker has taken as its own
    Task task;              // these three stay as they are while any task is unfinished
    const void *context;
    int task_count;
    Counter unclaimed; // tasks, or STOP
    Counter unfinished;
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// Returns when the counter no longer holds `seen`, or possibly before.
static void await_change(Counter *counter, int seen) {
    for (double deadline = clock_seconds() + SPIN_SECONDS; clock_seconds() < deadline; relax())
        if (counter->value != seen)
            return;
    counter->sleepers++;
    syscall(SYS_futex, &counter->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    counter->sleepers--;
}

static void wake(Counter *counter, int count) {
    if (counter->sleepers > 0)
        syscall(SYS_futex, &counter->value, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

static void run_unclaimed(Threads *threads, int thread) {
    for (int left = threads->unclaimed.value; left > 0;) {
        if (!atomic_compare_exchange_weak(&threads->unclaimed.value, &left, left - 1))
            continue;
        threads->task(threads->context, threads->task_count - left, thread);
        progress_note();
        if (--threads->unfinished.value == 0)
            wake(&threads->unfinished, 1);
        left = threads->unclaimed.value;
    }
}

static void *work(void *pool) {
    Threads *threads = pool;
    int thread = ++threads->last_number;
    while (threads->unclaimed.value != STOP) {
        await_change(&threads->unclaimed, 0);
        run_unclaimed(threads, thread);
    }
    return NULL;
}

static void stop(void *pool) {
    Threads *threads = pool;
    threads->unclaimed.value = STOP;
    wake(&threads->unclaimed, threads->started);
    for (int i = 0; i < threads->started; i++)
        pthread_join(threads->workers[i], NULL);
}

bool threads_start(Arena *arena, int count, Threads **out, Error *error) {
    Threads *threads;
    TRY(ALLOC(arena, threads, 1, error) && ALLOC(arena, threads->workers, count, error) &&
        arena_own(arena, stop, threads, error));
    threads->count = count;
    for (; threads->started < count - 1; threads->started++) {
        int failure = pthread_create(&threads->workers[threads->started], NULL, work, threads);
        if (failure)
            return BROKEN(error, "cannot start thread %d of %d: %s", threads->started + 2, count,
                          strerror(failure));
    }
    *out = threads;
    return true;
}

int threads_count(const Threads *threads) {
    return threads->count;
}

void threads_run(Threads *threads, int task_count, Task task, const void *context) {
    if (threads->count == 1 || task_count <= 1) {
        for (int index = 0; index < task_count; index++) {
            task(context, index, 0);
            progress_note();
        }
        return;
    }
    threads->task = task;
    threads->context = context;
    threads->task_count = task_count;
    threads->unfinished.value = task_count;
    threads->unclaimed.value = task_count;
    wake(&threads->unclaimed, task_count - 1);
    run_unclaimed(threads, 0);
    for (int left = threads->unfinished.value; left > 0; left = threads->unfinished.value)
        await_change(&threads->unfinished, left);
}
