// Writes one rank's trace, DIR/rank-R.jsonl. docs/formats.md has the format.
#pragma once

#include "base/tensor.h"
#include "base/text.h"

#include <stdint.h>

enum { TRACE_FORMAT = 1 };

typedef enum { TRACE_STEP, TRACE_OP } TraceLevel;

typedef struct Trace Trace;

// What a record is matched by.
typedef struct {
    int sequence, step;
    const char *name; // needs no JSON escapes
} RecordKey;

// `details` holds more members for the first line, each after a comma. Rank 0 also removes the
// files that a larger job left in the folder.
bool trace_open(Arena *arena, const char *folder, int rank, int world_size, Text details,
                Trace **trace, Error *error);

// A NULL trace takes anything and writes nothing. A failed write surfaces at the next flush.
void trace_digest(Trace *trace, RecordKey key, uint64_t digest);
void trace_token(Trace *trace, RecordKey key, int32_t token, Text text);
void trace_number(Trace *trace, RecordKey key, float number);
bool trace_flush(Trace *trace, Error *error);

// Adds a piece of a tensor, from a dense host tensor, to DIR/values-R.bin.
bool trace_values(Trace *trace, Tensor piece, int first_row, int first_col, Error *error);

// Writes the end line, which only a run that succeeded has.
bool trace_finish(Trace *trace, Error *error);
