// Whether a test can run on this machine.
#pragma once

#include "integration/launch.h"

// Starts as {launcher, most_ranks}. GPUs are counted only if a test asks about them.
typedef struct {
    const Launcher *launcher;
    int most_ranks; // 0 for no limit
    bool counted;
    int gpus;
    const char *why_no_gpu;
} Machine;

// What RANKS_OF_GPUS stands for, once a test that has it has passed machine_lacks.
int machine_gpu_ranks(const Machine *machine);

// Sets `reason` to why the test must be skipped, or to NULL.
bool machine_lacks(Arena *arena, Machine *machine, const Test *test, const char **reason,
                   Error *error);
