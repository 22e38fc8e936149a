// The weights that a config implies, with their names in a Hugging Face checkpoint.
#pragma once

#include "model/config.h"

// The kinds between EMBEDDING and FINAL_NORM recur in every layer, if the family has them. A
// matrix's bias is the kind after it.
typedef enum {
    WEIGHT_EMBEDDING,
    WEIGHT_ATTENTION_NORM,
    WEIGHT_QUERY,
    WEIGHT_QUERY_BIAS,
    WEIGHT_KEY,
    WEIGHT_KEY_BIAS,
    WEIGHT_VALUE,
    WEIGHT_VALUE_BIAS,
    WEIGHT_QUERY_NORM,
    WEIGHT_KEY_NORM,
    WEIGHT_OUTPUT,
    WEIGHT_OUTPUT_BIAS,
    WEIGHT_MLP_NORM,
    WEIGHT_GATE,
    WEIGHT_GATE_BIAS,
    WEIGHT_UP,
    WEIGHT_UP_BIAS,
    WEIGHT_DOWN,
    WEIGHT_DOWN_BIAS,
    WEIGHT_FINAL_NORM,
    WEIGHT_HEAD, // absent if tied
} WeightKind;

typedef struct {
    int index; // in the list, which follows the forward pass
    WeightKind kind;
    int layer;
    // A vector is kept in f32. A norm's weights are one row; a bias is one column, which ranks
    // divide like the rows of its matrix.
    bool is_vector, is_bias;
    int rows, cols;
    char name[72];
} WeightSpec;

int weight_count(const ModelConfig *config);
WeightSpec weight_spec(const ModelConfig *config, int index);
bool weight_exists(const ModelConfig *config, WeightKind kind);

// `layer` matters for the kinds that recur.
int weight_index(const ModelConfig *config, WeightKind kind, int layer);

// The matrix that a bias belongs to; any other kind stays itself.
WeightKind weight_without_bias(WeightKind kind);

// How a seeded model draws a matrix, as torchtitan does. Its norms are ones and its biases zeros.
NormalFill weight_distribution(const ModelConfig *config, const WeightSpec *spec, uint64_t seed);
