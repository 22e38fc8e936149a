// A training job's settings, under torchtitan's names in TOML and on the command line.
#pragma once

#include "model/float8.h"
#include "parallel/mesh.h"
#include "parallel/runtime.h"

typedef enum { OPTIMIZER_ADAMW, OPTIMIZER_ADAM } OptimizerKind;
typedef enum { DECAY_LINEAR, DECAY_SQRT, DECAY_COSINE } DecayKind;
typedef enum {
    RECOMPUTE_NONE,
    RECOMPUTE_SELECTIVE,
    RECOMPUTE_FULL,
    RECOMPUTE_BUDGET
} RecomputeMode;
typedef enum { RESHARD_DEFAULT, RESHARD_ALWAYS, RESHARD_NEVER } ReshardMode;

typedef struct {
    int kind; // an OptimizerKind
    double rate, beta1, beta2, epsilon, weight_decay, max_norm;
    bool early_step;
} OptimizerSettings;

typedef struct {
    int steps, warmup_steps;
    double decay_ratio; // negative: all steps after the warm-up
    int decay;          // a DecayKind
    double least_factor;
} Schedule;

typedef struct {
    const char *name, *path;
    int local_batch, length;
} DataSettings;

typedef struct {
    bool enabled, create_seed, save_first_step, load_only;
    const char *folder, *initial_path, *excluded;
    bool initial_model_only, initial_in_hf, last_model_only;
    int interval, keep_latest, load_step;
    int export_format; // a Format
} CheckpointSettings;

typedef struct {
    const char *converters;
    Float8Plan plan; // `enabled` is the old key, which a converter implies
    bool emulates, gathers, precomputes, recomputes;
} Float8Settings;

typedef struct {
    const char *config_file, *dump_folder, *description;
    bool print_config, dry_run;
    int log_interval;
    const char *flavor, *assets_path;
    OptimizerSettings optimizer;
    Schedule schedule;
    DataSettings data, validation_data;
    int global_batch;
    bool validates;
    int validation_interval, validation_steps;
    Degrees degrees;
    int reshard;   // a ReshardMode
    int recompute; // a RecomputeMode
    const char *recompute_option;
    Float8Settings float8;
    CheckpointSettings checkpoint;
    RuntimeOptions runtime;
    OptionList foreign; // torchtitan's keys that lockstep lacks
} JobConfig;

// Their values are a JobConfig.
extern const Option job_option_table[], foreign_option_table[];

// PyTorch's names, in the order of Format, then NULL.
extern const char *const torch_dtype_names[];

// torchtitan's defaults under the settings of a TOML file; with a NULL path, of the built-in one.
bool job_config_read(Arena *arena, const char *path, JobConfig *config, Error *error);

// Refuses a foreign key that would change the result, and gives notice of the other ones.
bool job_config_check_foreign(const JobConfig *config, Notices notices, Error *error);

// The text of assets/train.toml.
Text job_config_builtin(void);
