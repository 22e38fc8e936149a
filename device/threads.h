// A rank's CPU threads.
#pragma once

#include "base/arena.h"

typedef struct Threads Threads;

// `thread` is below threads_count, and no two tasks that run at once have the same one.
typedef void (*Task)(const void *context, int index, int thread);

// `count` includes the calling thread.
bool threads_start(Arena *arena, int count, Threads **threads, Error *error);
int threads_count(const Threads *threads);

// Runs task(context, index, thread) for every index below `task_count`, in any order, and waits.
void threads_run(Threads *threads, int task_count, Task task, const void *context);
