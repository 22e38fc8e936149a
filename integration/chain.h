// Runs a test's steps one after another in one folder, and checks each as it ends.
#pragma once

#include "integration/launch.h"
#include "integration/results.h"

// Hears of each step before it starts.
typedef struct {
    void (*on_step)(void *context, const Test *test, const Run *run, const Step *step);
    void *context;
} Progress;

typedef struct {
    Arena *arena;
    const Launcher *launcher;
    Progress progress;
    int gpu_ranks; // what RANKS_OF_GPUS stands for
    const Test *test;
    const char *test_folder;
} Workbench;

// Runs and checks the steps up to `last_step`, with `golden` as the reference if there is one, or
// else the first of `earlier` that passed the step.
typedef struct {
    int last_step;
    const char *golden;
    const Run *earlier;
    int earlier_count;
    int first_earlier; // those before it are passed over
} Plan;

bool chain_run(const Workbench *bench, Plan plan, Run *run, Error *error);

// Checks the plan's last step again, against other runs. Later steps are forgotten.
bool chain_recheck(const Workbench *bench, Plan plan, Run *run, Error *error);

// The pieces of chain_run, for a rerun. The first makes the run's folders.
bool chain_begin(const Workbench *bench, Run *run, Error *error);

// Runs the next step without reading its trace. `values` may be NULL.
bool chain_launch(const Workbench *bench, Run *run, int trace_level, const char *values,
                  Error *error);

// Where a run's steps share their files: {dir}.
const char *chain_dir(const Workbench *bench, const Run *run, Error *error);

// The trace of one of a run's steps. No folder means an error.
TraceSource chain_source(const Workbench *bench, const Run *run, int step, Error *error);

// Whether the run got through this step.
static inline bool chain_passed(const Run *run, int step) {
    return step < run->step_count && step_passed(&run->steps[step]);
}
