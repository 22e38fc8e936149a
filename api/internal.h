// What is behind the handles of include/lockstep.h, and what every call does first and last.
#pragma once

#include "generate/engine.h"

#include <fenv.h>
#include <lockstep.h>

struct lockstep_job {
    Arena arena;
    World world;
    lockstep_job_options options;
    DeterminismFlags determinism; // without a seed until the first is set or drawn
    int users;                    // the caller, and each open model
    bool in_call, lost;
    fenv_t callers_environment;
};

struct lockstep_model {
    Arena arena;
    lockstep_job *job;
    Runtime runtime;
    ModelSource source;
    Workload settings; // without requests
    Engine engine;
};

// Keeps the message for lockstep_last_error.
lockstep_status api_status(bool succeeded, const Error *error);

// Fails if `pointer` is NULL.
#define REQUIRE(pointer, error) ((pointer) || BAD_INPUT(error, #pointer " is NULL"))

// Copies a caller's struct, which may be NULL or of another release, into ours of `size` bytes.
bool api_read_struct(const void *given, const char *name, void *ours, size_t size, Error *error);

// These enclose a collective call, which gets the floating-point modes that the arithmetic assumes.
bool job_enter(lockstep_job *job, Error *error);
lockstep_status job_leave(lockstep_job *job, bool succeeded, const Error *error);

// These enclose a callback, which gets the caller's modes back.
void job_enter_callback(lockstep_job *job);
void job_leave_callback(lockstep_job *job);

Notices job_notices(lockstep_job *job);

// Collective. `flags` become the job's, with the seed that was drawn if they have none.
bool job_set_determinism(lockstep_job *job, DeterminismFlags flags, Error *error);
