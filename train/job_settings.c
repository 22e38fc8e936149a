// Checks a job's settings, alone and against its ranks.
#include "base/digest.h"
#include "parallel/agreement.h"
#include "train/job.h"

// torchtitan's default run has this many ranks, each with one microbatch.
enum { DETERMINISTIC_MICROBATCHES = 8 };
enum { MOST_MICROBATCHES = INT32_MAX / 2 }; // with room to count past it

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
    const char *rest = settings->excluded;
    for (Text part; text_next_item(&rest, &part);)
        if (!text_is(part, "optimizer") && !text_is(part, "dataloader") &&
            !text_is(part, "lr_scheduler"))
            return BAD_INPUT(error,
                             "checkpoint.exclude_from_loading takes optimizer, dataloader and "
                             "lr_scheduler, not '%.*s'",
                             (int)part.size, part.data);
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
    Float8Plan float8;
    return job_check_float8(config, &float8, error) &&
           check_checkpoint_settings(&config->checkpoint, error) &&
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
        config->validation_steps < 0
            ? MOST_MICROBATCHES
            : (int)MIN((int64_t)config->validation_steps * by_default, MOST_MICROBATCHES);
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

bool job_plan(Job *job, int ranks, Notices notices, TrainerSetup *setup, Error *error) {
    JobConfig *config = &job->config;
    TRY(degrees_resolve(&config->degrees, ranks, error) && count_microbatches(job, notices, error));
    Float8Plan float8;
    TRY(job_check_float8(config, &float8, error));
    DataSettings validation = config->validates ? config->validation_data : (DataSettings){0};
    *setup = (TrainerSetup){
        .degrees = config->degrees,
        .parameters = {.trains = true,
                       .keeps_gradients = !config->optimizer.early_step,
                       .accumulates = job->microbatches > 1 || ranks > config->degrees.tensor,
                       .gathers_float8 = config->float8.gathers,
                       .shares_scales_at_once = config->float8.precomputes},
        .float8 = float8,
        .streams_layers = (config->degrees.shards > 1 && config->reshard != RESHARD_NEVER) ||
                          (float8.enabled && config->float8.recomputes),
        .training = {config->data.local_batch, config->data.length},
        .validation = {validation.local_batch, validation.length},
        .records = recorder_sink(&job->recorder),
    };
    return read_recompute_interval(config, &setup->recompute_every, error);
}

// The layers that the filter keeps from float8, however it spells them. Nothing if there are none.
static void describe_filtered(Float8Plan plan, const ModelConfig *model, Buffer *out) {
    int count = 0;
    uint64_t digest = 0;
    for (int index = 0; index < weight_count(model); index++) {
        WeightSpec spec = weight_spec(model, index);
        bool is_head = spec.kind == (model->tied ? WEIGHT_EMBEDDING : WEIGHT_HEAD);
        WeightKind kind = is_head ? WEIGHT_HEAD : spec.kind;
        if (float8_converts((Float8Plan){true}, model, kind, spec.layer) &&
            !float8_converts(plan, model, kind, spec.layer)) {
            count++;
            digest = digest_bytes(spec.name, strlen(spec.name), digest);
        }
    }
    if (count > 0)
        buffer_printf(out, " but for %d filtered layer%s (digest " DIGEST_FORMAT ")", count,
                      count == 1 ? "" : "s", digest);
}

bool job_describe_step(Arena *arena, Job *job, Float8Plan float8, Error *error) {
    const JobConfig *config = &job->config;
    Buffer *out = buffer_new(arena, error);
    TRY(out);
    buffer_printf(out, "%d x %d sequences of %d tokens in %s", job->microbatches,
                  config->data.local_batch, config->data.length,
                  dtype_names[config->runtime.dtype]);
    if (config->runtime.determinism.arithmetic == ARITHMETIC_SM90)
        buffer_printf(out, " with sm90 arithmetic");
    if (float8.enabled) {
        buffer_printf(out, " and %s float8", float8_recipe_names[float8.recipe]);
        describe_filtered(float8, &job->inputs.source.config, out);
    }
    job->step_shape = buffer_text(out).data;
    return buffer_check(out, error);
}

// Paths may differ between hosts; what they hold is compared instead.
bool job_agree_on_settings(const Job *job, Float8Plan float8, World *world, Error *error) {
    for (const Option *option = job_option_table; option->name; option++) {
        char value[64];
        option_format(option, &job->config, value, sizeof value);
        TRY(option->kind == OPTION_STRING ||
            agree_on(world, error, option->name, "%s", *value ? value : "unset"));
    }
    const JobInputs *inputs = &job->inputs;
    return agree_on(world, error, "model.converters", "%s", float8.enabled ? "float8" : "unset") &&
           agree_on(world, error, "float8.filter_fqns", "%s", float8.filter ? float8.filter : "") &&
           agree_on(world, error, "activation_checkpoint.selective_ac_option", "%s",
                    job->config.recompute_option) &&
           agree_on(world, error, "checkpoint.exclude_from_loading", "%s",
                    job->config.checkpoint.excluded ? job->config.checkpoint.excluded : "unset") &&
           agree_on(world, error, "the step to resume from", "%d",
                    inputs->resumes ? inputs->source.manifest->step : 0) &&
           agree_on(world, error, "the data or the tokenizer", "digest " DIGEST_FORMAT,
                    inputs->data_digest);
}
