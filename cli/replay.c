// lockstep replay
#include "integration/replay.h"
#include "base/numbers.h"
#include "cli/inference.h"
#include "parallel/agreement.h"

static bool result_decides(const Option *option) {
    static const char *const names[] = {"config", "seed", "deterministic", "arithmetic", "dtype"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(option->name, names[i]) == 0)
            return true;
    return false;
}

// Replaces a group's table with the flags that remain the user's to choose.
static bool drop_decided_flags(Arena *arena, OptionGroup *group, Error *error) {
    Option *kept = copy_options(arena, group, error);
    TRY(kept);
    for (const Option *option = kept; option->name; option++)
        if (!result_decides(option))
            *kept++ = *option;
    *kept = (Option){0};
    return true;
}

static bool read_result(Arena *arena, OptionList files, Inference *inference, StoredResult *stored,
                        Error *error) {
    if (files.count != 1)
        return BAD_INPUT(error, "replay takes one result file, not %d", files.count);
    TRY(stored_result_read(arena, files.uses[0].value, stored, &inference->workload, error));
    inference->runtime_options.determinism = stored->determinism;
    inference->runtime_options.dtype = stored->dtype;
    ModelOptions *options = &inference->model_options;
    options->model = options->model ? options->model : stored->model;
    options->tokenizer = options->tokenizer ? options->tokenizer : stored->tokenizer;
    return true;
}

static bool prepare(Invocation *invocation, Inference *inference, const StoredResult *stored,
                    Error *error) {
    World *world = invocation->world;
    Engine *engine = &inference->engine;
    if (!inference_open_model(invocation, inference, error))
        return IN_CONTEXT(error, "the result's model (--model and --tokenizer say where it is)");
    TRY(inference_start_runtime(invocation, inference, error) &&
        source_agree(world, &inference->source, stored->determinism.seed.value, error) &&
        world_settle(world,
                     replay_check_settings(stored, engine, error) &&
                         inference_accept_workload(invocation, inference, error) &&
                         replay_expect_outputs(stored, engine, error),
                     error));
    return engine_prepare(invocation->arena, engine, error);
}

static const char *plural(int64_t count, const char *ending) {
    return count == 1 ? "" : ending;
}

static bool print_verdict(Invocation *invocation, const Engine *engine, Error *error) {
    Buffer *line = buffer_new(invocation->arena, error);
    TRY(line);
    int ranks = invocation->world->size, responses = engine->workload->count;
    int64_t tokens = result_token_count(engine), passes = engine->timings.passes;
    buffer_printf(line, "%d rank%s confirmed %" PRId64 " token%s of %d response%s", ranks,
                  plural(ranks, "s"), tokens, plural(tokens, "s"), responses,
                  plural(responses, "s"));
    buffer_printf(line, " in %" PRId64 " pass%s", passes, plural(passes, "es"));
    runtime_write_mode(engine->runtime, line);
    print_remark(invocation, "%s", buffer_text(line).data);
    return true;
}

static bool run_replay(Invocation *invocation, Error *error) {
    World *world = invocation->world;
    Inference inference = inference_defaults();
    OptionGroup groups[] = {{"Where the model is here (default: where the result says)",
                             model_option_table, &inference.model_options},
                            {"Engine", engine_option_table, &inference},
                            {"Ranks", runtime_option_table, &inference.runtime_options},
                            {0}};
    for (OptionGroup *group = groups; group->title; group++)
        TRY(drop_decided_flags(invocation->arena, group, error));
    OptionList files = {0};
    StoredResult stored = {0};
    TRY(parse_arguments(invocation, groups, &files, error));
    world_set_timeout(world, inference.runtime_options.timeout_seconds);
    return world_settle(world, read_result(invocation->arena, files, &inference, &stored, error),
                        error) &&
           agree_on(world, error, "the result file", "digest " DIGEST_FORMAT, stored.file_digest) &&
           prepare(invocation, &inference, &stored, error) &&
           inference_run(&inference, (Listener){0}, error) &&
           world_settle(world, replay_check_responses(&stored, &inference.engine, error), error) &&
           print_verdict(invocation, &inference.engine, error);
}

const Command replay_command = {
    "replay", "Recompute a deterministic result, and confirm every token and digest",
    "RESULT.json [flags]",
    "  mpirun -n 8 generate --seed 42 --deterministic --out > result.json\n"
    "  lockstep replay result.json\n"
    "  mpirun -n 3 lockstep replay result.json --model /data/model --device cuda\n",
    run_replay};
