// Errors, jobs and determinism.
#include "api/internal.h"

#include "base/numbers.h"
#include "base/progress.h"

#include <stdio.h>
#include <stdlib.h>

enum { LARGEST_STRUCT = 4096 };

static _Thread_local char last_message[sizeof((Error){0}.message)];

const char *lockstep_version(void) {
    return LOCKSTEP_VERSION;
}

const char *lockstep_last_error(void) {
    return last_message;
}

lockstep_status api_status(bool succeeded, const Error *error) {
    if (succeeded)
        return LOCKSTEP_OK;
    snprintf(last_message, sizeof last_message, "%s", error->message);
    return (lockstep_status)error->status;
}

bool api_read_struct(const void *given, const char *name, void *ours, size_t size, Error *error) {
    memset(ours, 0, size);
    if (!given)
        return true;
    size_t their_size = *(const size_t *)given;
    // The sizeof of a pointer to the struct would leave every member unread.
    if (their_size <= sizeof(void *) || their_size % sizeof(size_t) != 0 ||
        their_size > LARGEST_STRUCT)
        return BAD_INPUT(error, "the size of a %s must be its sizeof, not %zu", name, their_size);
    for (size_t i = size; i < their_size; i++)
        if (((const char *)given)[i] != 0)
            return BAD_INPUT(error, "a %s sets a member that lockstep " LOCKSTEP_VERSION " lacks",
                             name);
    memcpy(ours, given, MIN(size, their_size));
    return true;
}

void job_enter_callback(lockstep_job *job) {
    progress_listen((ProgressListener){0});
    fesetenv(&job->callers_environment);
}

// A program that rounds otherwise or flushes subnormal numbers would get other bits.
void job_leave_callback(lockstep_job *job) {
    fegetenv(&job->callers_environment);
    fesetenv(FE_DFL_ENV);
    world_listen_to_progress(&job->world);
}

bool job_enter(lockstep_job *job, Error *error) {
    TRY(REQUIRE(job, error));
    if (job->in_call)
        return BAD_INPUT(error, "a callback cannot make a collective call on its own job");
    if (job->lost)
        return BROKEN(error, "an earlier failure left the job's ranks out of step");
    job->in_call = true;
    job_leave_callback(job);
    return true;
}

lockstep_status job_leave(lockstep_job *job, bool succeeded, const Error *error) {
    job->in_call = false;
    job->lost |= !succeeded && !error->shared && job->world.size > 1;
    job_enter_callback(job);
    return api_status(succeeded, error);
}

static void pass_on_notice(void *context, const char *message) {
    lockstep_job *job = context;
    if (!job->options.on_notice)
        return;
    job_enter_callback(job);
    job->options.on_notice(job->options.context, message);
    job_leave_callback(job);
}

Notices job_notices(lockstep_job *job) {
    return (Notices){pass_on_notice, job};
}

static bool open_job(const lockstep_job_options *given, lockstep_job *job, Error *error) {
    lockstep_job_options *options = &job->options;
    TRY(api_read_struct(given, "lockstep_job_options", options, sizeof *options, error));
    double timeout = options->timeout_seconds;
    if (!(timeout >= 0))
        return BAD_INPUT(error, "timeout_seconds is %g, and must be at least 0", timeout);
    job->determinism.arithmetic = ARITHMETIC_UNSET;
    return world_attach(&job->arena, options->communicator,
                        timeout > 0 ? timeout : DEFAULT_TIMEOUT_SECONDS, &job->world, error);
}

lockstep_status lockstep_job_open(const lockstep_job_options *options, lockstep_job **job) {
    Error error = {0};
    if (!REQUIRE(job, &error))
        return api_status(false, &error);
    if (!(*job = calloc(1, sizeof **job)))
        return api_status(BROKEN(&error, "out of memory"), &error);
    (*job)->users = 1;
    if (open_job(options, *job, &error))
        return LOCKSTEP_OK;
    lockstep_job_close(*job);
    *job = NULL;
    return api_status(false, &error);
}

int lockstep_job_is_lost(const lockstep_job *job) {
    return job && job->lost;
}

// MPI may yet write to a lost job's memory.
void lockstep_job_close(lockstep_job *job) {
    if (!job || job->lost || --job->users > 0)
        return;
    arena_release(&job->arena);
    free(job);
}

bool job_set_determinism(lockstep_job *job, DeterminismFlags flags, Error *error) {
    Determinism determinism;
    TRY(set_determinism(&job->world, flags, &determinism, error));
    job->determinism = flags;
    job->determinism.seed = (OptionalSeed){true, determinism.seed};
    return true;
}

static bool read_determinism(const lockstep_determinism *given, DeterminismFlags *flags,
                             Error *error) {
    lockstep_determinism options;
    TRY(api_read_struct(given, "lockstep_determinism", &options, sizeof options, error));
    *flags = (DeterminismFlags){{options.seed != NULL, options.seed ? *options.seed : 0},
                                options.arithmetic != NULL,
                                ARITHMETIC_UNSET};
    return !options.arithmetic || choice_parse("arithmetic", arithmetic_names, options.arithmetic,
                                               &flags->arithmetic, error);
}

lockstep_status lockstep_set_determinism(lockstep_job *job, const lockstep_determinism *options,
                                         uint64_t *seed) {
    Error error = {0};
    if (!job_enter(job, &error))
        return api_status(false, &error);
    DeterminismFlags flags = {0};
    bool set = world_settle(&job->world, read_determinism(options, &flags, &error), &error) &&
               job_set_determinism(job, flags, &error);
    if (set && seed)
        *seed = job->determinism.seed.value;
    return job_leave(job, set, &error);
}
