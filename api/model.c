// Opening and closing a model.
#include "api/internal.h"

#include "model/hub_fetch.h"

#include <stdlib.h>

enum { DEFAULT_BATCH = 8 };

// Settings are checked by the program's own tables. A NULL `text` leaves the default.
static bool set_option(const Option *table, void *values, const char *name, const char *text,
                       Error *error) {
    while (strcmp(table->name, name) != 0)
        table++;
    return !text || option_set(table, values, name, text, error);
}

static bool check_count(const char *name, int32_t count, int32_t most, Error *error) {
    return (count >= 0 && count <= most) ||
           BAD_INPUT(error, "%s must be from 0 to %d, not %d", name, most, count);
}

static bool read_options(const lockstep_model_options *given, lockstep_model_options *options,
                         RuntimeOptions *runtime, Workload *settings, Error *error) {
    TRY(api_read_struct(given, "lockstep_model_options", options, sizeof *options, error));
    if (options->flags & ~(uint64_t)LOCKSTEP_NO_GRAPHS)
        return BAD_INPUT(error, "a model's flags must be 0 or LOCKSTEP_NO_GRAPHS");
    runtime->threads = options->threads;
    *settings = (Workload){.graphs = !(options->flags & LOCKSTEP_NO_GRAPHS),
                           .max_batch = options->max_batch ? options->max_batch : DEFAULT_BATCH,
                           .prefill_chunk = options->prefill_chunk};
    return set_option(runtime_option_table, runtime, "dtype", options->dtype, error) &&
           set_option(runtime_option_table, runtime, "device", options->device, error) &&
           set_option(runtime_option_table, runtime, "isa", options->isa, error) &&
           set_option(runtime_option_table, runtime, "transport", options->transport, error) &&
           (!options->chat ||
            choice_parse("chat", chat_format_names, options->chat, &settings->chat, error)) &&
           check_count("threads", options->threads, MOST_THREADS, error) &&
           check_count("max_batch", options->max_batch, LARGEST_BATCH, error) &&
           check_count("prefill_chunk", options->prefill_chunk, LARGEST_PREFILL_CHUNK, error) &&
           check_count("context", options->context, INT32_MAX, error);
}

static bool open_files(lockstep_model *model, const char *name, lockstep_model_options options,
                       Error *error) {
    Arena *arena = &model->arena;
    ModelConfig *config = &model->source.config;
    Tokenizer *tokenizer;
    TRY((name = arena_printf(arena, error, "%s", name)) &&
        source_open(arena, name, &model->source, error) &&
        source_open_tokenizer(arena, name, options.tokenizer, &tokenizer, error) &&
        workload_adopt_tokens(&model->settings, tokenizer, config, error));
    if (options.context > config->context)
        return BAD_INPUT(error, "context is %d, and the model's holds %d", options.context,
                         config->context);
    config->context = options.context ? options.context : config->context;
    model->engine = (Engine){&model->runtime, &model->source, tokenizer, &model->settings};
    return true;
}

static bool open_model(lockstep_model *model, const char *name, const lockstep_model_options *given,
                       Error *error) {
    lockstep_job *job = model->job;
    World *world = &job->world;
    Notices notices = job_notices(job);
    lockstep_model_options options = {0};
    RuntimeOptions runtime = runtime_defaults();
    TRY(world_settle(world, read_options(given, &options, &runtime, &model->settings, error),
                     error) &&
        job_set_determinism(job, job->determinism, error));
    runtime.determinism = job->determinism;
    runtime.timeout_seconds = world->timeout_seconds;
    runtime.never_traces = true;
    return hub_fetch(world, name, HUB_MODEL, notices, error) &&
           hub_fetch(world, options.tokenizer, HUB_TOKENIZER, notices, error) &&
           world_settle(world, open_files(model, name, options, error), error) &&
           runtime_start(&model->arena, world, runtime, strcmp(name, BUILTIN_MODEL) == 0, notices,
                         &model->runtime, error) &&
           source_agree(world, &model->source, job->determinism.seed.value, error) &&
           engine_prepare_for_any(&model->arena, &model->engine, error);
}

static void release(lockstep_model *model) {
    arena_release(&model->arena);
    free(model);
}

lockstep_status lockstep_model_open(lockstep_job *job, const char *name,
                                    const lockstep_model_options *options, lockstep_model **model) {
    Error error = {0};
    if (model)
        *model = NULL;
    if (!job_enter(job, &error))
        return api_status(false, &error);
    lockstep_model *made = calloc(1, sizeof *made);
    bool sound = (made || BROKEN(&error, "out of memory")) && REQUIRE(name, &error) &&
                 REQUIRE(model, &error);
    if (!world_settle(&job->world, sound, &error) || !sound) {
        free(made);
        return job_leave(job, false, &error);
    }
    made->job = job;
    lockstep_status status = job_leave(job, open_model(made, name, options, &error), &error);
    if (status == LOCKSTEP_OK) {
        job->users++;
        *model = made;
    } else if (!job->lost) {
        release(made);
    }
    return status; // NOLINT(clang-analyzer-unix.Malloc): a lost job frees nothing
}

void lockstep_model_close(lockstep_model *model) {
    Error error = {0};
    if (!model || !job_enter(model->job, &error))
        return;
    lockstep_job *job = model->job;
    // Freeing shared memory blocks, so first see that all ranks have come.
    if (job_leave(job, world_settle(&job->world, true, &error), &error) != LOCKSTEP_OK)
        return;
    release(model);
    lockstep_job_close(job);
}

int32_t lockstep_model_vocabulary(const lockstep_model *model) {
    return model ? model->source.config.shape.vocabulary : 0;
}

int32_t lockstep_model_context(const lockstep_model *model) {
    return model ? model->source.config.context : 0;
}
