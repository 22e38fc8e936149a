// How weights and gradients travel between ranks.
#include "train/parameters.h"

// Rows `first` to `first + count` of a tensor, as far as it has them.
static Tensor rows_within(Tensor tensor, int first, int count) {
    Range rows = range_overlap((Range){0, tensor.rows}, (Range){first, first + count});
    return tensor_rows(tensor, rows.begin, range_size(rows));
}

// Fills `whole` from each rank's rows of it: master weights, which are narrowed, or operands.
static bool gather_operands(Parameters *parameters, const Parameter *p, Group *group, Tensor whole,
                            Tensor mine, Error *error) {
    const Kernels *k = &parameters->model->kernels;
    Split parts = split_evenly(whole.rows, group->size);
    Tensor place = tensor_rows(whole, split_range(parts, group->rank).begin, mine.rows);
    if (is_float8(place.format))
        k->cast_float8(k, (Float8Tensor){place, parameters->largest + p->spec.index}, mine, false);
    else if (mine.format != place.format)
        k->round(k, place, mine);
    else
        k->device->copy(k->device, place, mine);
    if (p->slot.converted)
        parameters->float8_traffic.gathered_bytes += whole.rows * tensor_row_bytes(whole);
    return group_gather_rows(group, whole, parts, error);
}

// All the rows of this rank's slot.
static bool gather_slot(Parameters *parameters, const Parameter *p, Tensor *slot, Error *error) {
    Tensor shard = *slot =
        parameters->mesh.replicas->size == 1 ? p->state[STATE_WEIGHTS] : p->operands;
    if (parameters->mesh.shards->size == 1)
        return true;
    *slot =
        tensor_dense(parameters->contributions[parameter_is_token_table(p)],
                     parameter_operand_format(parameters, p), range_size(p->slot.rows), slot->cols);
    return gather_operands(parameters, p, parameters->mesh.shards, *slot, shard, error);
}

static int largest_part(Split split) {
    int largest = 1;
    for (int part = 0; part < split.parts; part++) {
        int size = range_size(split_range(split, part));
        largest = MAX(largest, size);
    }
    return largest;
}

static void store_transposed(const Kernels *k, const Parameter *p, int first_col, Tensor block) {
    Float8Tensor cast = p->cast_transposed;
    if (p->slot.converted) {
        cast.values = tensor_cols(cast.values, first_col, block.rows);
        k->cast_float8(k, cast, block, true);
    } else {
        k->pack_transposed(k, p->transposed, first_col, block);
    }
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
            Tensor theirs =
                tensor_dense(slot.data, slot.format, range_size(split_range(rows, rank)),
                             range_size(model_part(model, cols)));
            parameters->sent[rank] =
                tensor_cols(rows_within(owned, first, step), part.begin, range_size(part));
            parameters->received[rank] = rows_within(theirs, first, step);
        }
        TRY(group_exchange(group, parameters->sent, parameters->received,
                           ROUND_UP(step * row_bytes, 16), error));
        for (int rank = 0; rank < group->size; rank++)
            if (parameters->received[rank].rows > 0)
                store_transposed(&model->kernels, p, split_range(rows, rank).begin + first,
                                 parameters->received[rank]);
    }
    return true;
}

static void cast_rows(const Parameters *parameters, const Parameter *p, Tensor slot) {
    const Kernels *k = &parameters->model->kernels;
    Float8Tensor cast = p->slot.cast;
    if (cast.per_row)
        k->largest_magnitudes(k, cast.largest, slot, SPAN_ROW);
    else
        device_copy_bytes(k->device, cast.largest, parameters->largest + p->spec.index,
                          sizeof(float));
    k->cast_float8(k, cast, slot, false);
}

static bool scale_transposed(Parameters *parameters, const Parameter *p, Tensor slot,
                             Error *error) {
    const Model *model = parameters->model;
    Float8Tensor cast = p->cast_transposed;
    Range columns = model_part(model, parameter_column_split(model, p->spec.kind));
    TRY(!cast.per_row || parameters_find_largest_by_column(parameters, slot, error));
    device_copy_bytes(model->kernels.device, cast.largest,
                      cast.per_row ? parameters->largest_by_column + columns.begin
                                   : parameters->largest + p->spec.index,
                      (cast.per_row ? range_size(columns) : 1) * sizeof(float));
    return true;
}

static bool fetch(Parameters *parameters, const Parameter *p, bool forward, bool backward,
                  Error *error) {
    const Kernels *k = &parameters->model->kernels;
    bool converted = p->slot.converted;
    Tensor slot;
    TRY(gather_slot(parameters, p, &slot, error));
    world_progress(parameters->mesh.data->world);
    if (p->spec.is_vector)
        k->device->copy(k->device, slot_vector(p->slot), slot);
    else if (forward && (!converted || p->spec.kind == WEIGHT_EMBEDDING))
        k->pack(k, p->slot.matrix, p->slot.first_row, slot);
    if (forward && converted)
        cast_rows(parameters, p, slot);
    if (!backward || (!converted && p->transposed.cols == 0))
        return true;
    return (!converted || scale_transposed(parameters, p, slot, error)) &&
           transpose(parameters, p, slot, error);
}

bool parameters_publish(Parameters *parameters, Error *error) {
    Group *replicas = parameters->mesh.replicas;
    TRY(parameters_find_largest(parameters, error));
    for (const Parameter *p = parameters->list; p < parameters->list + parameters->count; p++)
        TRY((replicas->size == 1 || gather_operands(parameters, p, replicas, p->operands,
                                                    p->state[STATE_WEIGHTS], error)) &&
            (parameter_is_streamed(parameters, p) || fetch(parameters, p, true, true, error)));
    return true;
}

bool parameters_fetch_layer(Parameters *parameters, int layer, bool forward, bool backward,
                            Error *error) {
    for (WeightKind kind = WEIGHT_QUERY; kind <= WEIGHT_DOWN; kind++) {
        if (!weight_exists(&parameters->model->config, kind))
            continue;
        const Parameter *p = parameter_of(parameters, kind, layer);
        TRY(!parameter_is_streamed(parameters, p) ||
            fetch(parameters, p, forward, backward, error));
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
