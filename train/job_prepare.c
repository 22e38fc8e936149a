// Checks a job's settings against its ranks, builds its trainer and loads its state.
#include "base/digest.h"
#include "parallel/agreement.h"
#include "train/checkpoint_state.h"
#include "train/job.h"

#include <stdio.h>

// torchtitan's default run has this many ranks, each with one microbatch.
enum { DETERMINISTIC_MICROBATCHES = 8 };

// Below this many weights in a layer, --device auto stays on the CPU.
enum { SMALL_LAYER = 1 << 18 };

static bool read_recompute_interval(const JobConfig *config, int *every, Error *error) {
    static const Option interval = {"", OPTION_INT, 0, .low = 1, .high = INT32_MAX};
    *every = config->recompute == RECOMPUTE_NONE ? 0 : config->recompute == RECOMPUTE_FULL ? 1 : 2;
    return config->recompute != RECOMPUTE_SELECTIVE ||
           strcmp(config->recompute_option, "op") == 0 ||
           option_set(&interval, every,
                      "activation_checkpoint.selective_ac_option, unless it is op,",
                      config->recompute_option, error);
}

static bool check_checkpoint_settings(const CheckpointSettings *settings, Error *error) {
    if (settings->keep_latest == 1)
        return BAD_INPUT(error, "checkpoint.keep_latest_k must be 0 (keep all) or at least 2");
    if (!settings->enabled && (settings->create_seed || settings->load_step >= 0))
        return BAD_INPUT(error, "checkpoint.%s needs checkpoint.enable",
                         settings->create_seed ? "create_seed_checkpoint" : "load_step");
    if (settings->create_seed && settings->load_only)
        return BAD_INPUT(error,
                         "checkpoint.create_seed_checkpoint cannot go with checkpoint.load_only");
    for (const char *rest = settings->excluded; rest && *rest; rest += strspn(rest, ", ")) {
        Text part = {rest, strcspn(rest, ", ")};
        if (!text_is(part, "optimizer") && !text_is(part, "dataloader") &&
            !text_is(part, "lr_scheduler"))
            return BAD_INPUT(error,
                             "checkpoint.exclude_from_loading takes optimizer, dataloader and "
                             "lr_scheduler, not '%.*s'",
                             (int)part.size, part.data);
        rest += part.size;
    }
    return true;
}

bool job_check_config(const JobConfig *config, Error *error) {
    int local = config->data.local_batch, every;
    if (config->global_batch >= 0 &&
        (config->global_batch == 0 || config->global_batch % local != 0))
        return BAD_INPUT(error,
                         "training.global_batch_size (%d) must be a positive multiple of "
                         "training.local_batch_size (%d)",
                         config->global_batch, local);
    if (config->validates && config->validation_steps == 0)
        return BAD_INPUT(error, "validation.steps must be positive, or -1 for all the data");
    return check_checkpoint_settings(&config->checkpoint, error) &&
           read_recompute_interval(config, &every, error);
}

static bool count_microbatches(Job *job, Notices notices, Error *error) {
    const JobConfig *config = &job->config;
    int data_ranks = config->degrees.replicas * config->degrees.shards,
        local = config->data.local_batch;
    bool exact = config->runtime.determinism.deterministic;
    int by_default = exact ? DETERMINISTIC_MICROBATCHES : data_ranks;
    job->microbatches = config->global_batch < 0 ? by_default : config->global_batch / local;
    job->validation_microbatches =
        (int)MIN(MAX((int64_t)config->validation_steps * by_default, 0), INT32_MAX / 2);
    snprintf(job->shape, sizeof job->shape, "%d x %d sequences of %d tokens in %s",
             job->microbatches, local, config->data.length, dtype_names[config->runtime.dtype]);
    if (config->optimizer.early_step && job->microbatches > data_ranks)
        return BAD_INPUT(error,
                         "optimizer.early_step_in_backward cannot accumulate %d microbatches on %d "
                         "data-parallel ranks; set training.global_batch_size to %d, which is "
                         "training.local_batch_size for each rank",
                         job->microbatches, data_ranks, local * data_ranks);
    if (config->global_batch < 0 && exact)
        notice(notices,
               "training.global_batch_size is unset; with --deterministic it is %d (%d "
               "microbatches) on any layout",
               local * by_default, by_default);
    if (config->optimizer.early_step && config->optimizer.max_norm > 0)
        notice(notices, "gradient clipping (training.max_norm) is off, because of "
                        "optimizer.early_step_in_backward");
    return true;
}

