// The largest magnitudes that scale float8 weights, whose rows lie on several ranks.
#include "train/parameters.h"

static float *own_place(const Parameters *parameters, const Group *group, int count) {
    return parameters->by_rank + (size_t)group->rank * count;
}

// Each rank has left `count` magnitudes in its own place.
static bool share(Parameters *parameters, Group *group, float *largest, int count, Error *error) {
    const Kernels *k = &parameters->model->kernels;
    int total = group->size * count;
    parameters->float8_traffic.scale_collectives += group->size > 1;
    TRY(group_gather_columns(group, tensor_dense(parameters->by_rank, FORMAT_F32, 1, total),
                             split_evenly(total, group->size), error));
    k->largest_magnitudes(
        k, largest, tensor_dense(parameters->by_rank, FORMAT_F32, group->size, count), SPAN_COLUMN);
    return true;
}

static bool has_one_scale(const Parameter *p) {
    return p->slot.converted && !p->cast_transposed.per_row;
}

bool parameters_find_largest(Parameters *parameters, Error *error) {
    const Kernels *k = &parameters->model->kernels;
    Group *group = parameters->mesh.everyone;
    int count = parameters->setup.shares_scales_at_once ? parameters->count : 1;
    for (int first = 0; first < parameters->count; first += count) {
        bool any = false;
        for (int i = 0; i < count; i++) {
            const Parameter *p = &parameters->list[first + i];
            if (has_one_scale(p))
                k->largest_magnitudes(k, own_place(parameters, group, count) + i,
                                      p->state[STATE_WEIGHTS], SPAN_TENSOR);
            any |= has_one_scale(p);
        }
        TRY(!any || share(parameters, group, parameters->largest + first, count, error));
    }
    return true;
}

bool parameters_find_largest_by_column(Parameters *parameters, Tensor slot, Error *error) {
    const Kernels *k = &parameters->model->kernels;
    Group *group = parameters->mesh.tensor;
    k->largest_magnitudes(k, own_place(parameters, group, slot.cols), slot, SPAN_COLUMN);
    return share(parameters, group, parameters->largest_by_column, slot.cols, error);
}
