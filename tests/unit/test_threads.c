#include "tests/unit/testing.h"

#include "base/clock.h"
#include "device/threads.h"

#include <stdatomic.h>

enum { THREADS = 5, MOST_TASKS = 23 };

typedef struct {
    int runs[MOST_TASKS];
    atomic_int inside[THREADS], clashes, arrived;
} Tally;

static void count_run(const void *context, int index, int thread) {
    Tally *tally = (Tally *)context;
    tally->clashes += tally->inside[thread]++;
    tally->runs[index]++;
    tally->inside[thread]--;
}

static void every_task_runs_once_before_the_call_returns(void **state) {
    (void)state;
    Arena arena = {0};
    Error error;
    Threads *threads;
    assert_ok(threads_start(&arena, THREADS, &threads, &error), error);
    for (int round = 0; round < 20000; round++) {
        Tally tally = {0};
        int count = round % (MOST_TASKS + 1);
        threads_run(threads, count, count_run, &tally);
        assert_int_equal(tally.clashes, 0);
        for (int index = 0; index < MOST_TASKS; index++)
            assert_int_equal(tally.runs[index], index < count);
    }
    arena_release(&arena);
}

// Succeeds only if all threads are in a task at once. Workers leave late, so the caller sleeps.
static void meet(const void *context, int index, int thread) {
    (void)index;
    Tally *tally = (Tally *)context;
    tally->arrived++;
    for (double end = clock_seconds() + 20; tally->arrived < THREADS && clock_seconds() < end;)
        clock_sleep(1e-4);
    clock_sleep(thread > 0 ? 2e-3 : 0);
    tally->runs[thread] += tally->arrived == THREADS;
}

static void sleeping_threads_are_woken(void **state) {
    (void)state;
    Arena arena = {0};
    Error error;
    Threads *threads;
    assert_ok(threads_start(&arena, THREADS, &threads, &error), error);
    for (int round = 0; round < 5; round++) {
        Tally tally = {0};
        clock_sleep(5e-3);
        threads_run(threads, THREADS, meet, &tally);
        for (int thread = 0; thread < THREADS; thread++)
            assert_int_equal(tally.runs[thread], 1);
    }
    arena_release(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_before_the_call_returns),
        cmocka_unit_test(sleeping_threads_are_woken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
