// lockstep accuracy
#include "cli/inference.h"
#include "integration/accuracy/check.h"
#include "parallel/agreement.h"

#include <inttypes.h>

// The sequences cross a block of 128 keys. The seed is fixed, since a check must not be flaky.
enum { DEFAULT_SEQUENCES = 2, DEFAULT_LENGTH = 144, DEFAULT_SEED = 42 };

// PyTorch's own: the default, and what its harness gives to 16-bit training.
#define USUAL_TOLERANCE 1e-4
#define BF16_TOLERANCE 1e-2

typedef struct {
    const char *only, *save_folder, *output, *expected;
    int sequences, length;
    bool verbose;
    Rule rule;
    AccuracyFiles files;
} AccuracyOptions;

#define AT(field) offsetof(AccuracyOptions, field)

static const Option run_option_table[] = {
    {"only", OPTION_STRING, AT(only), "NAME,...", "these candidates alone, beside the reference"},
    {"batch-size", OPTION_INT, AT(sequences), "N", "without prompts: random sequences (default 2)",
     1, 1024},
    {"seq-len", OPTION_INT, AT(length), "N", "the rows of each (default 144)", 2, 1 << 20},
    {"save", OPTION_STRING, AT(save_folder), "DIR", "write each run's tensors as safetensors"},
    {0},
};

static const Option file_option_table[] = {
    {"golden", OPTION_STRING, AT(files.golden), "FILE", "safetensors from an fp64 run"},
    {"reference", OPTION_STRING, AT(files.reference), "FILE", "from the run that you trust"},
    {"result", OPTION_STRING, AT(files.result), "FILE", "from the run to judge"},
    {0},
};

static const Option report_option_table[] = {
    {"tolerance", OPTION_REAL, AT(rule.tolerance), "X",
     "a tenth of it is allowed (default 1e-4; 1e-2 for a bf16 model)", 0, 1e3, .aliases = "tol"},
    {"multiplier", OPTION_REAL, AT(rule.multiplier), "X",
     "of the reference's error (default 2 to 10, by the kind of tensor)", 1e-3, 1e6},
    {"reference-bound", OPTION_REAL, AT(rule.reference_bound), "X",
     "the most error that the reference may have", 1e-30, 1e30},
    {"cosine", OPTION_FLAG, AT(rule.cosine), NULL,
     "compare with the reference by cosine similarity, without fp64"},
    {"output", OPTION_STRING, AT(output), "FILE", "write the statuses as CSV"},
    {"expected", OPTION_STRING, AT(expected), "FILE", "a CSV of known statuses, to match exactly"},
    {"verbose", OPTION_FLAG, AT(verbose), NULL, "list every tensor's error"},
    {0},
};

typedef struct {
    Invocation *invocation;
    AccuracyOptions options;
    Inference inference;
    Expected expected;
    Draft *output;
    AccuracyReport report;
} Accuracy;

static bool takes_files(const AccuracyOptions *options) {
    return options->files.golden || options->files.reference || options->files.result;
}

static bool check_flags(const Accuracy *accuracy, Error *error) {
    const AccuracyOptions *options = &accuracy->options;
    ModelOptions model = accuracy->inference.model_options;
    bool has_prompts = accuracy->inference.prompts.list.count > 0;
    if (has_prompts && (options->sequences || options->length))
        return BAD_INPUT(error, "--batch-size and --seq-len are for random tokens, not prompts");
    if (!takes_files(options))
        return true;
    if (model.model || model.job_config || has_prompts || options->only || options->save_folder ||
        options->sequences || options->length || accuracy->inference.runtime_options.fault)
        return BAD_INPUT(error, "--golden, --reference and --result take the place of a model, so "
                                "they cannot go with the flags that run one");
    AccuracyFiles files = options->files;
    const char *missing = !files.reference                         ? "--reference"
                          : !files.result                          ? "--result"
                          : !files.golden && !options->rule.cosine ? "--golden"
                                                                   : NULL;
    return !missing || BAD_INPUT(error, "%s FILE is missing; the check takes three files", missing);
}

// Before the work, so that a bad path costs no time.
static bool open_files(Accuracy *accuracy, Error *error) {
    Arena *arena = accuracy->invocation->arena;
    const AccuracyOptions *options = &accuracy->options;
    Buffer *versions = buffer_new(arena, error);
    TRY(versions);
    info_write(versions);
    accuracy->report.versions = buffer_text(versions).data;
    return buffer_check(versions, error) &&
           (!options->expected ||
            expected_read(arena, options->expected, &accuracy->expected, error)) &&
           (!options->save_folder || folder_create(options->save_folder, error)) &&
           (!options->output || draft_open(arena, options->output, &accuracy->output, error));
}

static bool check_files(Accuracy *accuracy, Error *error) {
    Invocation *invocation = accuracy->invocation;
    AccuracyFiles files = accuracy->options.files;
    AccuracyReport *report = &accuracy->report;
    report->device = "cpu";
    report->batch_size = 1;
    report->subject = arena_printf(invocation->arena, error, "%s, with %s as the reference",
                                   files.result, files.reference);
    return report->subject &&
           accuracy_check_files(invocation->arena, files, invocation->notices, report, error);
}

