#include "model/model.h"

#include "base/numbers.h"

Range model_part(const Model *model, Split split) {
    return split_range(split, model->setup.group->rank);
}

Tensor model_own_columns(const Model *model, Tensor whole, Split split) {
    Range part = model_part(model, split);
    return tensor_cols(whole, part.begin, range_size(part));
}

Heads model_heads(const Model *model, int layer) {
    Heads heads = model->plan.heads;
    heads.window = family_window(&model->config.family, layer);
    return heads;
}

int model_widest(const Model *model) {
    ModelShape shape = model->config.shape;
    return MAX(shape.hidden, MAX(shape.ffn, shape.heads * shape.head_size));
}

size_t model_largest_output_bytes(const Model *model) {
    return sizeof(float) * MAX((size_t)model->setup.rows * model_widest(model),
                               (size_t)model->setup.logit_rows * model->config.shape.vocabulary);
}

Matrix model_take_matrix(const Model *model, Slab *slab, int rows, int cols) {
    Format format = model->setup.format;
    return (Matrix){slab_take(slab, model->kernels.matrix_bytes(format, rows, cols)), format, rows,
                    cols};
}

// A matrix that leads back to the residual stream, whose inputs are split as `inputs`.
static WeightSlot projection_part(const Model *model, Split inputs) {
    if (model->setup.split_inputs)
        return (WeightSlot){{0, model->config.shape.hidden}, model_part(model, inputs)};
    return (WeightSlot){model_part(model, model->plan.hidden), {0, inputs.total}};
}

static Matrix take_projection(const Model *model, Slab *slab, Split inputs) {
    WeightSlot part = projection_part(model, inputs);
    return model_take_matrix(model, slab, range_size(part.rows), range_size(part.cols));
}

static LayerWeights take_layer_matrices(const Model *model, Slab *slab) {
    const ShardPlan *plan = &model->plan;
    int hidden = model->config.shape.hidden;
    int qkv = range_size(model_part(model, plan->queries)) + 2 * range_size(plan->kv_rows);
    LayerWeights layer = {.qkv = model_take_matrix(model, slab, qkv, hidden)};
    layer.output = take_projection(model, slab, plan->queries);
    layer.gate_up =
        model_take_matrix(model, slab, 2 * range_size(model_part(model, plan->ffn)), hidden);
    layer.down = take_projection(model, slab, plan->ffn);
    return layer;
}

static float *take_vector(Slab *slab, bool wanted, int count) {
    return wanted ? slab_take(slab, count * sizeof(float)) : NULL;
}

static void take_layer_vectors(const ModelConfig *config, Slab *slab, LayerWeights *layer) {
    const Family *family = &config->family;
    layer->attention_norm = take_vector(slab, true, config->shape.hidden);
    layer->mlp_norm = take_vector(slab, true, config->shape.hidden);
    layer->qkv_bias = take_vector(slab, family->qkv_bias, layer->qkv.rows);
    layer->output_bias = take_vector(slab, family->output_bias, layer->output.rows);
    layer->gate_up_bias = take_vector(slab, family->mlp_bias, layer->gate_up.rows);
    layer->down_bias = take_vector(slab, family->mlp_bias, layer->down.rows);
    layer->query_norm = take_vector(slab, family->head_norms, config->shape.head_size);
    layer->key_norm = take_vector(slab, family->head_norms, config->shape.head_size);
}

static size_t lay_out_weights(Model *model, void *memory) {
    Slab slab = {memory};
    int hidden = model->config.shape.hidden;
    int tokens = range_size(model_part(model, model->plan.vocabulary));
    model->embedding = model_take_matrix(model, &slab, tokens, hidden);
    for (int i = 0; i < model->config.layers; i++) {
        LayerWeights *layer = &model->layers[i];
        *layer = i > 0 && model->setup.streams_layers ? model->layers[0]
                                                      : take_layer_matrices(model, &slab);
        take_layer_vectors(&model->config, &slab, layer);
    }
    model->final_norm = slab_take(&slab, hidden * sizeof(float));
    model->head =
        model->config.tied ? model->embedding : model_take_matrix(model, &slab, tokens, hidden);
    return slab.used;
}

