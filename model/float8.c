#include "model/float8.h"

#include "base/numbers.h"

#include <stdio.h>

enum { FLOAT8_ALIGNMENT = 16 };

const char *const float8_recipe_names[] = {"tensorwise", "rowwise", "rowwise_with_gw_hp", NULL};

static const char *const torchtitan_names[WEIGHT_HEAD + 1] = {
    [WEIGHT_QUERY] = "attention.wq",   [WEIGHT_KEY] = "attention.wk",
    [WEIGHT_VALUE] = "attention.wv",   [WEIGHT_OUTPUT] = "attention.wo",
    [WEIGHT_GATE] = "feed_forward.w1", [WEIGHT_DOWN] = "feed_forward.w2",
    [WEIGHT_UP] = "feed_forward.w3",   [WEIGHT_HEAD] = "output"};

static bool entry_matches(Text entry, const ModelConfig *config, WeightKind kind, int layer) {
    WeightSpec spec = weight_spec(config, weight_index(config, kind, layer));
    char name[64] = "output";
    if (kind != WEIGHT_HEAD)
        snprintf(name, sizeof name, "layers.%d.%s", layer, torchtitan_names[kind]);
    return memmem(name, strlen(name), entry.data, entry.size) ||
           memmem(spec.name, strlen(spec.name) - strlen(".weight"), entry.data, entry.size);
}

bool float8_entry_matches_any(Text entry, const ModelConfig *config) {
    for (int layer = 0; layer < config->layers; layer++)
        for (WeightKind kind = WEIGHT_QUERY; kind <= WEIGHT_DOWN; kind++)
            if (torchtitan_names[kind] && entry_matches(entry, config, kind, layer))
                return true;
    return entry_matches(entry, config, WEIGHT_HEAD, 0);
}

bool float8_converts(Float8Plan plan, const ModelConfig *config, WeightKind kind, int layer) {
    if (!plan.enabled || !torchtitan_names[kind])
        return false;
    for (Text entry; text_next_item(&plan.filter, &entry);)
        if (entry_matches(entry, config, kind, layer))
            return false;
    WeightSpec spec = weight_spec(config, weight_index(config, kind, layer));
    return spec.rows % FLOAT8_ALIGNMENT == 0 && spec.cols % FLOAT8_ALIGNMENT == 0;
}

int float8_count_converted(Float8Plan plan, const ModelConfig *config) {
    int count = float8_converts(plan, config, WEIGHT_HEAD, 0);
    for (int layer = 0; layer < config->layers; layer++)
        for (WeightKind kind = WEIGHT_QUERY; kind <= WEIGHT_DOWN; kind++)
            count += float8_converts(plan, config, kind, layer);
    return count;
}

Float8Tensor float8_describe(Float8Plan plan, Float8Product product, Float8Operand operand,
                             int rows, int cols) {
    bool rowwise = plan.recipe != RECIPE_TENSORWISE;
    bool whole_weight = plan.recipe == RECIPE_ROWWISE_WITH_GW_HP && operand == OF_WEIGHT &&
                        product == FOR_INPUT_GRADIENT;
    Format format = operand == OF_GRADIENT && !rowwise ? FORMAT_E5M2 : FORMAT_E4M3;
    return (Float8Tensor){{NULL, format, rows, cols, ROUND_UP((size_t)cols, FLOAT8_ALIGNMENT)},
                          .per_row = rowwise && !whole_weight,
                          .power_of_two = rowwise};
}

void float8_take(Slab *slab, Float8Tensor *tensor, int largest_count) {
    tensor->values.data = slab_take(slab, tensor->values.rows * tensor->values.stride);
    tensor->largest = slab_take(slab, largest_count * sizeof(float));
}

bool float8_space_create(Arena *arena, Device *device, int rows, int cols, Float8Space *space,
                         Error *error) {
    size_t bytes =
        ROUND_UP((size_t)rows, FLOAT8_ALIGNMENT) * ROUND_UP((size_t)cols, FLOAT8_ALIGNMENT);
    return (space->values = device->alloc(device, arena, bytes, error)) &&
           (space->largest = device->alloc(device, arena, MAX(rows, cols) * sizeof(float), error));
}

Float8Tensor float8_cast_activation(const Kernels *k, Float8Plan plan, Float8Product product,
                                    Float8Operand operand, Tensor whole, Range columns,
                                    Float8Space space) {
    bool transposed = product == FOR_WEIGHT_GRADIENT;
    Tensor part = tensor_cols(whole, columns.begin, range_size(columns));
    Float8Tensor cast = float8_describe(plan, product, operand, transposed ? part.cols : part.rows,
                                        transposed ? part.rows : part.cols);
    cast.values.data = space.values;
    cast.largest = space.largest;
    if (cast.per_row)
        k->largest_magnitudes(k, cast.largest, part, transposed ? SPAN_COLUMN : SPAN_ROW);
    else
        k->largest_magnitudes(k, cast.largest, whole, SPAN_TENSOR);
    k->cast_float8(k, cast, part, transposed);
    return cast;
}
