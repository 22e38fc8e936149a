// Where a model comes from: built in, drawn from the seed, or a folder of safetensors.
#pragma once

#include "model/checkpoint.h"
#include "model/manifest.h"
#include "tokenizer/tokenizer.h"

#define BUILTIN_MODEL "builtin"
#define RANDOM_PREFIX "random:"

typedef struct {
    const char *name; // as the user gave it
    ModelConfig config;
    const char *folder;     // NULL unless it has one
    const char *commit;     // NULL unless it is from the hub
    Checkpoint *checkpoint; // NULL if the weights are drawn
    Manifest *manifest;     // NULL unless the trainer wrote the folder
    uint64_t seed;          // of drawn weights
    uint64_t weights_digest;
} ModelSource;

// Reads the config and the files' headers, but no weights. The seed can be set afterwards.
bool source_open(Arena *arena, const char *name, ModelSource *source, Error *error);

// The tokenizer at `path` (a file, a folder, a hub name, "builtin" or "none"), or with a NULL path
// the named model's own. *tokenizer is NULL if there is none.
bool source_open_tokenizer(Arena *arena, const char *model_name, const char *path,
                           Tokenizer **tokenizer, Error *error);

// Whether the named model comes with a tokenizer.
bool source_has_tokenizer(const char *name);

// Collective. Sets the seed and the digest, and checks that all ranks have the same model.
bool source_agree(World *world, ModelSource *source, uint64_t seed, Error *error);

// The bytes of assets/builtin.safetensors.
Text source_builtin_weights(void);
