// How weights and gradients travel between ranks.
#include "train/parameters.h"

// Rows `first` to `first + count` of a tensor, as far as it has them.
static Tensor rows_within(Tensor tensor, int first, int count) {
    Range rows = range_overlap((Range){0, tensor.rows}, (Range){first, first + count});
    return tensor_rows(tensor, rows.begin, range_size(rows));
}

// Fills `whole` from each rank's rows of it: master weights, which are rounded, or operands.
static bool gather_operands(const Parameters *parameters, Group *group, Tensor whole, Tensor mine,
                            bool rounds, Error *error) {
    const Kernels *k = &parameters->model->kernels;
    Split parts = split_evenly(whole.rows, group->size);
    Tensor place = tensor_rows(whole, split_range(parts, group->rank).begin, mine.rows);
    if (rounds)
        k->round(k, place, mine);
    else
        k->device->copy(k->device, place, mine);
    return group_gather_rows(group, whole, parts, error);
}

// All the rows of this rank's slot.
static bool gather_slot(const Parameters *parameters, const Parameter *p, Tensor *slot,
                        Error *error) {
    bool from_masters = parameters->mesh.replicas->size == 1;
    Tensor shard = *slot = from_masters ? p->state[STATE_WEIGHTS] : p->operands;
    if (parameters->mesh.shards->size == 1)
        return true;
    *slot =
        tensor_dense(parameters->contributions[parameter_is_token_table(p)],
                     parameter_operand_format(parameters, p), range_size(p->slot.rows), slot->cols);
    return gather_operands(parameters, parameters->mesh.shards, *slot, shard,
                           from_masters && !p->spec.is_vector, error);
}

static int largest_part(Split split) {
    int largest = 1;
    for (int part = 0; part < split.parts; part++) {
        int size = range_size(split_range(split, part));
        largest = MAX(largest, size);
    }
    return largest;
}

// Each tensor-parallel rank has some rows and needs some columns, so each sends each a block.
static bool transpose(Parameters *parameters, const Parameter *p, Tensor slot, Error *error) {
    const Model *model = parameters->model;
    Group *group = parameters->mesh.tensor;
    Split rows = parameter_row_split(model, p->spec.kind),
          cols = parameter_column_split(model, p->spec.kind);
    Range mine = model_part(model, rows);
    Tensor owned = tensor_rows(slot, range_size(mine) > 0 ? mine.begin - p->slot.rows.begin : 0,
                               range_size(mine));
    size_t row_bytes = largest_part(cols) * format_size(slot.format);
    int most = largest_part(rows);
    int step = group->size == 1
                   ? most
                   : MIN(most, (int)(parameters_block_bytes(model, group) / row_bytes / 2 * 2));
    for (int first = 0; first < most; first += step) {
        for (int rank = 0; rank < group->size; rank++) {
            Range part = split_range(cols, rank);
            Tensor theirs = tensor_dense(slot.data, slot.format,
                                         range_size(split_range(rows, rank)), p->transposed.rows);
            parameters->sent[rank] =
                tensor_cols(rows_within(owned, first, step), part.begin, range_size(part));
            parameters->received[rank] = rows_within(theirs, first, step);
        }
        TRY(group_exchange(group, parameters->sent, parameters->received,
                           ROUND_UP(step * row_bytes, 16), error));
        for (int rank = 0; rank < group->size; rank++)
            if (parameters->received[rank].rows > 0)
                model->kernels.pack_transposed(&model->kernels, p->transposed,
                                               split_range(rows, rank).begin + first,
                                               parameters->received[rank]);
    }
    return true;
}

static bool fetch(Parameters *parameters, const Parameter *p, bool forward, bool backward,
                  Error *error) {
    const Kernels *k = &parameters->model->kernels;
    Tensor slot;
    TRY(gather_slot(parameters, p, &slot, error));
    world_progress(parameters->mesh.data->world);
    if (p->spec.is_vector)
        k->device->copy(k->device, slot_vector(p->slot), slot);
    else if (forward)
        k->pack(k, p->slot.matrix, p->slot.first_row, slot);
    return !backward || p->transposed.cols == 0 || transpose(parameters, p, slot, error);
}

static bool is_streamed(const Parameters *parameters, const Parameter *p) {
    return parameters->model->setup.streams_layers && !p->spec.is_vector &&
           !parameter_is_token_table(p);
}

bool parameters_publish(Parameters *parameters, Error *error) {
    Group *replicas = parameters->mesh.replicas;
    for (const Parameter *p = parameters->list; p < parameters->list + parameters->count; p++)
        TRY((replicas->size == 1 ||
             gather_operands(parameters, replicas, p->operands, p->state[STATE_WEIGHTS],
                             !p->spec.is_vector, error)) &&
            (is_streamed(parameters, p) || fetch(parameters, p, true, true, error)));
    return true;
}

bool parameters_fetch_layer(Parameters *parameters, int layer, bool forward, bool backward,
                            Error *error) {
    for (WeightKind kind = WEIGHT_QUERY; kind <= WEIGHT_DOWN; kind++) {
        if (!weight_exists(&parameters->model->config, kind))
            continue;
        const Parameter *p = parameter_of(parameters, kind, layer);
        TRY(!is_streamed(parameters, p) || fetch(parameters, p, forward, backward, error));
    }
    return true;
}

// A gradient is never -0, so the first one is its own sum with +0.
static bool goes_straight_in(const Parameters *parameters, bool first_round) {
    return first_round && parameters->mesh.data->size == 1;
}

Tensor parameter_contribution(const Parameters *parameters, const Parameter *p, bool first_round) {
    if (goes_straight_in(parameters, first_round))
        return p->gradient;
    return tensor_dense(parameters->contributions[parameter_is_token_table(p)], FORMAT_F32,
                        range_size(p->slot.rows), p->spec.cols);
}

bool parameter_accumulate(Parameters *parameters, Parameter *p, bool first_round, Error *error) {
    if (goes_straight_in(parameters, first_round))
        return true;
    const Kernels *k = &parameters->model->kernels;
    const Mesh *mesh = &parameters->mesh;
    Group *group = mesh->data;
    Tensor contribution = parameter_contribution(parameters, p, first_round);
    size_t row_bytes = tensor_row_bytes(contribution);
    int most = CEIL_DIV(CEIL_DIV(contribution.rows, mesh->shards->size), mesh->replicas->size);
    int step = group->size == 1
                   ? most
                   : MIN(most, (int)(parameters_block_bytes(parameters->model, group) / row_bytes));
    for (int first = 0; first < most; first += step) {
        Tensor sum = rows_within(p->gradient, first, step);
        for (int rank = 0; rank < group->size; rank++) {
            Range part = mesh_updated_rows(mesh, contribution.rows, rank);
            parameters->sent[rank] =
                rows_within(tensor_rows(contribution, part.begin, range_size(part)), first, step);
            parameters->received[rank] = sum;
        }
        TRY(group_exchange(group, parameters->sent, parameters->received,
                           ROUND_UP(step * row_bytes, 16), error));
        for (int rank = 0; rank < group->size; rank++)
            k->add(k, sum, first_round && rank == 0 ? (Tensor){0} : sum,
                   parameters->received[rank]);
        world_progress(group->world);
    }
    return true;
}