static bool draw_tokens(Accuracy *accuracy, Workload *workload, Error *error) {
    Arena *arena = accuracy->invocation->arena;
    const AccuracyOptions *options = &accuracy->options;
    const ModelConfig *config = &accuracy->inference.source.config;
    size_t count =
        1 + (size_t)(options->length ? options->length : MIN(DEFAULT_LENGTH, config->context - 1));
    if (count > (size_t)config->context)
        return BAD_INPUT(error, "--seq-len %d and a last target do not fit the context of %d",
                         options->length, config->context);
    workload->count = options->sequences ? options->sequences : DEFAULT_SEQUENCES;
    TRY(ALLOC(arena, workload->requests, workload->count, error));
    for (int i = 0; i < workload->count; i++) {
        RandomSource source = {accuracy->inference.runtime.determinism.seed, (uint64_t)i};
        int32_t *ids;
        TRY(ALLOC(arena, ids, count, error));
        for (size_t at = 0; at < count; at++)
            ids[at] = (int32_t)(random_block(source, at).word[0] % config->shape.vocabulary);
        workload->requests[i] =
            (Request){.prompt = {ids, count}, .sampling = accuracy->inference.sampling};
    }
    return true;
}

enum { FEW_TARGETS = 32 };

static bool make_batch(Accuracy *accuracy, Batch *batch, Error *error) {
    Arena *arena = accuracy->invocation->arena;
    Inference *inference = &accuracy->inference;
    const ModelConfig *config = &inference->source.config;
    PromptRules rules = {inference->engine.tokenizer, true, config->begin_token, 1,
                         inference->sampling};
    batch->workload = inference->workload;
    batch->workload.score = true;
    TRY((inference->prompts.list.count > 0
             ? prompts_read(arena, inference->prompts, rules, &batch->workload, error)
             : draw_tokens(accuracy, &batch->workload, error)) &&
        workload_check(&batch->workload, config, rules.tokenizer, error) &&
        batch_measure(arena, batch, error));
    if (batch->rows < FEW_TARGETS)
        notice(accuracy->invocation->notices,
               "warning: with only %d targets, rounding alone may break a bound; give %d or more",
               batch->rows, FEW_TARGETS);
    return true;
}

static bool choose_named(const char *only, ModelCheck *check, Error *error) {
    Text name;
    if (!text_next_item(&only, &name))
        return BAD_INPUT(error, "--only names no candidate");
    do {
        Nearest nearest = {.wanted = name};
        const Candidate *candidate = candidates;
        for (; candidate->name && !text_is(name, candidate->name); candidate++)
            nearest_offer(&nearest, candidate->name);
        if (!candidate->name)
            return BAD_INPUT(error, "--only: there is no candidate '%.*s'; the nearest is %s",
                             (int)name.size, name.data, nearest.best);
        const char *obstacle = candidate_obstacle(candidate, check->runtime);
        if (obstacle)
            return BAD_INPUT(error, "--only: %s %s", candidate->name, obstacle);
        int place = 0;
        while (place < check->chosen_count && check->chosen[place] != candidate)
            place++;
        check->chosen[place] = candidate;
        check->chosen_count = MAX(check->chosen_count, place + 1);
    } while (text_next_item(&only, &name));
    return true;
}

static bool choose_candidates(Accuracy *accuracy, ModelCheck *check, Error *error) {
    Invocation *invocation = accuracy->invocation;
    int count = 0;
    while (candidates[count].name)
        count++;
    TRY(ALLOC(invocation->arena, check->chosen, count, error));
    check->chosen[check->chosen_count++] = candidates;
    if (accuracy->options.only)
        return choose_named(accuracy->options.only, check, error);
    for (const Candidate *candidate = candidates + 1; candidate->name; candidate++) {
        const char *obstacle = candidate_obstacle(candidate, check->runtime);
        if (obstacle)
            notice(invocation->notices, "left out: %s %s", candidate->name, obstacle);
        else
            check->chosen[check->chosen_count++] = candidate;
    }
    return true;
}

