// The tokenizer_config.json beside a tokenizer's file.
#pragma once

#include "base/value.h"

#define CONFIG_TOKENS_PLACE "tokenizer_config.json: added_tokens_decoder"

typedef struct {
    int32_t id;
    Text text;
    const Value *item; // has its flags
} ConfigToken;

typedef struct {
    const ConfigToken *items; // in the order of their ids
    size_t count;
} ConfigTokens;

typedef struct {
    Text bos, eos; // their data is NULL if the config names none
    ConfigTokens added;
    bool add_bos, add_eos, add_prefix_space;
} TokenizerConfig;

// `root` is NULL if there is no such file. The result refers to it.
bool tokenizer_config_read(Arena *arena, const Value *root, TokenizerConfig *config, Error *error);
