// A suite of tests, as its TOML file states it. docs/testing.md describes the keys.
#pragma once

#include "base/trace.h"
#include "base/value.h"

typedef struct {
    const char **items;
    int count;
} Words;

typedef enum { STEP_TRAIN, STEP_GENERATE, STEP_SCORE, STEP_RUN } StepKind;
extern const char *const step_kind_names[];

// A rank count that stands for one rank on each GPU.
enum { RANKS_OF_GPUS = -1 };

typedef enum { TRACE_IF_WRITTEN, TRACE_REQUIRED, TRACE_IGNORED } TraceDemand;

typedef struct {
    StepKind kind;
    Words words;
    const char *name;  // or NULL
    const char *label; // such as "2-generate": unique in the test, and fit to name a folder
    int ranks;         // 0 for the run's
    int same_as;       // an earlier step's index, or -1
    int first_step;    // of what same_as compares; -1 to decide from the trace
    TraceDemand trace;
    double timeout_seconds;
} Step;

bool step_mentions(const Step *step, const char *placeholder);

typedef struct {
    const char *name, *description;
    const char *label; // unique in the suite, and fit to name a folder
    int *ranks, rank_count;
    Words *variations;
    int variation_count;
    int repeats;
    const char *golden; // a folder, or NULL
    int trace_level;    // a TraceLevel
    bool compares_runs; // and not only the ranks of each
    bool expects_difference, needs_gpu;
    const char *xfail, *skip; // reasons, or NULL
    Step *steps;
    int step_count;
} Test;

typedef struct {
    const char *name;
    const char *folder; // absolute; goldens and {suite} start here
    Test *tests;
    int test_count;
} Suite;

// What a suite's output folder holds beside its tests' folders.
#define JUNIT_FILE "junit.xml"
#define HTML_FILE "report.html"
#define JSON_FILE "results.json"
#define BUILT_IN_FOLDER "built-in-suites"

// Errors name the file, the test, the step and the key.
bool suite_read(Arena *arena, const char *path, Suite *suite, Error *error);

// The same from a file's text, for a suite that has its name and folder set.
bool suite_parse(Arena *arena, Text text, Suite *suite, Error *error);
