#include "bench/bandwidth.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <stdint.h>
#include <string.h>

enum { CACHE_LINE = 64, TASK_BYTES = 4 << 20, REPEATS = 4 };

typedef struct {
    char *memory;
    size_t streams, prefetch_bytes;
} Read;

// One word of a line brings in all of it, so this needs no particular instruction set.
static void read_part(const void *context, int index, int thread) {
    (void)thread;
    Read read = *(const Read *)context;
    const char *part = read.memory + (size_t)index * TASK_BYTES;
    // The streams are out of step, lest they all fall into the same set of the cache.
    size_t length = TASK_BYTES / read.streams, skew = (size_t)17 * CACHE_LINE;
    for (size_t offset = 0; offset < length; offset += CACHE_LINE)
        for (size_t stream = 0; stream < read.streams; stream++) {
            const char *line = part + stream * length + ((offset + stream * skew) & (length - 1));
            if (read.prefetch_bytes)
                __builtin_prefetch(line + read.prefetch_bytes);
            (void)*(const volatile uint64_t *)line;
        }
}

static double best_cpu_seconds(Device *device, char *memory, size_t bytes) {
    static const size_t distances[] = {0, 1024, 4096};
    memset(memory, 1, bytes); // untouched pages would all be the same one
    double best = 1e9;
    for (int repeat = 0; repeat < REPEATS; repeat++)
        for (size_t streams = 1; streams <= 8; streams *= 2)
            for (size_t i = 0; i < COUNT_OF(distances); i++) {
                double start = clock_seconds();
                threads_run(device->threads, (int)(bytes / TASK_BYTES), read_part,
                            &(Read){memory, streams, distances[i]});
                double seconds = clock_seconds() - start;
                best = MIN(best, seconds);
            }
    return best;
}

// Copying one half over the other reads or writes every byte once.
static bool best_gpu_seconds(Device *device, char *memory, size_t bytes, double *best,
                             Error *error) {
    *best = 1e9;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double start = clock_seconds();
        for (int i = 0; i < REPEATS; i++)
            device_copy_bytes(device, memory, memory + bytes / 2, bytes / 2);
        TRY(device_finish(device, 60, error));
        double seconds = (clock_seconds() - start) / REPEATS;
        *best = MIN(*best, seconds);
    }
    return true;
}

static bool best_seconds(Device *device, char *memory, size_t bytes, double *best, Error *error) {
    if (device->kind == DEVICE_CUDA)
        return best_gpu_seconds(device, memory, bytes, best, error);
    *best = best_cpu_seconds(device, memory, bytes);
    return true;
}

bool measure_bandwidth(Device *device, double *bytes_per_second, Error *error) {
    Arena arena = {0};
    size_t bytes = (size_t)(device->kind == DEVICE_CUDA ? 4 : 1) << 30;
    char *memory = device->alloc(device, &arena, bytes, error);
    double seconds = 1;
    bool measured = memory && best_seconds(device, memory, bytes, &seconds, error);
    *bytes_per_second = (double)bytes / seconds;
    arena_release(&arena);
    return measured;
}
