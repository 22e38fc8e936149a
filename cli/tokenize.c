// lockstep tokenize
#include "base/json_write.h"
#include "cli/inference.h"

typedef struct {
    bool no_special, decode;
} TokenizeOptions;

static const Option tokenize_option_table[] = {
    {"no-special", OPTION_FLAG, offsetof(TokenizeOptions, no_special), NULL, "add no BOS"},
    {"decode", OPTION_FLAG, offsetof(TokenizeOptions, decode), NULL,
     "turn ids into text; with --prompts, into a JSON string a line"},
    {0},
};

static bool write_decoded(Arena *arena, const Tokenizer *tokenizer, TokenIds ids, bool quoted,
                          Buffer *out, Error *error) {
    for (size_t i = 0; i < ids.count; i++)
        if (ids.ids[i] >= tokenizer_size(tokenizer))
            return BAD_INPUT(error, "the token id %d is outside the tokenizer's vocabulary of %d",
                             ids.ids[i], tokenizer_size(tokenizer));
    Text text;
    TRY(tokenizer_decode(arena, tokenizer, ids, &text, error));
    if (quoted)
        json_write_string(out, text);
    else
        buffer_append(out, text.data, text.size);
    return true;
}

static bool tokenize(Invocation *invocation, ModelOptions model, PromptOptions prompts,
                     TokenizeOptions options, Error *error) {
    Arena *arena = invocation->arena;
    Tokenizer *tokenizer;
    TRY(source_open_tokenizer(arena, model.model, model.tokenizer, &tokenizer, error));
    if (!tokenizer)
        return BAD_INPUT(error, "%s has no tokenizer; name one with --tokenizer", model.model);
    bool quoted = false;
    for (int i = 0; i < prompts.list.count; i++)
        quoted |= strcmp(prompts.list.uses[i].name, "prompts") == 0;
    Workload workload = {0};
    Buffer *out = buffer_new(arena, error);
    TRY(out && prompts_read(arena, prompts, (PromptRules){tokenizer, !options.no_special, -1, 1},
                            &workload, error));
    for (int i = 0; i < workload.count; i++) {
        TokenIds ids = workload.requests[i].prompt;
        if (workload.requests[i].sample > 0)
            continue;
        if (options.decode)
            TRY(write_decoded(arena, tokenizer, ids, quoted, out, error));
        else
            json_write_ints(out, ids.ids, ids.count);
        buffer_printf(out, "\n");
    }
    return buffer_check(out, error) && print_result(invocation, buffer_text(out), error);
}

static bool run_tokenize(Invocation *invocation, Error *error) {
    ModelOptions model = {0};
    PromptOptions prompts = {0};
    TokenizeOptions options = {0};
    const OptionGroup groups[] = {{"Model", model_option_table, &model},
                                  {"Prompts", prompt_option_table, &prompts},
                                  {"Output", tokenize_option_table, &options},
                                  {0}};
    TRY(parse_arguments(invocation, groups, NULL, error) &&
        model_options_complete(invocation, &model, HUB_TOKENIZER, error));
    return world_settle(invocation->world, tokenize(invocation, model, prompts, options, error),
                        error);
}

const Command tokenize_command = {
    "tokenize", "Print each prompt's token ids as a JSON array", "[flags]",
    "  lockstep tokenize --prompt 'Hello world'\n"
    "  lockstep tokenize --chat mistral --system 'Be brief.' --prompt 'Who are you?'\n"
    "  lockstep tokenize --tokenizer tokenizer.json --decode --prompt-ids 19556,905\n",
    run_tokenize};
