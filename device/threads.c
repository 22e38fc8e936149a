#include "device/threads.h"

#include <omp.h>

struct Threads {
    int count;
};

bool threads_start(Arena *arena, int count, Threads **threads, Error *error) {
    TRY(ALLOC(arena, *threads, 1, error));
    (*threads)->count = count;
    return true;
}

int threads_count(const Threads *threads) {
    return threads->count;
}

void threads_run(Threads *threads, int task_count, Task task, const void *context) {
    if (threads->count == 1 || task_count <= 1) {
        for (int index = 0; index < task_count; index++)
            task(context, index, 0);
        return;
    }
#pragma omp parallel for num_threads(threads->count) schedule(dynamic)
    for (int index = 0; index < task_count; index++)
        task(context, index, omp_get_thread_num());
}
