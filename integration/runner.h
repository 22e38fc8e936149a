// Runs a suite's tests and judges them.
#pragma once

#include "integration/chain.h"

typedef struct {
    Launcher launcher;
    const char *output_folder; // absolute
    int most_ranks;            // 0 for no limit
    int repeats;
    bool updates_goldens, forbids_skips, reruns;
    Progress progress;
    // Hears of each test when it has ended, and may stop the suite with an error.
    bool (*on_result)(void *context, const TestResult *result, Error *error);
} RunnerOptions;

// Keeps the tests that any of the comma-separated shell patterns matches, each at least one.
bool suite_select(Arena *arena, const char *patterns, Suite *suite, Error *error);

// One test's failure does not stop the others; an interruption does.
bool suite_run(Arena *arena, const Suite *suite, const RunnerOptions *options, SuiteResult *result,
               Error *error);
