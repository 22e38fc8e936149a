// Time for deadlines and speeds. No result depends on it.
#pragma once

#include <stdbool.h>
#include <time.h>

static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline void clock_sleep(double seconds) {
    struct timespec pause = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    nanosleep(&pause, NULL);
}

// Paces the remarks on long work: one in each tenth of the time-out, and at least one in 10 s.
typedef struct {
    double interval, last;
} Pace;

static inline Pace pace_start(double timeout_seconds) {
    return (Pace){timeout_seconds < 100 ? timeout_seconds / 10 : 10, clock_seconds()};
}

static inline bool pace_is_due(Pace *pace) {
    double now = clock_seconds();
    if (now - pace->last < pace->interval)
        return false;
    pace->last = now;
    return true;
}
