// A model's shape and settings, from a Hugging Face config.json or a preset.
#pragma once

#include "model/family.h"
#include "model/rope.h"

enum { MOST_END_TOKENS = 32 };

typedef struct {
    ModelShape shape;
    int layers;
    int context; // the most tokens in a sequence
    float norm_epsilon;
    bool tied; // the head is the embedding
    Rope rope;
    Family family;
    int begin_token; // -1 for none
    int end_tokens[MOST_END_TOKENS], end_token_count;
} ModelConfig;

// A setting that would change the result and that this version lacks is refused by name.
bool config_from_json(const Value *root, ModelConfig *config, Error *error);

// Adds the end tokens of a config.json or a generation_config.json.
bool config_add_end_tokens(const Value *root, ModelConfig *config, Error *error);

// Appends a config.json that transformers and config_from_json read back to the same model.
void config_write_json(const ModelConfig *config, const char *dtype, Buffer *out);

// False if there is no such preset.
bool config_from_preset(const char *name, ModelConfig *config);

#define PRESET_NAMES "tiny, debugmodel, 135M, 1B, 8B, 70B"

// A digest of everything here that affects the logits.
uint64_t config_digest(const ModelConfig *config);

// Takes a tokenizer's BOS and EOS (-1 for none) where the config names none.
void config_adopt_tokens(ModelConfig *config, int begin_token, int end_token);

bool config_is_end_token(const ModelConfig *config, int token);
