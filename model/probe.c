#include "model/probe.h"

#include "base/digest.h"
#include "base/numbers.h"

typedef struct {
    Observer base;
    Runtime *runtime;
    Group *group;
    void *on_device, *on_host; // each has room for any whole output
} Probe;

static bool damage_row(Runtime *runtime, Tensor row, Error *error) {
    Device *device = runtime->device;
    Tensor element = tensor_cols(row, runtime->fault.index % row.cols, 1);
    float value;
    Tensor copy = tensor_dense(&value, row.format, 1, 1);
    device->copy(device, copy, element);
    TRY(group_finish(runtime->everyone, error) && fault_damage(&runtime->fault, copy, error));
    device->copy(device, element, copy);
    return group_finish(runtime->everyone, error);
}

bool probe_plant(Runtime *runtime, const Observation *observation, bool is_default, Error *error) {
    Fault *fault = &runtime->fault;
    if (!(fault->op ? strcmp(fault->op, observation->name) == 0 : is_default))
        return true;
    for (int row = 0; row < observation->tensor.rows && observation->tensor.cols > 0; row++) {
        RowLabel label = observation->labels[row];
        if (fault_fires(fault, FAULT_FLIP, label.sequence, label.step) ||
            fault_fires(fault, FAULT_NAN, label.sequence, label.step))
            return damage_row(runtime, tensor_rows(observation->tensor, row, 1), error);
    }
    return true;
}

// A record covers the whole output, so that it does not depend on the sharding.
static bool gather_whole(Probe *probe, const Observation *observation, Tensor *whole,
                         Error *error) {
    Device *device = probe->group->device;
    Tensor mine = observation->tensor;
    *whole = mine;
    if (!observation->columns)
        return true;
    *whole =
        tensor_dense(probe->on_device, mine.format, mine.rows, split_size(*observation->columns));
    Tensor place = tensor_cols(*whole, observation->first_col, mine.cols);
    device->copy(device, place, mine);
    TRY(group_gather_columns(probe->group, *whole, *observation->columns, error));
    // Where ranks share a KV head, each record shows the rank's own copy of it.
    device->copy(device, place, mine);
    return true;
}

static bool record(Probe *probe, const Observation *observation, Error *error) {
    Tensor whole;
    TRY(gather_whole(probe, observation, &whole, error));
    Tensor on_host = tensor_dense(probe->on_host, whole.format, whole.rows, whole.cols);
    probe->group->device->copy(probe->group->device, on_host, whole);
    TRY(group_finish(probe->group, error));
    for (int row = 0; row < whole.rows; row++) {
        RowLabel label = observation->labels[row];
        trace_digest(probe->runtime->trace,
                     (RecordKey){label.sequence, label.step, observation->name},
                     digest_row(on_host, row));
    }
    return true;
}

static bool observe(Observer *observer, const Observation *observation, Error *error) {
    Probe *probe = (Probe *)observer;
    return probe_plant(probe->runtime, observation, false, error) &&
           (!probe->runtime->trace_ops || record(probe, observation, error));
}

bool probe_open(Arena *arena, Runtime *runtime, const Model *model, Observer **observer,
                Error *error) {
    *observer = NULL;
    if (!runtime->trace_ops && !runtime->fault.op)
        return true;
    Probe *probe;
    TRY(ALLOC(arena, probe, 1, error));
    *probe = (Probe){{observe}, runtime, model->setup.group};
    *observer = &probe->base;
    Device *device = runtime->device;
    size_t bytes = runtime->trace_ops ? model_largest_output_bytes(model) : 0;
    return (probe->on_device = device->alloc(device, arena, bytes, error)) &&
           (probe->on_host = device->alloc_host(device, arena, bytes, error));
}
