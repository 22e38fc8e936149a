// Tokens and their log-probabilities as some engine reported them, for `score --against`.
#pragma once

#include "generate/workload.h"

typedef struct {
    float *logprobs; // of the last `count` tokens of the entry's request
    int count;
} ForeignEntry;

typedef struct {
    ForeignEntry *entries; // one for each request
    uint64_t file_digest;
    bool processed;      // the file says that they are after temperature and filters
    Text weights_digest; // if it is a result of ours
} ForeignLogprobs;

// Reads a result, a list of entries, one entry, or JSON Lines of these. Gives `workload` a request
// for each entry: its input, then its output.
bool foreign_logprobs_read(Arena *arena, const char *path, ForeignLogprobs *foreign,
                           Workload *workload, Error *error);
