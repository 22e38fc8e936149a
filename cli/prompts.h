// The prompt flags, and the requests that they stand for.
#pragma once

#include "base/options.h"
#include "generate/request_json.h"

typedef struct {
    OptionList list;
    int chat; // a ChatFormat
    const char *system;
} PromptOptions;

extern const Option prompt_option_table[];

typedef struct {
    const Tokenizer *tokenizer; // NULL if only ids can be given
    bool add_special;
    int32_t begin_token; // stands in for a prompt without tokens; -1 for none
    int samples;         // of each prompt, unless a request says otherwise
    Sampling sampling;   // the same
} PromptRules;

// Fills in workload->requests and count, in the order given. It reads workload->score.
bool prompts_read(Arena *arena, PromptOptions options, PromptRules rules, Workload *workload,
                  Error *error);