static bool check_model(Accuracy *accuracy, Error *error) {
    Invocation *invocation = accuracy->invocation;
    World *world = invocation->world;
    Inference *inference = &accuracy->inference;
    Runtime *runtime = &inference->runtime;
    AccuracyReport *report = &accuracy->report;
    const AccuracyOptions *options = &accuracy->options;
    Batch batch = {0};
    ModelCheck check = {runtime, &inference->source, &batch, .save_folder = options->save_folder};
    check.named = options->only != NULL;
    TRY(agree_on(world, error, "--only", "%s", options->only ? options->only : "unset") &&
        agree_on(world, error, "--cosine", options->rule.cosine ? "on" : "off") &&
        agree_on(world, error, "--save", options->save_folder ? "set" : "unset") &&
        inference_open_model(invocation, inference, error) &&
        inference_start_runtime(invocation, inference, error) &&
        world_settle(world,
                     make_batch(accuracy, &batch, error) &&
                         choose_candidates(accuracy, &check, error),
                     error) &&
        agree_on(world, error, "the tokens", "digest " DIGEST_FORMAT,
                 workload_prompts_digest(&batch.workload)) &&
        source_agree(world, &inference->source, runtime->determinism.seed, error));
    if (options->rule.tolerance < 0 && runtime->format == FORMAT_BF16)
        report->rule.tolerance = BF16_TOLERANCE;
    report->device = runtime->device->kind == DEVICE_CUDA ? "cuda" : "cpu";
    report->batch_size = batch.workload.count;
    report->subject = arena_printf(
        invocation->arena, error, "%s in %s on %s; %d tokens in %d sequence%s; seed %" PRIu64,
        inference->source.name, dtype_names[runtime->format], report->device, batch.rows,
        report->batch_size, report->batch_size == 1 ? "" : "s", runtime->determinism.seed);
    return report->subject && accuracy_check_model(invocation->arena, &check, report, error) &&
           runtime_finish(runtime, error);
}

static bool conclude(const Accuracy *accuracy, Error *error) {
    const Invocation *invocation = accuracy->invocation;
    const AccuracyOptions *options = &accuracy->options;
    const AccuracyReport *report = &accuracy->report;
    Buffer *out = buffer_new(invocation->arena, error);
    TRY(out);
    accuracy_write_csv(report, out);
    TRY(buffer_check(out, error) &&
        (!accuracy->output || (draft_write_at(accuracy->output, 0, out->data, out->size, error) &&
                               draft_commit(accuracy->output, out->size, error))));
    buffer_clear(out);
    accuracy_write_text(report, options->verbose, out);
    int failures = 0;
    if (options->expected) {
        buffer_printf(out, "\n");
        failures = expected_compare(&accuracy->expected, report, options->only != NULL, out);
    }
    for (int i = 0; i < report->count && !options->expected; i++)
        failures += report->judgements[i].status != ACCURACY_PASS;
    TRY(buffer_check(out, error) && print_result(invocation, buffer_text(out), error));
    if (failures > 0 && options->expected)
        return MISMATCH(error, "%d %s not as %s expects", failures,
                        failures == 1 ? "status is" : "statuses are", options->expected);
    if (failures > 0)
        return MISMATCH(error, "%d of %d accuracy checks did not pass", failures, report->count);
    print_remark(invocation, "%d of %d accuracy checks %s", report->count, report->count,
                 options->expected ? "are as expected" : "passed");
    return true;
}

static bool correct_runtime_help(Arena *arena, OptionGroup *group, Error *error) {
    Option *option = copy_options(arena, group, error);
    TRY(option);
    for (; option->name; option++) {
        Text name = text_of(option->name);
        if (text_is(name, "seed"))
            option->help = "0 to 2^64-1";
        if (text_is(name, "deterministic") || text_is(name, "arithmetic") ||
            text_is(name, "autotune"))
            option->help = "changes nothing: each candidate sets its own mode";
    }
    return true;
}

static bool run_accuracy(Invocation *invocation, Error *error) {
    World *world = invocation->world;
    Accuracy accuracy = {invocation, {.rule.tolerance = -1}, inference_defaults()};
    AccuracyOptions *options = &accuracy.options;
    Inference *inference = &accuracy.inference;
    OptionGroup runtime = {"Ranks and arithmetic", runtime_option_table,
                           &inference->runtime_options};
    inference->runtime_options.determinism.seed = (OptionalSeed){true, DEFAULT_SEED};
    TRY(correct_runtime_help(invocation->arena, &runtime, error));
    const OptionGroup groups[] = {{"Model", model_option_table, &inference->model_options},
                                  {"Runs", run_option_table, options},
                                  {"Prompts", prompt_option_table, &inference->prompts},
                                  {"Your own tensors", file_option_table, options},
                                  {"Rule and report", report_option_table, options},
                                  runtime,
                                  {0}};
    TRY(parse_arguments(invocation, groups, NULL, error));
    accuracy.report.rule = options->rule;
    if (options->rule.tolerance < 0)
        accuracy.report.rule.tolerance = USUAL_TOLERANCE;
    bool first = world->rank == 0;
    return world_settle(world, check_flags(&accuracy, error), error) &&
           agree_on(world, error, "--result", takes_files(options) ? "set" : "unset") &&
           world_follow_first(world, !first || open_files(&accuracy, error), error) &&
           (takes_files(options)
                ? world_follow_first(world, !first || check_files(&accuracy, error), error)
                : check_model(&accuracy, error)) &&
           world_follow_first(world, !first || conclude(&accuracy, error), error);
}

const Command accuracy_command = {
    "accuracy", "Compare logits, the loss and every gradient with an fp64 run", "[flags]",
    "  mpirun -n 3 lockstep accuracy --output accuracy.csv\n"
    "  lockstep accuracy --model /data/model --only fast --prompt-file story.txt\n"
    "  lockstep accuracy --expected known.csv\n"
    "  lockstep accuracy --golden fp64.safetensors --reference eager.safetensors \\\n"
    "      --result mine.safetensors\n",
    run_accuracy};
