// Checks a job's settings against its ranks, builds its trainer and loads its state.
#include "base/digest.h"
#include "parallel/agreement.h"
#include "train/checkpoint_folder.h"
#include "train/checkpoint_state.h"
#include "train/job.h"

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

static bool count_microbatches(Job *job, Notices notices, Error *error) {
    const JobConfig *config = &job->config;
    int data_ranks = config->degrees.replicas * config->degrees.shards,
        local = config->data.local_batch;
    bool exact = config->runtime.determinism.deterministic;
    int by_default = exact ? DETERMINISTIC_MICROBATCHES : data_ranks;
    if (config->global_batch >= 0 &&
        (config->global_batch == 0 || config->global_batch % local != 0))
        return BAD_INPUT(error,
                         "training.global_batch_size (%d) must be a positive multiple of "
                         "training.local_batch_size (%d)",
                         config->global_batch, local);
    job->microbatches = config->global_batch < 0 ? by_default : config->global_batch / local;
    job->validation_microbatches =
        config->validation_steps < 0 ? 0 : config->validation_steps * by_default;
    if (config->validates && config->validation_steps == 0)
        return BAD_INPUT(error, "validation.steps must be positive, or -1 for all the data");
    if (config->optimizer.early_step && job->microbatches > data_ranks)
        return BAD_INPUT(
            error,
            "optimizer.early_step_in_backward cannot accumulate %d microbatches on %d "
            "data-parallel "
            "ranks; set training.global_batch_size to %d, or training.local_batch_size to %d",
            job->microbatches, data_ranks, local * data_ranks, local * job->microbatches);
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
    TRY(degrees_resolve(&config->degrees, ranks, error) &&
        count_microbatches(job, notices, error) &&
        check_checkpoint_settings(&config->checkpoint, error));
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
    uint64_t held_out =
        inputs->validation_data ? data_position(inputs->validation_data).data_digest : 0;
    return agree_on(world, error, "activation_checkpoint.selective_ac_option", "%s",
                    job->config.recompute_option) &&
           agree_on(world, error, "checkpoint.exclude_from_loading", "%s",
                    job->config.checkpoint.excluded ? job->config.checkpoint.excluded : "unset") &&
           agree_on(world, error, "the step to resume from", "%d",
                    inputs->resumes ? inputs->source.manifest->step : 0) &&
           agree_on(world, error, "the data or the tokenizer",
                    "digests " DIGEST_FORMAT " and " DIGEST_FORMAT,
                    data_position(inputs->data).data_digest, held_out);
}

static bool resume(Job *job, Error *error) {
    const ModelSource *source = &job->inputs.source;
    const Manifest *manifest = source->manifest;
    job->step = manifest->step;
    notice(job->runtime.notices, "resuming from %s", source->name);
    if (manifest->resumable && !job_excludes(&job->config, "dataloader")) {
        if (manifest->position.data_digest != data_position(job->inputs.data).data_digest)
            return world_settle(
                job->runtime.world,
                BAD_INPUT(
                    error,
                    "%s was trained on other data or with another tokenizer; to go on with "
                    "this data from its start, set checkpoint.exclude_from_loading to dataloader",
                    source->name),
                error);
        data_seek(job->inputs.data, manifest->position);
    }
    if (!manifest->resumable || job_excludes(&job->config, "optimizer"))
        return true;
    job->optimizer_steps = manifest->optimizer_steps;
    return checkpoint_load_optimizer(&job->trainer.parameters, source, error);
}

static bool load_weights(Arena *arena, Job *job, Error *error) {
    const TrainerSetup *setup = &job->trainer.setup;
    size_t tokens = MAX((size_t)setup->training.sequences * (setup->training.length + 1),
                        (size_t)setup->validation.sequences * (setup->validation.length + 1));
    ModelSource source = job->inputs.source;
    if (!source.checkpoint)
        runtime_announce_seed(&job->runtime);
    // Only the initial weights are drawn, so that is where a wrong seed can act.
    source.seed += !source.checkpoint && fault_fires(&job->runtime.fault, FAULT_SEED, 0, INT32_MAX);
    return ALLOC(arena, job->tokens, 2 * tokens, error) &&
           gradient_norm_create(arena, &job->trainer.parameters, &job->norm, error) &&
           parameters_load(&job->trainer.parameters, STATE_WEIGHTS, &source, error);
}

static bool saves(const JobConfig *config) {
    return config->checkpoint.enabled && !config->checkpoint.load_only;
}

static bool open_outputs(Arena *arena, Job *job, Error *error) {
    const JobConfig *config = &job->config;
    return (!saves(config) || checkpoints_lock(arena, job->inputs.checkpoint_folder, error)) &&
           (config->checkpoint.create_seed ||
            metrics_open(arena, config->dump_folder, job->step, &job->metrics, error));
}

bool job_prepare(Arena *arena, World *world, Notices notices, Job *job, Error *error) {
    Runtime *runtime = &job->runtime;
    ModelSource *source = &job->inputs.source;
    TrainerSetup setup = {0};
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
    SaveRequest request = {job->inputs.checkpoint_folder,
                           settings->keep_latest,
                           {job->step, job->step > 0 && !exports, job->optimizer_steps,
                            data_position(job->inputs.data)},
                           exports && job->step > 0 ? settings->export_format : FORMAT_F32,
                           &job->inputs.tokenizer_files};
    TRY(checkpoint_save(&job->trainer.parameters, &job->recorder.reader, request, error));
    notice(job->runtime.notices, "saved %s/step-%d%s", request.folder, job->step,
           request.manifest.resumable ? "" : " (the model only)");
    return true;
}
