// Compares the ranks of a trace with each other and with a reference, and finds the first
// difference. Time is linear in the records; memory is linear in one rank's.
#pragma once

#include "integration/trace_reader.h"

// From best to worst.
typedef enum {
    TRACES_EQUAL,
    TRACES_INCOMPLETE, // no value differs, but a record is missing or a file is flawed
    TRACES_DIFFER,     // in a value
} Finding;

typedef struct {
    const char *folder; // NULL for no trace
    const char *label;  // what messages call it
    int first_step;     // earlier records are left out
} TraceSource;

enum { SUBJECT, REFERENCE };
enum { TOKENS_AROUND = 12, GRID_COLUMNS = 64 };

typedef enum { CELL_UNUSED, CELL_AGREES, CELL_MISSING, CELL_DIFFERS } Cell;

// One rank's part in a comparison.
typedef struct {
    int side; // SUBJECT or REFERENCE
    RankFile *file;
    const char *value; // at the first difference, for showing; NULL if it has no such record
    uint64_t fingerprint;
    bool odd;
    Text tokens[2 * TOKENS_AROUND + 1]; // centred on `text_step`
    uint8_t cells[GRID_COLUMNS];        // a Cell for each `steps_per_cell` steps
} Witness;

typedef struct {
    int step;
    double loss;
} LossPoint;

typedef struct {
    Finding finding;
    TraceSource sources[2];
    TraceFolder folders[2];
    Witness *witnesses; // the reference's ranks, then the subject's
    int witness_count;
    size_t records; // different ones

    // The first record that differs, or else the first that is missing; no name if neither.
    int sequence, step;
    Text name;
    bool has_majority;    // if not, every rank that has the record counts as odd
    int first_token_step; // the first of that sequence whose token differs, or -1
    int text_step;

    int first_step, last_step, steps_per_cell, columns;
    Buffer *losses; // the subject's LossPoints
} Comparison;

bool compare_traces(Arena *arena, TraceSource subject, TraceSource reference,
                    Comparison *comparison, Error *error);

static inline Witness *comparison_subject(const Comparison *comparison, int rank) {
    return &comparison->witnesses[comparison->folders[REFERENCE].world_size + rank];
}

// Whether the subject's own ranks disagree at the first difference.
bool comparison_ranks_disagree(const Comparison *comparison);

// Whether both found a wrong value, in the same record.
bool comparison_same_place(const Comparison *a, const Comparison *b);
