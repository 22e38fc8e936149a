// The files of a Hugging Face folder, and the weights in them.
#pragma once

#include "base/safetensors.h"
#include "model/weight_list.h"
#include "parallel/world.h"

#define CONFIG_NAME "config.json"
#define GENERATION_CONFIG_NAME "generation_config.json"
#define WEIGHTS_NAME "model.safetensors"
#define INDEX_NAME "model.safetensors.index.json"

typedef struct {
    const StoredTensor **weights; // by WeightSpec.index
    uint64_t identity;            // equal for ranks of one host that read the same files
} Checkpoint;

// Fails if `path` is a checkpoint of a kind that cannot be read, saying how to convert it.
bool checkpoint_refuse_foreign(const char *path, Error *error);

// A table from the names of tensors to those of shards, which are checked to lie within the folder.
bool checkpoint_read_index(Arena *arena, const char *path, const Value **weight_map, Error *error);

// Opens the files and matches their tensors to the config. A config that ties the head becomes
// untied if the files hold two different matrices, as in transformers.
bool checkpoint_open(Arena *arena, const char *folder, ModelConfig *config, Checkpoint *checkpoint,
                     Error *error);

// Matches tensors that are already open.
bool checkpoint_match(Arena *arena, TensorSet set, ModelConfig *config, Checkpoint *checkpoint,
                      Error *error);

// Collective. A digest of the stored weights, whatever files hold them. Ranks that read the same
// files share the hashing. A rank whose model has no files passes NULL and gets 0.
bool checkpoint_digest(World *world, const ModelConfig *config, const Checkpoint *checkpoint,
                       uint64_t *digest, Error *error);
