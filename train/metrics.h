// metrics.jsonl: a line for each step, with nothing that depends on the layout or the clock.
#pragma once

#include "base/files.h"

typedef struct {
    int step;
    float loss, gradient_norm;
    double rate;
    bool validated;
    float validation_loss;
    double seconds; // without validation; only for the log
} StepMetrics;

typedef struct {
    File *file;
    Buffer *line;
} MetricsFile;

// Keeps the lines of the steps up to `steps_done` and drops any later ones; with `keeps_copy`, only
// after copying the file. Other jobs cannot open it until the arena is released.
bool metrics_open(Arena *arena, const char *folder, int steps_done, bool keeps_copy,
                  Notices notices, MetricsFile *metrics, Error *error);
bool metrics_append(MetricsFile *metrics, StepMetrics step, Error *error);
