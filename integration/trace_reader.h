// Reads a trace folder. What is wrong with a trace is a finding about it (a flaw), not an error.
#pragma once

#include "base/value.h"

enum { MOST_RANKS = 1 << 16, FLAW_SIZE = 256 };

typedef struct {
    const char *path;
    int rank;
    bool readable; // it is there, and its first line fits this trace
    bool op_level;
    const char *place;    // host and GPU, or ""
    char flaw[FLAW_SIZE]; // the first one, or ""
} RankFile;

typedef struct {
    const char *path;
    int world_size; // 0 if it holds no rank file
    RankFile *ranks;
    char flaw[FLAW_SIZE]; // one that belongs to no rank
} TraceFolder;

// Lasts for one call of a RecordVisitor.
typedef struct {
    int sequence, step;
    Text name, text;
    const Value *digest, *value; // either may be NULL
    uint64_t fingerprint;        // of those two
    Text line;
} Record;

typedef bool (*RecordVisitor)(void *context, const Record *record, Error *error);

// Finds the rank files and reads their first lines.
bool trace_folder_open(Arena *arena, const char *path, TraceFolder *folder, Error *error);

// Whether the folder holds anything that is named like a rank file.
bool trace_folder_is_used(const char *path);

// Shows `visit` the records in the file's order, in constant memory.
bool rank_file_read(RankFile *file, RecordVisitor visit, void *context, Error *error);

// Sets a flaw unless there is one already.
PRINTF_LIKE(2) void flaw_note(char flaw[FLAW_SIZE], const char *format, ...);
