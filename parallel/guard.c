// Time is counted in the thread's own ticks, so a job that was suspended as a whole goes on.
//
// Inside a blocking call no message can say who is missing. So on one host each guard writes its
// rank's processor time to a roll, a file in the launcher's own folder. MPI polls while it waits,
// so only the count of a rank that is blocked, frozen or never started stands still.
#include "parallel/guard.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// A library shows no progress, so while every rank is alive it gets at least this long.
#define SHORTEST_CALL_SECONDS 20.0
#define LONGEST_TICK_SECONDS 0.25
#define FINISHED UINT64_MAX

struct Guard {
    void (*expired)(const Error *error);
    _Atomic double timeout_seconds;
    _Atomic(const char *) call; // NULL outside one
    atomic_uint calls;
    clockid_t work_clock; // the watched thread's processor time
    pthread_t thread;
    sem_t stop;

    int rank, size;   // the size is 0 if the launcher does not say
    int roll;         // a descriptor, or -1
    uint64_t *counts; // as last read
    double *silences; // the seconds for which each has stood still
    bool *missing;
};

static void sign_roll(const Guard *guard, uint64_t count) {
    if (guard->roll >= 0)
        (void)!pwrite(guard->roll, &count, sizeof count, (off_t)(guard->rank * sizeof count));
}

// Says whether some rank has been silent for the time-out.
static bool call_roll(Guard *guard, double tick, double timeout) {
    bool overdue = false;
    for (int rank = 0; rank < guard->size && guard->roll >= 0; rank++) {
        uint64_t count = 0;
        (void)!pread(guard->roll, &count, sizeof count, (off_t)(rank * sizeof count));
        bool silent = rank != guard->rank && count != FINISHED && count == guard->counts[rank];
        guard->counts[rank] = count;
        guard->silences[rank] = silent ? guard->silences[rank] + tick : 0;
        guard->missing[rank] = guard->silences[rank] > 0.75 * timeout;
        overdue |= guard->silences[rank] > timeout;
    }
    return overdue;
}

// False if the guard is to stop.
static bool rest(Guard *guard, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    long long nanoseconds = until.tv_nsec + (long long)(seconds * 1e9);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    return sem_clockwait(&guard->stop, CLOCK_MONOTONIC, &until) != 0;
}

static void describe_stall(const Guard *guard, const char *call, bool some_missing, Error *error) {
    double timeout = guard->timeout_seconds;
    if (!call) {
        error_set(error, STATUS_BROKEN,
                  "timed out: rank %d is blocked, and made no progress for %g s (see --timeout)",
                  guard->rank, timeout);
    } else if (some_missing) {
        Buffer names = {0};
        world_describe(&(World){.size = guard->size}, guard->missing, &names);
        error_set(error, STATUS_BROKEN,
                  "timed out in %s: %s made no progress for %g s (see --timeout)", call,
                  buffer_text(&names).data, timeout);
        buffer_free(&names);
    } else {
        error_set(error, STATUS_BROKEN, "timed out: %s did not end in %g s (see --timeout)", call,
                  fmax(timeout, SHORTEST_CALL_SECONDS));
    }
}

static bool is_lowest_present(const Guard *guard) {
    for (int rank = 0; rank < guard->rank; rank++)
        if (guard->roll < 0 || !(guard->missing[rank] || guard->counts[rank] == FINISHED))
            return false;
    return true;
}

static uint64_t nanoseconds_used(const Guard *guard) {
    struct timespec used = {0};
    clock_gettime(guard->work_clock, &used);
    return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
}

// Changes whenever the watched thread gets further. Within a call, using the processor is no proof.
static uint64_t position(const Guard *guard, const char *call) {
    return guard->calls + (call ? 0 : nanoseconds_used(guard));
}

static void *watch(void *argument) {
    Guard *guard = argument;
    double stuck = 0, overdue = 0;
    for (uint64_t last_position = 0;;) {
        double timeout = guard->timeout_seconds, tick = fmin(timeout / 8, LONGEST_TICK_SECONDS);
        sign_roll(guard, nanoseconds_used(guard));
        if (!rest(guard, tick))
            return NULL;
        const char *call = guard->call;
        uint64_t now_position = position(guard, call);
        stuck = now_position == last_position ? stuck + tick : 0;
        last_position = now_position;
        bool some_missing = call_roll(guard, tick, timeout);
        // A blocked rank leaves it to those that wait for it, if there are any.
        bool late = call ? some_missing || stuck > fmax(timeout, SHORTEST_CALL_SECONDS)
                         : guard->size != 1 && stuck > timeout + REPORT_GRACE_SECONDS;
        overdue = late ? overdue + tick : 0;
        bool reports_first = call ? is_lowest_present(guard) : guard->rank == 0;
        if (overdue > (reports_first ? 0 : REPORT_GRACE_SECONDS)) {
            Error error = {0};
            describe_stall(guard, call, some_missing, &error);
            guard->expired(&error);
        }
    }
}

int launcher_number(const char *name) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static int open_roll(const Guard *guard) {
    const char *folder = getenv("PMIX_SERVER_TMPDIR");
    if (!folder || guard->size < 2 || launcher_number("OMPI_COMM_WORLD_LOCAL_SIZE") != guard->size)
        return -1;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/lockstep-roll-%s", folder, getenv("PMIX_NAMESPACE"));
    return open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static void stop(void *resource) {
    Guard *guard = resource;
    sem_post(&guard->stop);
    pthread_join(guard->thread, NULL);
    sign_roll(guard, FINISHED);
    if (guard->roll >= 0)
        close(guard->roll);
}

bool guard_start(Arena *arena, Deadline deadline, Guard **out, Error *error) {
    Guard *guard;
    TRY(ALLOC(arena, guard, 1, error));
    guard->expired = deadline.expired;
    guard->timeout_seconds = deadline.timeout_seconds;
    guard->rank = launcher_number("PMIX_RANK");
    guard->size = launcher_number(getenv("OMPI_COMM_WORLD_SIZE") ? "OMPI_COMM_WORLD_SIZE"
                                                                 : "SLURM_STEP_NUM_TASKS");
    TRY(ALLOC(arena, guard->counts, guard->size, error) &&
        ALLOC(arena, guard->silences, guard->size, error) &&
        ALLOC(arena, guard->missing, guard->size, error));
    guard->roll = open_roll(guard);
    pthread_getcpuclockid(pthread_self(), &guard->work_clock);
    sem_init(&guard->stop, 0, 0);
    int failure = pthread_create(&guard->thread, NULL, watch, guard);
    if (failure)
        return BROKEN(error, "cannot start the watchdog's thread: %s", strerror(failure));
    *out = guard;
    return arena_own(arena, stop, guard, error);
}

void guard_set_timeout(Guard *guard, double seconds) {
    if (guard)
        guard->timeout_seconds = seconds;
}

void guard_enter(Guard *guard, const char *call) {
    if (!guard)
        return;
    guard->calls++;
    guard->call = call;
}

void guard_leave(Guard *guard) {
    guard_enter(guard, NULL);
}