bool model_plan(Arena *arena, const ModelConfig *config, ModelSetup setup, Model *model,
                Error *error) {
    *model = (Model){.config = *config,
                     .setup = setup,
                     .plan = shard_plan(config->shape, setup.group->size, setup.group->rank)};
    KernelLimits limits = {
        .format = setup.format,
        .rows = setup.rows,
        .sample_rows = setup.logit_rows,
        .depth = MAX(model_widest(model), setup.training ? config->shape.vocabulary : 0),
        .vocabulary = config->shape.vocabulary,
        .context = setup.context,
        .heads = model->plan.heads,
        .training = setup.training,
        .dot = setup.dot};
    TRY(kernels_open(arena, setup.group->device, setup.isa, setup.exact_kernels, limits,
                     &model->kernels, error) &&
        ALLOC(arena, model->layers, config->layers, error));
    model->weight_bytes = lay_out_weights(model, NULL);
    return true;
}

static bool upload_rotations(Arena *scratch, Model *model, Tensor rotations, Error *error) {
    Group *group = model->setup.group;
    float *table;
    TRY(ALLOC(scratch, table, (size_t)rotations.rows * rotations.cols, error));
    rope_fill_table(model->config.rope, rotations.cols, rotations.rows, table);
    group->device->copy(group->device, rotations,
                        tensor_dense(table, FORMAT_F32, rotations.rows, rotations.cols));
    return device_finish(group->device, group->world->timeout_seconds, error);
}

bool model_allocate(Arena *arena, Model *model, Error *error) {
    ModelSetup setup = model->setup;
    ModelShape shape = model->config.shape;
    Device *device = setup.group->device;
    void *weights = device->alloc(device, arena, model->weight_bytes, error);
    TRY(weights);
    lay_out_weights(model, weights);
    TRY(group_reserve(arena, setup.group, model_largest_output_bytes(model), error));
    TRY(model->rotations = device->alloc(
            device, arena, (size_t)setup.context * shape.head_size * sizeof(float), error));
    Arena scratch = {0};
    bool uploaded = upload_rotations(
        &scratch, model, tensor_dense(model->rotations, FORMAT_F32, setup.context, shape.head_size),
        error);
    arena_release(&scratch);
    return uploaded;
}

WeightSlot model_slot(const Model *model, const WeightSpec *spec) {
    const ShardPlan *plan = &model->plan;
    const LayerWeights *layer = &model->layers[spec->layer];
    Range one = {0, 1}, all = {0, spec->cols}, tokens = model_part(model, plan->vocabulary);
    Range queries = model_part(model, plan->queries), ffn = model_part(model, plan->ffn);
    WeightSlot output = projection_part(model, plan->queries);
    WeightSlot down = projection_part(model, plan->ffn);
    const WeightSlot slots[] = {
        [WEIGHT_EMBEDDING] = {tokens, all, NULL, model->embedding},
        [WEIGHT_ATTENTION_NORM] = {one, all, layer->attention_norm},
        [WEIGHT_QUERY] = {queries, all, layer->qkv_bias, layer->qkv},
        [WEIGHT_KEY] = {plan->kv_rows, all, layer->qkv_bias, layer->qkv, range_size(queries)},
        [WEIGHT_VALUE] = {plan->kv_rows, all, layer->qkv_bias, layer->qkv,
                          range_size(queries) + range_size(plan->kv_rows)},
        [WEIGHT_QUERY_NORM] = {one, all, layer->query_norm},
        [WEIGHT_KEY_NORM] = {one, all, layer->key_norm},
        [WEIGHT_OUTPUT] = {output.rows, output.cols, layer->output_bias, layer->output},
        [WEIGHT_MLP_NORM] = {one, all, layer->mlp_norm},
        [WEIGHT_GATE] = {ffn, all, layer->gate_up_bias, layer->gate_up},
        [WEIGHT_UP] = {ffn, all, layer->gate_up_bias, layer->gate_up, range_size(ffn)},
        [WEIGHT_DOWN] = {down.rows, down.cols, layer->down_bias, layer->down},
        [WEIGHT_FINAL_NORM] = {one, all, model->final_norm},
        [WEIGHT_HEAD] = {tokens, all, NULL, model->head},
    };
    WeightSlot slot = slots[weight_without_bias(spec->kind)];
    return spec->is_bias ? (WeightSlot){slot.rows, all, slot.vector + slot.first_row} : slot;
}
