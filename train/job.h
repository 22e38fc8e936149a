// A training job, from its config to its last checkpoint.
#pragma once

#include "model/tokenizer_files.h"
#include "train/data.h"
#include "train/metrics.h"
#include "train/optimizer.h"
#include "train/recorder.h"
#include "train/trainer.h"

// What a job starts from, found before any rank work.
typedef struct {
    const char *checkpoint_folder;
    ModelSource source;
    bool resumes; // `source` is a checkpoint whose step, optimizer state and data position count
    bool in_own_folder;   // and it lies in `checkpoint_folder`
    uint64_t data_digest; // of all the data and the tokenizer
    Tokenizer *tokenizer;
    TokenizerFiles tokenizer_files;
    Data *data, *validation_data;
} JobInputs;

typedef struct {
    JobConfig config;
    JobInputs inputs;
    Runtime runtime;
    Trainer trainer;
    Recorder recorder;
    GradientNorm norm;
    MetricsFile metrics; // rank 0's

    int microbatches;            // in a step
    int validation_microbatches; // in a validation, unless its data ends first
    int32_t *tokens;             // a microbatch, and room to read another rank's
    const char *step_shape;      // in words, for the log and for a job that resumes
    int saved_step; // the latest in the checkpoint folder that this run descends from; -1 for none
    int step, optimizer_steps; // done so far
} Job;

// Checks the settings that depend on nothing else.
bool job_check_config(const JobConfig *config, Error *error);

// The same for model.flavor, unless the job starts from a model of its own.
bool job_check_flavor(Arena *arena, const JobConfig *config, Error *error);

// The same for float8, which also gives the plan; and the checks that need the model and the
// device.
bool job_check_float8(const JobConfig *config, Float8Plan *plan, Error *error);
bool job_start_float8(const Job *job, Float8Plan plan, Notices notices, Error *error);

// Collective. Downloads the model and the tokenizer, if they have hub names.
bool job_fetch_inputs(Arena *arena, World *world, const JobConfig *config, Notices notices,
                      Error *error);

// Finds the model, the tokenizer and the data. It uses no other rank.
bool job_find_inputs(Arena *arena, const JobConfig *config, Notices notices, JobInputs *inputs,
                     Error *error);

// Whether checkpoint.exclude_from_loading names this part.
bool job_excludes(const JobConfig *config, const char *part);

// Collective. Takes a job whose config is set to the point where it can step.
bool job_prepare(Arena *arena, World *world, Notices notices, Job *job, Error *error);

// Parts of job_prepare. Agreeing and resuming are collective, and the outputs are rank 0's.
bool job_plan(Job *job, int ranks, Notices notices, TrainerSetup *setup, Error *error);
bool job_describe_step(Arena *arena, Job *job, Float8Plan float8, Error *error);
bool job_agree_on_settings(const Job *job, Float8Plan float8, World *world, Error *error);
bool job_resume(Job *job, Error *error);
bool job_open_outputs(Arena *arena, Job *job, Error *error);

// Collective. Runs the next step, with its validation if one is due, and checks that ranks agree.
bool job_step(Job *job, StepMetrics *metrics, Error *error);

// Collective. Saves a checkpoint if one is due after the steps done.
bool job_save_if_due(Job *job, Error *error);
