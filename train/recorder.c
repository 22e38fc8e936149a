#include "train/recorder.h"

#include "base/digest.h"

#include <stdio.h>

typedef struct {
    char name[96];
    int sequence, step;
    bool of_weight; // its parts from all ranks add up; an activation's record is whole
    uint64_t digest;
} Record;

static Record *records_of(const Buffer *buffer, size_t *count) {
    *count = buffer->size / sizeof(Record);
    return (Record *)buffer->data;
}

static uint64_t row_term(uint64_t row_digest, int row) {
    return digest_bytes(&row_digest, sizeof row_digest, (uint64_t)row);
}

static void append(Recorder *recorder, RecordKey key, bool of_weight, uint64_t digest) {
    Record record = {
        .sequence = key.sequence, .step = key.step, .of_weight = of_weight, .digest = digest};
    snprintf(record.name, sizeof record.name, "%s", key.name);
    buffer_append(recorder->records, &record, sizeof record);
}

// A tensor's rows come in order, but those of the logits and their gradient in turns.
static void take_row(void *context, RecordKey key, int row, uint64_t digest) {
    Recorder *recorder = context;
    size_t count;
    Record *records = records_of(recorder->records, &count);
    if (row == 0)
        append(recorder, key, false, row_term(digest, row));
    while (row > 0 && count-- > 0)
        if (strcmp(records[count].name, key.name) == 0) {
            records[count].digest += row_term(digest, row);
            return;
        }
}

RowSink recorder_sink(Recorder *recorder) {
    return (RowSink){take_row, recorder};
}

bool recorder_start(Arena *arena, Runtime *runtime, const Parameters *parameters,
                    Recorder *recorder, Error *error) {
    *recorder = (Recorder){runtime, parameters, .records = buffer_new(arena, error)};
    const uint64_t *tracing;
    TRY(recorder->records &&
        row_reader_create(arena, parameters->model, runtime->everyone, &recorder->reader, error) &&
        group_gather_words(runtime->everyone, runtime->trace != NULL, &tracing, error));
    for (int rank = 0; rank < runtime->world->size; rank++)
        recorder->on_any_rank |= tracing[rank] != 0;
    return true;
}

// Gathers every rank's records of one sort, *most a rank, and takes them out of the recorder.
// Unused places have empty names.
static bool gather(Arena *scratch, Recorder *recorder, bool of_weight, Record **all, size_t *most,
                   Error *error) {
    World *world = recorder->runtime->world;
    size_t count, kept = 0, taken = 0;
    Record *records = records_of(recorder->records, &count);
    const uint64_t *counts;
    TRY(buffer_check(recorder->records, error) &&
        group_gather_words(recorder->runtime->everyone, count, &counts, error));
    *most = 0;
    for (int rank = 0; rank < world->size; rank++)
        *most = MAX(*most, counts[rank]);
    TRY(ALLOC(scratch, *all, *most * world->size, error));
    Record *mine = *all + *most * world->rank;
    for (size_t i = 0; i < count; i++)
        *(records[i].of_weight == of_weight ? &mine[taken++] : &records[kept++]) = records[i];
    recorder->records->size = kept * sizeof(Record);
    return world_gather(world, mine, *most * sizeof(Record), *all, error);
}

static void write_record(const Recorder *recorder, const Record *record) {
    if (record->name[0])
        trace_digest(recorder->runtime->trace,
                     (RecordKey){record->sequence, record->step, record->name}, record->digest);
}

bool recorder_end_round(Recorder *recorder, Error *error) {
    if (!recorder->runtime->trace_ops)
        return true;
    const Group *tensor = recorder->parameters->mesh.tensor;
    Arena scratch = {0};
    Record *all;
    size_t most;
    bool gathered = gather(&scratch, recorder, false, &all, &most, error);
    // Each microbatch as the rank in this one's tensor-parallel place saw it.
    for (int rank = tensor->rank; gathered && rank < recorder->runtime->world->size;
         rank += tensor->size)
        for (size_t i = 0; i < most; i++)
            write_record(recorder, &all[rank * most + i]);
    arena_release(&scratch);
    return gathered;
}

bool recorder_write_observed(Recorder *recorder, Error *error) {
    if (!recorder->on_any_rank)
        return true;
    Arena scratch = {0};
    Record *all;
    size_t most;
    bool gathered = gather(&scratch, recorder, true, &all, &most, error);
    for (size_t i = 0; gathered && i < most; i++) {
        for (int rank = 1; rank < recorder->runtime->world->size; rank++)
            all[i].digest += all[rank * most + i].digest;
        write_record(recorder, &all[i]);
    }
    arena_release(&scratch);
    return gathered;
}

typedef struct {
    uint64_t salt, sum;
} RowSum;

static bool add_rows(void *context, Tensor piece, int first_row, Error *error) {
    (void)error;
    RowSum *total = context;
    for (int row = 0; row < piece.rows; row++)
        total->sum += row_term(digest_row(piece, row) + total->salt, first_row + row);
    return true;
}

bool recorder_observe(Recorder *recorder, const Parameter *p, bool updated, int step,
                      Error *error) {
    Runtime *runtime = recorder->runtime;
    if (!runtime->trace_ops && !runtime->fault.op)
        return true;
    char name[96];
    snprintf(name, sizeof name, "%s.%s", updated ? "updated" : "grad", p->spec.name);
    Tensor tensor = updated ? p->state[STATE_WEIGHTS] : p->gradient;
    Observation observation = {name, parameter_owned_rows(p, tensor), &(RowLabel){0, step},
                               .first_row = p->owned.begin, .one_label = true};
    TRY(probe_touch(runtime, &observation, false, error));
    if (!runtime->trace_ops)
        return true;
    RowSum total = {0};
    TRY(row_reader_visit(&recorder->reader, p, tensor, add_rows, &total, error));
    append(recorder, (RecordKey){0, step, name}, true, total.sum);
    return true;
}

bool recorder_write_weights(Recorder *recorder, int step, Error *error) {
    if (!recorder->on_any_rank)
        return true;
    RowSum total = {0};
    for (int i = 0; i < recorder->parameters->count; i++) {
        const Parameter *p = &recorder->parameters->list[i];
        total.salt = digest_bytes(p->spec.name, strlen(p->spec.name), 0);
        TRY(row_reader_visit(&recorder->reader, p, p->state[STATE_WEIGHTS], add_rows, &total,
                             error));
    }
    append(recorder, (RecordKey){0, step, "weights"}, true, total.sum);
    return recorder_write_observed(recorder, error);
}
