// The two accuracy checks. Each fills in the judgements of a report that has its rule.
#pragma once

#include "integration/accuracy/candidates.h"
#include "integration/accuracy/report.h"

typedef struct {
    Runtime *runtime; // its fault goes into the last run
    const ModelSource *source;
    const Batch *batch;
    const Candidate **chosen; // the reference first
    int chosen_count;
    bool named;              // by the user, so none may be left out
    const char *save_folder; // or NULL
} ModelCheck;

// Collective. Only rank 0's judgements count. A run that fails is a status, not an error.
bool accuracy_check_model(Arena *arena, const ModelCheck *check, AccuracyReport *report,
                          Error *error);

typedef struct {
    const char *golden; // NULL with the cosine rule
    const char *reference, *result;
} AccuracyFiles;

bool accuracy_check_files(Arena *arena, AccuracyFiles files, Notices notices,
                          AccuracyReport *report, Error *error);
