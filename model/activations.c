#include "model/forward.h"

bool activation_create(Arena *arena, const Model *model, Format format, int cols, Tensor *tensor,
                       Error *error) {
    return device_tensor(model->kernels.device, arena, format, model->setup.rows, cols, tensor,
                         error);
}

bool layer_activations_create(Arena *arena, const Model *model, LayerActivations *layer,
                              Error *error) {
    const LayerWeights *weights = &model->layers[0];
    Format operand = model->setup.format;
    int hidden = model->config.shape.hidden;
    int queries = range_size(model_part(model, model->plan.queries));
    return activation_create(arena, model, FORMAT_F32, hidden, &layer->input, error) &&
           activation_create(arena, model, operand, hidden, &layer->attention_normed, error) &&
           activation_create(arena, model, operand, queries, &layer->queries, error) &&
           activation_create(arena, model, operand, weights->output.matrix.cols, &layer->attended,
                             error) &&
           activation_create(arena, model, FORMAT_F32, hidden, &layer->middle, error) &&
           activation_create(arena, model, operand, hidden, &layer->mlp_normed, error) &&
           activation_create(arena, model, FORMAT_F32, weights->gate_up.matrix.rows,
                             &layer->gate_up, error) &&
           activation_create(arena, model, operand, weights->down.matrix.cols, &layer->activated,
                             error);
}

bool activations_create(Arena *arena, const Model *model, Activations *activations, Error *error) {
    ModelShape shape = model->config.shape;
    Format operand = model->setup.format;
    TRY(ALLOC(arena, activations->layers, model->config.layers, error) &&
        layer_activations_create(arena, model, activations->layers, error) &&
        activation_create(arena, model, FORMAT_F32, model->layers->qkv.matrix.rows,
                          &activations->qkv, error));
    TRY(!model->setup.float8.enabled ||
        float8_space_create(arena, model->kernels.device, model->setup.rows, model_widest(model),
                            &activations->cast_input, error));
    for (int layer = 1; layer < model->config.layers; layer++)
        activations->layers[layer] = activations->layers[0];
    return activation_create(arena, model, FORMAT_F32, shape.hidden, &activations->branch, error) &&
           activation_create(arena, model, operand, activations->layers->attended.cols,
                             &activations->kept_attended, error) &&
           activation_create(arena, model, FORMAT_F32, shape.hidden, &activations->residual,
                             error) &&
           activation_create(arena, model, operand, shape.hidden, &activations->normed, error) &&
           device_tensor(model->kernels.device, arena, FORMAT_F32, model->setup.logit_rows,
                         shape.vocabulary, &activations->logits, error);
}
