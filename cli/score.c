// lockstep score
#include "cli/inference.h"

static const Option score_option_table[] = {
    {"trainer", OPTION_FLAG, offsetof(Inference, through_trainer), NULL,
     "go through the trainer's weights and forward pass"},
    {0},
};

static bool run_score(Invocation *invocation, Error *error) {
    Inference inference = inference_defaults();
    inference.workload.score = true;
    const OptionGroup groups[] = {
        {"Model", model_option_table, &inference.model_options},
        {"Prompts", prompt_option_table, &inference.prompts},
        {"Scoring", score_option_table, &inference},
        {"Engine", engine_option_table, &inference},
        {"Ranks and arithmetic", runtime_option_table, &inference.runtime_options},
        {0}};
    return parse_arguments(invocation, groups, NULL, error) &&
           inference_prepare(invocation, &inference, error) &&
           inference_run(&inference, (Listener){0}, error) &&
           inference_print_json(invocation, &inference, error) &&
           inference_print_verdict(invocation, &inference, error);
}

const Command score_command = {
    "score", "Print the log-probability of each token of the prompts, as JSON", "[flags]",
    "  lockstep score --prompt 'Once upon a time there was a fox.' --deterministic\n"
    "  mpirun -n 2 lockstep score --prompt-ids 1,17,5 --save-logits logits.safetensors\n",
    run_score};
