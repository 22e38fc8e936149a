// Runs a command so that nothing it starts outlives it, its time-out or this process.
#pragma once

#include "base/error.h"

typedef struct {
    char *const *arguments, *const *environment; // each ends with NULL
    const char *output_path, *log_path;          // for standard output and standard error
    double timeout_seconds;
} Process;

typedef enum {
    PROCESS_EXITED,      // `code` is its exit code
    PROCESS_KILLED,      // the signal
    PROCESS_NOT_STARTED, // errno
    PROCESS_TIMED_OUT,
    PROCESS_INTERRUPTED,
} ProcessEnd;

typedef struct {
    ProcessEnd end;
    int code;
} ProcessExit;

bool process_run(const Process *process, ProcessExit *ending, Error *error);

// From now on SIGINT, SIGTERM and SIGHUP end the running command and keep others from starting. One
// that is being ignored, as under nohup, stays ignored.
void process_catch_interruptions(void);

// The signal that was caught, or 0.
int process_interruption(void);
