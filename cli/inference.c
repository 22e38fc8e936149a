#include "cli/inference.h"

#include "base/files.h"
#include "cli/score_trainer.h"
#include "model/hub.h"
#include "model/job_config.h"
#include "parallel/agreement.h"

const Option model_option_table[] = {
    {"model", OPTION_STRING, offsetof(ModelOptions, model), "MODEL",
     "builtin (default), a folder, ORG/NAME on the hub, or random:SHAPE", .aliases = "checkpoint"},
    {"revision", OPTION_STRING, offsetof(ModelOptions, revision), "REVISION",
     "a hub model's branch, tag or commit; or ORG/NAME@REVISION"},
    {"tokenizer", OPTION_STRING, offsetof(ModelOptions, tokenizer), "PATH",
     "instead of the model's own; also builtin or none"},
    {"config", OPTION_STRING, offsetof(ModelOptions, job_config), "FILE",
     "a torchtitan job config that names the flavor and the tokenizer"},
    {0},
};

const Option engine_option_table[] = {
    {"max-batch", OPTION_INT, offsetof(Inference, workload.max_batch), "N", "sequences in flight",
     1, LARGEST_BATCH},
    {"prefill-chunk", OPTION_INT, offsetof(Inference, workload.prefill_chunk), "N",
     "prompt tokens in a pass (default 256; 2048 on GPUs)", 1, LARGEST_PREFILL_CHUNK},
    {"cudagraph", OPTION_FLAG, offsetof(Inference, workload.graphs), NULL,
     "on a single GPU, decode as a CUDA graph (default true)"},
    {"save-logits", OPTION_STRING, offsetof(Inference, logits_path), "FILE",
     "write every row of logits as safetensors"},
    {0},
};

// A model that is named keeps its own tokenizer, if it has one.
static bool apply_job_config(Invocation *invocation, ModelOptions *options, Error *error) {
    JobConfig job;
    TRY(job_config_read(invocation->arena, options->job_config, &job, error));
    const char *model = options->model;
    if (!options->tokenizer && job.assets_path && !(model && source_has_tokenizer(model))) {
        if (path_exists(job.assets_path) || hub_is_name(job.assets_path))
            options->tokenizer = job.assets_path;
        else
            notice(invocation->notices, "the tokenizer that %s names (%s) is not here",
                   options->job_config, job.assets_path);
        if (!options->tokenizer && !model)
            options->tokenizer = BUILTIN_MODEL;
    }
    return model || (options->model =
                         arena_printf(invocation->arena, error, RANDOM_PREFIX "%s", job.flavor));
}

static bool apply_revision(Arena *arena, ModelOptions *options, Error *error) {
    if (!options->revision)
        return true;
    if (!options->model || !hub_is_name(options->model))
        return BAD_INPUT(error, "--revision needs a --model that is a hub name");
    return (options->model = hub_name_at(arena, options->model, options->revision, error)) != NULL;
}

bool model_options_complete(Invocation *invocation, ModelOptions *options, HubParts parts,
                            Error *error) {
    World *world = invocation->world;
    bool needs_model = parts == HUB_MODEL || !options->tokenizer;
    TRY(world_settle(world, apply_revision(invocation->arena, options, error), error) &&
        hub_fetch(world, needs_model ? options->model : NULL, parts, invocation->notices, error) &&
        world_settle(world, !options->job_config || apply_job_config(invocation, options, error),
                     error));
    if (!options->model)
        options->model = BUILTIN_MODEL;
    return hub_fetch(world, options->tokenizer, HUB_TOKENIZER, invocation->notices, error);
}

Inference inference_defaults(void) {
    return (Inference){.runtime_options = runtime_defaults(),
                       .sampling = {.temperature = 1, .top_p = 1, .max_new_tokens = 32},
                       .samples = 1,
                       .workload = {.max_batch = 64, .graphs = true}};
}

static bool open_model(Invocation *invocation, Inference *inference, Error *error) {
    ModelOptions *options = &inference->model_options;
    ModelConfig *config = &inference->source.config;
    Tokenizer *tokenizer;
    TRY(source_open(invocation->arena, options->model, &inference->source, error) &&
        source_open_tokenizer(invocation->arena, options->model, options->tokenizer, &tokenizer,
                              error) &&
        workload_adopt_tokens(&inference->workload, tokenizer, config, error));
    inference->engine = (Engine){&inference->runtime, &inference->source, tokenizer,
                                 &inference->workload, options->tokenizer};
    return true;
}

bool inference_open_model(Invocation *invocation, Inference *inference, Error *error) {
    world_set_timeout(invocation->world, inference->runtime_options.timeout_seconds);
    return model_options_complete(invocation, &inference->model_options, HUB_MODEL, error) &&
           world_settle(invocation->world, open_model(invocation, inference, error), error);
}

