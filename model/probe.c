#include "model/probe.h"

#include "base/digest.h"
#include "base/numbers.h"

typedef struct {
    Observer base;
    Runtime *runtime;
    Group *group;
    RowSink sink;
    void *on_device, *on_host; // each has room for any whole output
} Probe;

static RowLabel label_of(const Observation *observation, int row) {
    return observation->labels[observation->one_label ? 0 : row];
}

// The rows from `first` on that share its label: one in generation, a microbatch's in training.
static Tensor rows_alike(const Observation *observation, int first) {
    RowLabel label = label_of(observation, first);
    int end = first + 1;
    while (end < observation->tensor.rows && label_of(observation, end).step == label.step &&
           label_of(observation, end).sequence == label.sequence)
        end++;
    return tensor_rows(observation->tensor, first, end - first);
}

static bool damage(Runtime *runtime, Tensor rows, Error *error) {
    Device *device = runtime->device;
    int index = runtime->fault.index;
    Tensor element =
        tensor_cols(tensor_rows(rows, index / rows.cols % rows.rows, 1), index % rows.cols, 1);
    float value;
    Tensor copy = tensor_dense(&value, rows.format, 1, 1);
    device->copy(device, copy, element);
    TRY(group_finish(runtime->everyone, error) && fault_damage(&runtime->fault, copy, error));
    device->copy(device, element, copy);
    return group_finish(runtime->everyone, error);
}

static bool save_values(Runtime *runtime, Tensor rows, int first_row, int first_col, Error *error) {
    Arena scratch = {0};
    Tensor copy = tensor_dense(arena_alloc(&scratch, rows.rows, tensor_row_bytes(rows), error),
                               rows.format, rows.rows, rows.cols);
    if (copy.data)
        runtime->device->copy(runtime->device, copy, rows);
    bool saved = copy.data && group_finish(runtime->everyone, error) &&
                 trace_values(runtime->trace, copy, first_row, first_col, error);
    arena_release(&scratch);
    return saved;
}

bool probe_touch(Runtime *runtime, const Observation *observation, bool is_default, Error *error) {
    Fault *fault = &runtime->fault;
    RecordKey wanted = runtime->traced_values;
    bool plants = fault->op ? strcmp(fault->op, observation->name) == 0 : is_default;
    bool saves = wanted.name && strcmp(wanted.name, observation->name) == 0;
    for (int row = 0;
         (plants || saves) && observation->tensor.cols > 0 && row < observation->tensor.rows;) {
        RowLabel label = label_of(observation, row);
        Tensor rows = rows_alike(observation, row);
        if (plants && (fault_fires(fault, FAULT_FLIP, label.sequence, label.step) ||
                       fault_fires(fault, FAULT_NAN, label.sequence, label.step)))
            TRY(damage(runtime, rows, error));
        if (saves && label.sequence == wanted.sequence && label.step == wanted.step)
            TRY(save_values(runtime, rows, observation->first_row, observation->first_col, error));
        row += rows.rows;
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
        RowLabel label = label_of(observation, row);
        RecordKey key = {label.sequence, label.step, observation->name};
        if (probe->sink.take)
            probe->sink.take(probe->sink.context, key, observation->first_row + row,
                             digest_row(on_host, row));
        else
            trace_digest(probe->runtime->trace, key, digest_row(on_host, row));
    }
    return true;
}

static bool observe(Observer *observer, const Observation *observation, Error *error) {
    Probe *probe = (Probe *)observer;
    Observation placed = *observation;
    if (!probe->sink.take)
        placed.first_row = 0; // each row is a record of its own
    return probe_touch(probe->runtime, &placed, false, error) &&
           (!probe->runtime->trace_ops || record(probe, observation, error));
}

bool probe_open(Arena *arena, Runtime *runtime, const Model *model, RowSink sink,
                Observer **observer, Error *error) {
    *observer = NULL;
    if (!runtime->trace_ops && !runtime->fault.op)
        return true;
    Probe *probe;
    TRY(ALLOC(arena, probe, 1, error));
    *probe = (Probe){{observe}, runtime, model->setup.group, sink};
    *observer = &probe->base;
    Device *device = runtime->device;
    size_t bytes = runtime->trace_ops ? model_largest_output_bytes(model) : 0;
    return (probe->on_device = device->alloc(device, arena, bytes, error)) &&
           (probe->on_host = device->alloc_host(device, arena, bytes, error));
}