static bool check_settings(Job *job, int ranks, Notices notices, TrainerSetup *setup,
                           Error *error) {
    JobConfig *config = &job->config;
    TRY(degrees_resolve(&config->degrees, ranks, error) && count_microbatches(job, notices, error));
    DataSettings validation = config->validates ? config->validation_data : (DataSettings){0};
    *setup = (TrainerSetup){
        .degrees = config->degrees,
        .parameters = {.trains = true,
                       .keeps_gradients = !config->optimizer.early_step,
                       .accumulates = job->microbatches > 1 || ranks > config->degrees.tensor},
        .streams_layers = config->degrees.shards > 1 && config->reshard != RESHARD_NEVER,
        .training = {config->data.local_batch, config->data.length},
        .validation = {validation.local_batch, validation.length},
        .records = recorder_sink(&job->recorder),
    };
    return read_recompute_interval(config, &setup->recompute_every, error);
}

// Paths may differ between hosts; what they hold is compared instead.
static bool agree_on_settings(const Job *job, World *world, Error *error) {
    for (const Option *option = job_option_table; option->name; option++) {
        char value[64];
        option_format(option, &job->config, value, sizeof value);
        TRY(option->kind == OPTION_STRING ||
            agree_on(world, error, option->name, "%s", *value ? value : "unset"));
    }
    const JobInputs *inputs = &job->inputs;
    return agree_on(world, error, "activation_checkpoint.selective_ac_option", "%s",
                    job->config.recompute_option) &&
           agree_on(world, error, "checkpoint.exclude_from_loading", "%s",
                    job->config.checkpoint.excluded ? job->config.checkpoint.excluded : "unset") &&
           agree_on(world, error, "the step to resume from", "%d",
                    inputs->resumes ? inputs->source.manifest->step : 0) &&
           agree_on(world, error, "the data or the tokenizer", "digest " DIGEST_FORMAT,
                    inputs->data_digest);
}

static bool resume_data(Job *job, Error *error) {
    const ModelSource *source = &job->inputs.source;
    DataPosition position = source->manifest->position;
    uint64_t digest;
    TRY(data_digest(job->inputs.data, position, &digest, error));
    data_seek(job->inputs.data, position);
    return digest == position.data_digest ||
           BAD_INPUT(
               error,
               "%s was trained on other data or with another tokenizer; to go on with this data "
               "from its start, set checkpoint.exclude_from_loading to dataloader",
               source->name);
}

static bool resume(Job *job, Error *error) {
    const ModelSource *source = &job->inputs.source;
    const Manifest *manifest = source->manifest;
    Notices notices = job->runtime.notices;
    job->step = manifest->step;
    job->saved_step = job->inputs.in_own_folder ? job->step : -1;
    notice(notices, "resuming from %s", source->name);
    if (manifest->resumable && strcmp(manifest->step_shape, job->shape) != 0)
        notice(notices, "a step was %s, and is now %s", manifest->step_shape, job->shape);
    if (job_excludes(&job->config, "lr_scheduler"))
        notice(notices, "the schedule has no state to exclude: the rate follows the step's number");
    if (manifest->resumable && !job_excludes(&job->config, "dataloader"))
        TRY(world_settle(job->runtime.world, resume_data(job, error), error));
    if (!manifest->resumable || job_excludes(&job->config, "optimizer"))
        return true;
    job->optimizer_steps = manifest->optimizer_steps;
    return checkpoint_load_optimizer(&job->trainer.parameters, source, error);
}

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

