// The weights that a config implies, with their names in a Hugging Face checkpoint.
#pragma once

#include "model/config.h"

// The kinds from ATTENTION_NORM to DOWN recur in every layer.
typedef enum {
    WEIGHT_EMBEDDING,
    WEIGHT_ATTENTION_NORM,
    WEIGHT_QUERY,
    WEIGHT_KEY,
    WEIGHT_VALUE,
    WEIGHT_OUTPUT,
    WEIGHT_MLP_NORM,
    WEIGHT_GATE,
    WEIGHT_UP,
    WEIGHT_DOWN,
    WEIGHT_FINAL_NORM,
    WEIGHT_HEAD, // absent if tied
} WeightKind;

typedef struct {
    int index; // in the list, which follows the forward pass
    WeightKind kind;
    int layer;
    bool is_vector; // a norm's weights: one row, kept in f32
    int rows, cols;
    char name[72];
} WeightSpec;

int weight_count(const ModelConfig *config);
WeightSpec weight_spec(const ModelConfig *config, int index);

// `layer` matters for the kinds that recur.
int weight_index(const ModelConfig *config, WeightKind kind, int layer);

// How a seeded model draws a matrix, as torchtitan does. Its vectors are ones.
NormalFill weight_distribution(const ModelConfig *config, const WeightSpec *spec, uint64_t seed);
