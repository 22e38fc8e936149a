// lockstep score
#include "cli/inference.h"
#include "integration/gaps.h"
#include "parallel/agreement.h"

#include <float.h>
#include <stdio.h>

typedef struct {
    bool through_trainer;
    const char *against;
    double max_gap; // negative for none
} ScoreOptions;

#define AT(field) offsetof(ScoreOptions, field)

static const Option score_option_table[] = {
    {"trainer", OPTION_FLAG, AT(through_trainer), NULL,
     "go through the trainer's weights and forward pass"},
    {"against", OPTION_STRING, AT(against), "FILE",
     "score another engine's tokens, and report the gaps to its log-probabilities"},
    {"max-gap", OPTION_REAL, AT(max_gap), "X", "with --against, exit 1 on a larger gap", 0,
     FLT_MAX},
    {0},
};

static bool read_foreign(Arena *arena, ScoreOptions options, Inference *inference,
                         ForeignLogprobs *foreign, Error *error) {
    if (!options.against)
        return options.max_gap < 0 || BAD_INPUT(error, "--max-gap needs --against FILE");
    if (inference->prompts.list.count > 0)
        return BAD_INPUT(error, "--against gives the tokens, so it cannot go with --%s",
                         inference->prompts.list.uses[0].name);
    if (inference->prompts.chat || inference->prompts.system)
        return BAD_INPUT(error,
                         "--against gives the tokens, so it cannot go with --chat or --system");
    return foreign_logprobs_read(arena, options.against, foreign, &inference->workload, error);
}

static void explain_likely_gaps(Notices notices, const char *path, const ForeignLogprobs *foreign,
                                const ModelSource *source) {
    if (foreign->processed)
        notice(notices,
               "%s holds processed log-probabilities (after temperature and filters) and ours are "
               "the model's own, so expect gaps",
               path);
    char digest[17];
    snprintf(digest, sizeof digest, DIGEST_FORMAT, source->weights_digest);
    if (foreign->weights_digest.data && !text_is(foreign->weights_digest, digest))
        notice(notices, "%s was made with other weights than those of %s%s", path, source->name,
               source->checkpoint ? "" : "; check --model and --seed");
}

static bool report_gaps(Invocation *invocation, ScoreOptions options,
                        const ForeignLogprobs *foreign, Inference *inference, Error *error) {
    Buffer *report = buffer_new(invocation->arena, error);
    TRY(report);
    Gaps gaps = gaps_write_report(foreign, &inference->engine, report);
    TRY(buffer_check(report, error) && print_result(invocation, buffer_text(report), error) &&
        inference_print_verdict(invocation, inference, error));
    explain_likely_gaps(invocation->notices, options.against, foreign, &inference->source);
    buffer_clear(report);
    gaps_write_summary(&gaps, report);
    print_remark(invocation, "%s", buffer_text(report).data);
    Gap largest = gaps.largest;
    bool close = options.max_gap < 0 || largest.size <= options.max_gap ||
                 MISMATCH(error, "the gap of %.9g at response %d, step %d is above --max-gap %.9g",
                          largest.size, largest.response, largest.step, options.max_gap);
    return world_settle(invocation->world, close, error);
}

static bool run_score(Invocation *invocation, Error *error) {
    World *world = invocation->world;
    Inference inference = inference_defaults();
    ScoreOptions options = {.max_gap = -1};
    ForeignLogprobs foreign = {0};
    const OptionGroup groups[] = {
        {"Model", model_option_table, &inference.model_options},
        {"Prompts", prompt_option_table, &inference.prompts},
        {"Scoring", score_option_table, &options},
        {"Engine", engine_option_table, &inference},
        {"Ranks and arithmetic", runtime_option_table, &inference.runtime_options},
        {0}};
    TRY(parse_arguments(invocation, groups, NULL, error));
    inference.workload.score = true;
    inference.through_trainer = options.through_trainer;
    world_set_timeout(world, inference.runtime_options.timeout_seconds);
    TRY(world_settle(world, read_foreign(invocation->arena, options, &inference, &foreign, error),
                     error) &&
        agree_on(world, error, "--against", "digest " DIGEST_FORMAT, foreign.file_digest) &&
        inference_prepare(invocation, &inference, error) &&
        inference_run(&inference, (Listener){0}, error));
    if (options.against)
        return report_gaps(invocation, options, &foreign, &inference, error);
    return inference_print_json(invocation, &inference, error) &&
           inference_print_verdict(invocation, &inference, error);
}

const Command score_command = {
    "score", "Print the log-probability of each token of the prompts, as JSON", "[flags]",
    "  lockstep score --prompt 'Once upon a time there was a fox.' --deterministic\n"
    "  mpirun -n 2 lockstep score --prompt-ids 1,17,5 --save-logits logits.safetensors\n"
    "  lockstep score --model /data/model --against rollouts.jsonl --max-gap 0.1\n",
    run_score};
