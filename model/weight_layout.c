// Which part of each weight a rank holds, and where.
#include "model/model.h"

Matrix model_take_matrix(const Model *model, Slab *slab, int rows, int cols) {
    Format format = model->setup.format;
    return (Matrix){slab_take(slab, model->kernels.matrix_bytes(format, rows, cols)), format, rows,
                    cols};
}

static Range own_rows(const Model *model, WeightKind kind) {
    const ShardPlan *plan = &model->plan;
    switch (kind) {
    case WEIGHT_EMBEDDING:
    case WEIGHT_HEAD:
        return model_part(model, plan->vocabulary);
    case WEIGHT_QUERY:
        return model_part(model, plan->queries);
    case WEIGHT_KEY:
    case WEIGHT_VALUE:
        return plan->kv_rows;
    case WEIGHT_GATE:
    case WEIGHT_UP:
        return model_part(model, plan->ffn);
    default:
        return model->setup.split_inputs ? (Range){0, plan->hidden.total}
                                         : model_part(model, plan->hidden);
    }
}

static Range own_cols(const Model *model, WeightKind kind) {
    if (kind != WEIGHT_OUTPUT && kind != WEIGHT_DOWN)
        return (Range){0, model->plan.hidden.total};
    Split inputs = kind == WEIGHT_OUTPUT ? model->plan.queries : model->plan.ffn;
    return model->setup.split_inputs ? model_part(model, inputs) : (Range){0, inputs.total};
}

static float *take_vector(Slab *slab, bool wanted, int count) {
    return wanted ? slab_take(slab, count * sizeof(float)) : NULL;
}

// Stacks `count` matrices from `first` on. `earlier`, unless it is NULL, lends its places.
static Linear take_linear(const Model *model, Slab *slab, WeightKind first, int count, int layer,
                          const Linear *earlier) {
    Float8Plan float8 = model->setup.float8;
    bool lends = model->setup.streams_layers && first != WEIGHT_HEAD;
    Linear linear = {
        {NULL, model->setup.format, 0, range_size(own_cols(model, first))}, NULL, count};
    for (int i = 0; i < count; i++) {
        WeightKind kind = first + 2 * i; // with biases between them
        int rows = range_size(own_rows(model, kind));
        bool converted = float8_converts(float8, &model->config, kind, layer);
        Float8Tensor cast =
            float8_describe(float8, FOR_OUTPUT, OF_WEIGHT, rows, linear.matrix.cols);
        if (earlier)
            cast = earlier->weights[i].cast;
        else if (converted || (lends && float8.enabled))
            float8_take(slab, &cast, cast.per_row ? rows : 1);
        linear.weights[i] = (StackedWeight){kind, linear.matrix.rows, converted, cast};
        linear.matrix.rows += rows;
    }
    if (earlier)
        linear.matrix = earlier->matrix;
    else if (first == WEIGHT_HEAD && model->config.tied)
        linear.matrix = model->embedding;
    else if (lends || linear_uses_matrix(&linear))
        linear.matrix = model_take_matrix(model, slab, linear.matrix.rows, linear.matrix.cols);
    linear.bias = take_vector(
        slab, first != WEIGHT_HEAD && weight_exists(&model->config, first + 1), linear.matrix.rows);
    return linear;
}

static void take_layer(const Model *model, Slab *slab, int index) {
    const ModelConfig *config = &model->config;
    LayerWeights *layer = &model->layers[index];
    const LayerWeights *first = index > 0 && model->setup.streams_layers ? model->layers : NULL;
    layer->qkv = take_linear(model, slab, WEIGHT_QUERY, 3, index, first ? &first->qkv : NULL);
    layer->output =
        take_linear(model, slab, WEIGHT_OUTPUT, 1, index, first ? &first->output : NULL);
    layer->gate_up =
        take_linear(model, slab, WEIGHT_GATE, 2, index, first ? &first->gate_up : NULL);
    layer->down = take_linear(model, slab, WEIGHT_DOWN, 1, index, first ? &first->down : NULL);
    layer->attention_norm = take_vector(slab, true, config->shape.hidden);
    layer->mlp_norm = take_vector(slab, true, config->shape.hidden);
    layer->query_norm = take_vector(slab, config->family.head_norms, config->shape.head_size);
    layer->key_norm = take_vector(slab, config->family.head_norms, config->shape.head_size);
}

size_t model_lay_out_weights(Model *model, void *memory) {
    Slab slab = {memory};
    int hidden = model->config.shape.hidden;
    model->embedding =
        model_take_matrix(model, &slab, range_size(own_rows(model, WEIGHT_EMBEDDING)), hidden);
    for (int layer = 0; layer < model->config.layers; layer++)
        take_layer(model, &slab, layer);
    model->final_norm = take_vector(&slab, true, hidden);
    model->head = take_linear(model, &slab, WEIGHT_HEAD, 1, 0, NULL);
    return slab.used;
}

WeightSlot model_slot(const Model *model, const WeightSpec *spec) {
    const LayerWeights *layer = &model->layers[spec->layer];
    WeightKind kind = weight_without_bias(spec->kind);
    kind = kind == WEIGHT_EMBEDDING && model->config.tied ? WEIGHT_HEAD : kind;
    WeightSlot slot = {own_rows(model, kind), own_cols(model, kind), NULL, model->embedding};
    const Linear *linears[] = {&layer->qkv, &layer->output, &layer->gate_up, &layer->down,
                               &model->head};
    for (size_t i = 0; i < COUNT_OF(linears); i++)
        for (const StackedWeight *w = linears[i]->weights;
             w < linears[i]->weights + linears[i]->count; w++)
            if (w->kind == kind)
                return spec->is_bias
                           ? (WeightSlot){slot.rows, {0, 1}, linears[i]->bias + w->first_row}
                           : (WeightSlot){slot.rows,    slot.cols,    NULL,   linears[i]->matrix,
                                          w->first_row, w->converted, w->cast};
    float *const norms[] = {[WEIGHT_ATTENTION_NORM] = layer->attention_norm,
                            [WEIGHT_QUERY_NORM] = layer->query_norm,
                            [WEIGHT_KEY_NORM] = layer->key_norm,
                            [WEIGHT_MLP_NORM] = layer->mlp_norm,
                            [WEIGHT_FINAL_NORM] = model->final_norm};
    return spec->is_vector ? (WeightSlot){{0, 1}, {0, spec->cols}, norms[kind]} : slot;
}