static bool load_weights(Arena *arena, Job *job, Error *error) {
    const TrainerSetup *setup = &job->trainer.setup;
    size_t tokens = MAX((size_t)setup->training.sequences * (setup->training.length + 1),
                        (size_t)setup->validation.sequences * (setup->validation.length + 1));
    bool validates = job->config.validates;
    TRY(ALLOC(arena, job->tokens, 2 * tokens, error) &&
        (!validates || data_read(job->inputs.validation_data, job->tokens,
                                 setup->validation.length + 1, false, &validates, error)));
    if (validates != job->config.validates)
        return BAD_INPUT(error,
                         "the validation data is shorter than one sequence of validation.seq_len + "
                         "1 (%d) tokens",
                         setup->validation.length + 1);
    return gradient_norm_create(arena, &job->trainer.parameters, &job->norm, error) &&
           parameters_load(&job->trainer.parameters, STATE_WEIGHTS, &job->inputs.source, error);
}

static bool saves(const JobConfig *config) {
    return config->checkpoint.enabled && !config->checkpoint.load_only;
}

// Lines past the latest checkpoint are about to be made again; any others would be lost.
static bool open_outputs(Arena *arena, Job *job, Error *error) {
    const JobConfig *config = &job->config;
    const char *folder = job->inputs.checkpoint_folder;
    int *steps, count;
    TRY((!saves(config) || checkpoints_lock(arena, folder, error)) &&
        checkpoints_list(arena, folder, &steps, &count, error));
    return config->checkpoint.create_seed || job->step >= config->schedule.steps ||
           metrics_open(arena, config->dump_folder, job->step,
                        count > 0 && steps[count - 1] > job->step, job->runtime.notices,
                        &job->metrics, error);
}

bool job_prepare(Arena *arena, World *world, Notices notices, Job *job, Error *error) {
    Runtime *runtime = &job->runtime;
    ModelSource *source = &job->inputs.source;
    TrainerSetup setup = {0};
    job->saved_step = -1;
    world_set_timeout(world, job->config.runtime.timeout_seconds);
    TRY(world_settle(world,
                     check_settings(job, world->size, notices, &setup, error) &&
                         job_find_inputs(arena, &job->config, notices, &job->inputs, error),
                     error));
    ModelShape shape = source->config.shape;
    TRY(runtime_start(arena, world, job->config.runtime,
                      (int64_t)shape.hidden * shape.ffn * 3 < SMALL_LAYER, notices, runtime,
                      error) &&
        agree_on_settings(job, world, error) &&
        source_agree(world, source, runtime->determinism.seed, error) &&
        agree_on_draws(job, error) &&
        trainer_create(arena, runtime, &source->config, setup, &job->trainer, error) &&
        recorder_start(arena, runtime, &job->trainer.parameters, &job->recorder, error) &&
        world_settle(world, load_weights(arena, job, error), error) &&
        (!job->inputs.resumes || resume(job, error)));
    return world_settle(world, world->rank != 0 || open_outputs(arena, job, error), error) &&
           parameters_publish(&job->trainer.parameters, error);
}

bool job_save_if_due(Job *job, Error *error) {
    const CheckpointSettings *settings = &job->config.checkpoint;
    bool last = job->step == job->config.schedule.steps,
         exports = last && settings->last_model_only;
    if (!saves(&job->config) || !(last || job->step % settings->interval == 0 ||
                                  (job->step == 1 && settings->save_first_step)))
        return true;
    SaveRequest request = {.commit = {job->inputs.checkpoint_folder, job->saved_step,
                                      settings->keep_latest, job->runtime.notices},
                           .manifest = {job->step, job->step > 0 && !exports, job->optimizer_steps,
                                        data_position(job->inputs.data), job->shape},
                           .format =
                               exports && job->step > 0 ? settings->export_format : FORMAT_F32,
                           .tokenizer = &job->inputs.tokenizer_files};
    DataPosition *position = &request.manifest.position;
    TRY(world_settle(job->runtime.world,
                     data_digest(job->inputs.data, *position, &position->data_digest, error),
                     error) &&
        checkpoint_save(&job->trainer.parameters, &job->recorder.reader, request, error));
    job->saved_step = job->step;
    notice(job->runtime.notices, "saved %s/step-%d%s", request.commit.folder, job->step,
           request.manifest.resumable ? "" : " (the model only)");
    return true;
}