bool inference_start_runtime(Invocation *invocation, Inference *inference, Error *error) {
    return runtime_start(invocation->arena, invocation->world, inference->runtime_options,
                         strcmp(inference->source.name, BUILTIN_MODEL) == 0, invocation->notices,
                         &inference->runtime, error);
}

bool inference_accept_workload(Invocation *invocation, Inference *inference, Error *error) {
    const ModelConfig *config = &inference->source.config;
    TRY(workload_check(&inference->workload, config, inference->engine.tokenizer, error));
    return !inference->logits_path || invocation->world->rank != 0 ||
           logits_file_open(invocation->arena, inference->logits_path, &inference->workload, config,
                            &inference->logits_file, error);
}

static bool read_workload(Invocation *invocation, Inference *inference, Error *error) {
    Arena *arena = invocation->arena;
    Workload *workload = &inference->workload;
    const ModelConfig *config = &inference->source.config;
    PromptRules rules = {inference->engine.tokenizer, true, config->begin_token, inference->samples,
                         inference->sampling};
    rules.sampling.seed = inference->runtime.determinism.seed;
    int twins[2];
    TRY((workload->requests || prompts_read(arena, inference->prompts, rules, workload, error)) &&
        inference_accept_workload(invocation, inference, error) &&
        workload_find_twins(arena, workload, twins, error));
    if (!workload->score || !inference->source.checkpoint)
        runtime_announce_seed(&inference->runtime);
    if (twins[0] >= 0 && !workload->score)
        notice(
            invocation->notices,
            "requests %d and %d are identical, so their samples will be too; for different ones, "
            "give one request with \"n\" (or --batch-size)",
            twins[0], twins[1]);
    return true;
}

bool inference_prepare(Invocation *invocation, Inference *inference, Error *error) {
    World *world = invocation->world;
    Runtime *runtime = &inference->runtime;
    inference->workload.chat = inference->prompts.chat;
    return inference_open_model(invocation, inference, error) &&
           inference_start_runtime(invocation, inference, error) &&
           world_settle(world, read_workload(invocation, inference, error), error) &&
           source_agree(world, &inference->source, runtime->determinism.seed, error) &&
           agree_on(world, error, "--trainer", inference->through_trainer ? "on" : "off") &&
           (inference->through_trainer
                ? score_trainer_prepare(invocation->arena, &inference->engine, &inference->trainer,
                                        error)
                : engine_prepare(invocation->arena, &inference->engine, error));
}

typedef struct {
    LogitsFile *file;
    Listener next;
} LogitsSaver;

static bool save_logits(void *context, int request, const float *logits, Error *error) {
    const LogitsSaver *saver = context;
    return (!saver->file || logits_file_append(saver->file, request, logits, error)) &&
           (!saver->next.on_step ||
            saver->next.on_step(saver->next.context, request, logits, error));
}

bool inference_run(Inference *inference, Listener listener, Error *error) {
    LogitsSaver saver = {inference->logits_file, listener};
    listener = (Listener){save_logits, &saver, listener.shows_tokens,
                          .reads_logits = saver.file || listener.reads_logits};
    return (inference->trainer
                ? score_trainer_run(&inference->engine, inference->trainer, listener, error)
                : engine_run(&inference->engine, listener, error)) &&
           world_settle(inference->runtime.world,
                        !saver.file || logits_file_commit(saver.file, error), error) &&
           runtime_finish(&inference->runtime, error);
}

bool inference_print_json(Invocation *invocation, Inference *inference, Error *error) {
    Buffer *json = buffer_new(invocation->arena, error);
    return json &&
           result_write(invocation->arena, &inference->engine, inference->samples, json, error) &&
           print_result(invocation, buffer_text(json), error);
}

bool inference_print_verdict(Invocation *invocation, const Inference *inference, Error *error) {
    const Engine *engine = &inference->engine;
    Timings timings = engine->timings;
    Buffer *line = buffer_new(invocation->arena, error);
    TRY(line);
    buffer_printf(line, "%s kernels; prefill %.1f tokens/s", engine->model.kernels.name,
                  result_speed(timings.prefill_tokens, timings.prefill_seconds));
    if (timings.decode_tokens > 0)
        buffer_printf(line, "; decode %.1f tokens/s",
                      result_speed(timings.decode_tokens, timings.decode_seconds));
    int ranks = invocation->world->size;
    int64_t tokens = result_token_count(engine);
    if (ranks > 1)
        buffer_printf(line, "\n%d ranks agreed on", ranks);
    else
        buffer_printf(line, "\n1 rank %s", inference->workload.score ? "scored" : "generated");
    buffer_printf(line, " %" PRId64 " token%s", tokens, tokens == 1 ? "" : "s");
    runtime_write_mode(&inference->runtime, line);
    print_remark(invocation, "%s", buffer_text(line).data);
    return true;
}
