#include "integration/accuracy/collector.h"

#include "base/numbers.h"
#include "kernels/arithmetic.h"
#include "model/probe.h"

enum { PARCEL_BYTES = 1 << 20 };

// In an outbox, `count` floats follow it.
typedef struct {
    int output, row, col, count;
} Place;

static bool deliver(const Outputs *outputs, Place place, const void *values, Error *error) {
    Output *output = &outputs->list[place.output];
    TRY(output_allocate(outputs, output, error));
    memcpy((float *)output->data + (size_t)place.row * output->cols + place.col, values,
           sizeof(float) * place.count);
    return true;
}

static bool post(const Collector *collector, Place place, const float *values, Error *error) {
    if (collector->runtime->world->rank == 0)
        return deliver(collector->outputs, place, values, error);
    buffer_append(collector->outbox, &place, sizeof place);
    buffer_append(collector->outbox, values, sizeof(float) * place.count);
    return buffer_check(collector->outbox, error);
}

// The row of the output that an observed row belongs in; -1 for a last token's, which has no
// target.
static int destination(const Batch *batch, const Observation *seen, int row) {
    if (seen->one_label)
        return seen->first_row + row;
    RowLabel label = seen->labels[row];
    return label.step > batch_length(batch, label.sequence)
               ? -1
               : batch->first_rows[label.sequence] + label.step - 1;
}

static bool post_rows(Arena *scratch, const Collector *collector, const Output *output,
                      const Observation *seen, Error *error) {
    Runtime *runtime = collector->runtime;
    Tensor tensor = seen->tensor;
    Tensor copy = tensor_dense(arena_alloc(scratch, tensor.rows, tensor_row_bytes(tensor), error),
                               tensor.format, tensor.rows, tensor.cols);
    float *widened;
    TRY(copy.data && ALLOC(scratch, widened, copy.cols, error));
    runtime->device->copy(runtime->device, copy, tensor);
    TRY(group_finish(runtime->everyone, error));
    for (int row = 0; row < copy.rows; row++) {
        const void *values = tensor_at(copy, row, 0);
        for (int col = 0; col < copy.cols && copy.format == FORMAT_BF16; col++)
            widened[col] = from_bf16(((const uint16_t *)values)[col]);
        Place place = {(int)(output - collector->outputs->list),
                       destination(collector->batch, seen, row), seen->first_col, copy.cols};
        TRY(place.row < 0 ||
            post(collector, place, copy.format == FORMAT_BF16 ? widened : values, error));
    }
    return true;
}

static bool take(const Collector *collector, const Output *output, const Observation *seen,
                 Error *error) {
    TRY(probe_touch(collector->runtime, seen, strcmp(seen->name, "lm_head") == 0, error));
    if (!output || seen->tensor.rows == 0 || seen->tensor.cols == 0)
        return true;
    Arena scratch = {0};
    bool posted = post_rows(&scratch, collector, output, seen, error);
    arena_release(&scratch);
    return posted;
}

static bool observe(Observer *observer, const Observation *seen, Error *error) {
    const Collector *collector = (Collector *)observer;
    bool repeats_another = !seen->columns && collector->sharers->rank != 0;
    return take(collector,
                repeats_another ? NULL : outputs_find_observed(collector->outputs, seen->name),
                seen, error);
}

bool collector_open(Arena *arena, Runtime *runtime, const Batch *batch, const Outputs *outputs,
                    Collector *collector, Error *error) {
    *collector = (Collector){{observe}, arena, runtime, batch, outputs};
    collector->outbox = buffer_new(arena, error);
    return collector->outbox != NULL;
}

bool collector_take_gradient(Collector *collector, const Parameter *parameter, Error *error) {
    const Output *output = outputs_find(collector->outputs, "grad.%s", parameter->spec.name);
    Observation seen = {output->name, parameter_owned_rows(parameter, parameter->gradient),
                        &(RowLabel){0, 1}, .first_row = parameter->owned.begin, .one_label = true};
    return take(collector, output, &seen, error);
}

// Delivers the rows that have arrived whole, and leaves the rest.
static bool empty_inbox(const Outputs *outputs, Buffer *inbox, Error *error) {
    size_t done = 0;
    TRY(buffer_check(inbox, error));
    for (Place place; inbox->size - done >= sizeof place;) {
        memcpy(&place, inbox->data + done, sizeof place);
        size_t bytes = sizeof place + sizeof(float) * place.count;
        if (inbox->size - done < bytes)
            break;
        TRY(deliver(outputs, place, inbox->data + done + sizeof place, error));
        done += bytes;
    }
    inbox->size -= done;
    if (done > 0)
        memmove(inbox->data, inbox->data + done, inbox->size);
    return true;
}

bool collector_finish(Collector *collector, float loss, Error *error) {
    World *world = collector->runtime->world;
    const Outputs *outputs = collector->outputs;
    const Buffer *outbox = collector->outbox;
    struct {
        size_t size;
        char bytes[PARCEL_BYTES];
    } * parcels, *mine;
    Buffer **inboxes;
    TRY(ALLOC(collector->arena, parcels, world->size, error) &&
        ALLOC(collector->arena, inboxes, world->size, error));
    for (int rank = 0; rank < world->size; rank++)
        TRY(inboxes[rank] = buffer_new(collector->arena, error));
    mine = &parcels[world->rank];
    for (size_t sent = 0, moved = 1; moved > 0; sent += mine->size) {
        mine->size = MIN(outbox->size - sent, PARCEL_BYTES);
        memcpy(mine->bytes, buffer_text(outbox).data + sent, mine->size);
        TRY(world_gather(world, mine, sizeof *mine, parcels, error));
        world_progress(world);
        moved = 0;
        for (int rank = 1; rank < world->size; rank++) {
            moved += parcels[rank].size;
            buffer_append(inboxes[rank], parcels[rank].bytes, world->rank ? 0 : parcels[rank].size);
            TRY(empty_inbox(outputs, inboxes[rank], error));
        }
    }
    Place place = {(int)(outputs_find(outputs, "loss") - outputs->list), .count = 1};
    return world->rank != 0 || deliver(outputs, place, &loss, error);
}
