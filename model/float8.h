// Which linear layers train in float8, and how their operands are scaled.
#pragma once

#include "device/slab.h"
#include "model/weight_list.h"

typedef enum { RECIPE_TENSORWISE, RECIPE_ROWWISE, RECIPE_ROWWISE_WITH_GW_HP } Float8Recipe;

// In the order of Float8Recipe, then NULL.
extern const char *const float8_recipe_names[];

// All zeros converts nothing.
typedef struct {
    bool enabled;
    int recipe;         // a Float8Recipe
    const char *filter; // parts of names, with commas between them: such layers stay as they are
    bool on_tensor_cores;
} Float8Plan;

// `kind` is a matrix of a layer, or the head.
bool float8_converts(Float8Plan plan, const ModelConfig *config, WeightKind kind, int layer);
int float8_count_converted(Float8Plan plan, const ModelConfig *config);

// Whether one entry of a filter is part of any linear layer's name.
bool float8_entry_matches_any(Text entry, const ModelConfig *config);

// The three products of a layer.
typedef enum { FOR_OUTPUT, FOR_INPUT_GRADIENT, FOR_WEIGHT_GRADIENT } Float8Product;
typedef enum { OF_INPUT, OF_WEIGHT, OF_GRADIENT } Float8Operand;

// An operand's format and kind of scale, without memory. Its rows are the product's dot products.
Float8Tensor float8_describe(Float8Plan plan, Float8Product product, Float8Operand operand,
                             int rows, int cols);

void float8_take(Slab *slab, Float8Tensor *tensor, int largest_count);

// Room for the cast of any activation or gradient, either way round.
typedef struct {
    void *values;
    float *largest;
} Float8Space;

bool float8_space_create(Arena *arena, Device *device, int rows, int cols, Float8Space *space,
                         Error *error);

// Casts some columns of a microbatch's tensor, transposed if they are for the weight's gradient.
Float8Tensor float8_cast_activation(const Kernels *k, Float8Plan plan, Float8Product product,
                                    Float8Operand operand, Tensor whole, Range columns,
                                    Float8Space space);
