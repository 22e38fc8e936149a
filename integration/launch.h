// Turns a step into a command line and an environment.
#pragma once

#include "integration/suite.h"

// The same for all steps of a suite.
typedef struct {
    const char *program;  // lockstep itself
    const char *launcher; // with {ranks}; NULL for mpirun
    const char *device;   // or NULL
    const char *suite_folder;
} Launcher;

typedef struct {
    const Step *step;
    int ranks;
    Words variation;
    bool as_reference; // on the CPU's reference kernels, and without a planted fault
    const char *dir, *trace_folder;
    int trace_level;
    const char *trace_values; // SEQ,STEP,NAME, or NULL
} Launch;

typedef struct {
    char **arguments, **environment; // each ends with NULL
    const char *line;                // the same for sh
} CommandLine;

// Removes from this process's environment what an enclosing job's launcher left there, which would
// make it, or a step, pass for one of that job's ranks.
void launcher_forget_job(void);

bool launcher_check(const Launcher *launcher, Error *error);

bool launch_command(Arena *arena, const Launcher *launcher, const Launch *launch,
                    CommandLine *command, Error *error);

// The value that a step ends up with for a flag such as "--device", or NULL.
const char *launch_flag(const Step *step, Words variation, const char *flag);
