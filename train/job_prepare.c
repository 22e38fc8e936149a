// Builds a job's trainer and loads its weights.
#include "parallel/agreement.h"
#include "train/job.h"

// Below this many weights in a layer, --device auto stays on the CPU.
enum { SMALL_LAYER = 1 << 18 };

// Each rank draws only its own rows, so they compare one draw that all of them make.
static bool agree_on_draws(Job *job, Error *error) {
    ModelSource *source = &job->inputs.source;
    if (source->checkpoint)
        return true;
    runtime_announce_seed(&job->runtime);
    source->seed += fault_fires(&job->runtime.fault, FAULT_SEED, 0, INT32_MAX);
    RandomWords words = random_block((RandomSource){source->seed}, 0);
    return agree_on(job->runtime.world, error, "the random numbers of the initial weights",
                    "%08x%08x", words.word[0], words.word[1]);
}

static size_t tokens_in(BatchShape shape) {
    return (size_t)shape.sequences * (shape.length + 1);
}

static bool check_validation_data(Job *job, Error *error) {
    int count = job->trainer.setup.validation.length + 1;
    bool got;
    TRY(data_read(job->inputs.validation_data, job->tokens, count, false, &got, error));
    return got || BAD_INPUT(error,
                            "the validation data is shorter than one sequence of "
                            "validation.seq_len + 1 (%d) tokens",
                            count);
}

// What each rank does for itself.
static bool prepare_rank(Arena *arena, Job *job, Error *error) {
    const TrainerSetup *setup = &job->trainer.setup;
    size_t tokens = MAX(tokens_in(setup->training), tokens_in(setup->validation));
    return ALLOC(arena, job->tokens, 2 * tokens, error) &&
           (!job->config.validates || check_validation_data(job, error)) &&
           gradient_norm_create(arena, &job->trainer.parameters, &job->norm, error) &&
           parameters_load(&job->trainer.parameters, STATE_WEIGHTS, &job->inputs.source, error);
}

bool job_prepare(Arena *arena, World *world, Notices notices, Job *job, Error *error) {
    Runtime *runtime = &job->runtime;
    ModelSource *source = &job->inputs.source;
    TrainerSetup setup = {0};
    job->saved_step = -1;
    world_set_timeout(world, job->config.runtime.timeout_seconds);
    TRY(world_settle(world, job_plan(job, world->size, notices, &setup, error), error) &&
        job_fetch_inputs(arena, world, &job->config, notices, error) &&
        world_settle(world, job_find_inputs(arena, &job->config, notices, &job->inputs, error),
                     error));
    ModelShape shape = source->config.shape;
    TRY(runtime_start(arena, world, job->config.runtime,
                      (int64_t)shape.hidden * shape.ffn * 3 < SMALL_LAYER, notices, runtime,
                      error) &&
        job_agree_on_settings(job, setup.float8, world, error) &&
        job_describe_step(arena, job, setup.float8, error) &&
        world_settle(world, job_start_float8(job, setup.float8, notices, error), error) &&
        source_agree(world, source, runtime->determinism.seed, error) &&
        agree_on_draws(job, error) &&
        trainer_create(arena, runtime, &source->config, setup, &job->trainer, error) &&
        recorder_start(arena, runtime, &job->trainer.parameters, &job->recorder, error) &&
        world_settle(world, prepare_rank(arena, job, error), error) &&
        (!job->inputs.resumes || job_resume(job, error)));
    return world_settle(world, world->rank != 0 || job_open_outputs(arena, job, error), error) &&
           parameters_publish(&job->trainer.parameters, error);
}
