#include "train/trainer.h"

#include "model/kv_cache.h"

bool trainer_recomputes(const Trainer *trainer, int layer) {
    int every = trainer->setup.recompute_every;
    return every > 0 && (layer + 1) % every == 0;
}

void trainer_feed(Trainer *trainer, const int32_t *tokens, BatchShape shape, RowLabel label) {
    int count = shape.sequences * shape.length, pages = kv_pages_for(shape.length);
    int stride = kv_pages_for(trainer->model.setup.context);
    for (int sequence = 0, row = 0; sequence < shape.sequences; sequence++, tokens++) {
        for (int position = 0; position < shape.length; position++, row++, tokens++) {
            trainer->rows[row] = (Row){tokens[0], position, sequence};
            trainer->targets[row] = tokens[1];
            trainer->labels[row] =
                (RowLabel){label.sequence, label.step < 0 ? position + 1 : label.step};
        }
        for (int page = 0; page < pages; page++)
            trainer->page_table[sequence * stride + page] = sequence * pages + page;
    }
    Device *device = trainer->runtime->device;
    device_copy_bytes(device, trainer->device_rows, trainer->rows, count * sizeof(Row));
    device_copy_bytes(device, trainer->device_targets, trainer->targets, count * sizeof(int32_t));
    device_copy_bytes(device, trainer->device_page_table, trainer->page_table,
                      sizeof(int32_t) * shape.sequences * stride);
    trainer->pass = (Pass){.rows = trainer->device_rows,
                           .labels = trainer->labels,
                           .count = count,
                           .longest = shape.length,
                           .output_labels = trainer->labels,
                           .output_count = count,
                           .observer = trainer->observer};
}

bool trainer_forward(Trainer *trainer, Error *error) {
    const Model *model = &trainer->model;
    TRY(forward_embed(model, &trainer->pass, &trainer->activations, error));
    for (int layer = 0; layer < model->config.layers; layer++)
        TRY(parameters_fetch_layer(&trainer->parameters, layer, true, false, error) &&
            forward_layer(model, &trainer->pass, &trainer->activations, layer, error));
    return forward_output(model, &trainer->pass, &trainer->activations, error);
}

bool trainer_score_rows(Trainer *trainer, Range rows, float gradient_scale, Error *error) {
    const Kernels *k = &trainer->model.kernels;
    TRY(forward_logits(&trainer->model, &trainer->pass, &trainer->activations, rows, error));
    k->cross_entropy(k, trainer->device_logprobs + rows.begin,
                     gradient_scale == 0
                         ? (Tensor){0}
                         : tensor_rows(trainer->gradients.logits, 0, range_size(rows)),
                     tensor_rows(trainer->activations.logits, 0, range_size(rows)),
                     trainer->device_targets + rows.begin, gradient_scale);
    return true;
}

bool trainer_collect_loss(Trainer *trainer, double *loss, Error *error) {
    device_copy_bytes(trainer->runtime->device, trainer->logprobs, trainer->device_logprobs,
                      trainer->pass.count * sizeof(float));
    TRY(group_finish(trainer->runtime->everyone, error));
    *loss = 0;
    for (int row = 0; row < trainer->pass.count; row++)
        *loss -= trainer->logprobs[row];
    return true;
}

bool trainer_evaluate(Trainer *trainer, double *loss, Error *error) {
    int count = trainer->pass.count, piece = trainer->model.setup.logit_rows;
    TRY(trainer_forward(trainer, error));
    for (int first = 0; first < count; first += piece)
        TRY(trainer_score_rows(trainer, (Range){first, MIN(first + piece, count)}, 0, error));
    return trainer_collect_loss(trainer, loss, error);
}
