// What a set of rank files say about each record, in memory that does not grow with their number.
#pragma once

#include "integration/trace_reader.h"

typedef struct {
    int sequence, step;
    uint64_t name; // a digest of it
} TallyKey;

typedef struct {
    TallyKey key;
    uint64_t leader; // the fingerprint that the majority holds, if there is a majority
    int lead;        // its votes less the others'
    int holders;     // files that have this record
    int last_file;   // the latest of them, counted from 1
    bool differs;
    bool in_reference;
} Tally;

// Tallies are in the order in which their records were first seen.
typedef struct {
    Buffer tallies;
    size_t count;
    uint32_t *slots; // indices of tallies, plus one
    size_t slot_count;
} RecordTable;

bool record_table_open(Arena *arena, RecordTable **table, Error *error);

TallyKey tally_key(int sequence, int step, Text name);

static inline Tally *record_table_at(const RecordTable *table, size_t index) {
    return (Tally *)table->tallies.data + index;
}

// NULL if there is none.
Tally *record_table_find(const RecordTable *table, TallyKey key);

// Finds a tally or adds an empty one, which may move the others.
bool record_table_add(RecordTable *table, TallyKey key, Tally **tally, Error *error);
