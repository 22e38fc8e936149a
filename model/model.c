#include "model/model.h"

#include "base/numbers.h"
#include "device/system.h"
#include "kernels/autotune.h"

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

int model_widest_cast(const Model *model) {
    return MAX(model_widest(model),
               model->head.weights->converted ? model->config.shape.vocabulary : 0);
}

size_t model_largest_output_bytes(const Model *model) {
    return sizeof(float) * MAX((size_t)model->setup.rows * model_widest(model),
                               (size_t)model->setup.logit_rows * model->config.shape.vocabulary);
}

bool model_tune(Arena *arena, Model *model, const Matrix *shapes, int count, Error *error) {
    TuneSettings settings = {model->weight_bytes, model->setup.exact_kernels, model->setup.notices};
    return !model->setup.autotune ||
           kernels_tune(arena, &model->kernels, shapes, count, settings, error);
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
        .dot = setup.dot,
        .float8_cores = setup.float8.on_tensor_cores};
    TRY(kernels_open(arena, setup.group->device, setup.isa, setup.exact_kernels, limits,
                     &model->kernels, error) &&
        ALLOC(arena, model->layers, config->layers, error));
    model->weight_bytes = model_lay_out_weights(model, NULL);
    const LayerWeights *layer = &model->layers[0];
    const Matrix shapes[] = {layer->qkv.matrix, layer->output.matrix, layer->gate_up.matrix,
                             layer->down.matrix, model->head.matrix};
    return model_tune(arena, model, shapes, COUNT_OF(shapes), error);
}

static bool upload_rotations(Arena *scratch, Model *model, Tensor rotations, Error *error) {
    Group *group = model->setup.group;
    float *table;
    // Filling it touches memory before a caller can weigh the whole model.
    double needed = (double)rotations.rows * rotations.cols * sizeof *table *
                    group->world->local_size * (group->device->kind == DEVICE_CPU ? 2 : 1);
    double available = (double)system_available_bytes();
    if (needed > available)
        return BROKEN(error,
                      "out of memory: RoPE's tables for %d positions alone need %.2f GB, and this "
                      "host has %.2f GB free",
                      rotations.rows, needed / 1e9, available / 1e9);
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
    model_lay_out_weights(model, weights);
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
