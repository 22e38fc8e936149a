// What running a suite found out.
#pragma once

#include "integration/compare.h"
#include "integration/elements.h"
#include "integration/suite.h"

// One step of one run.
typedef struct {
    const Step *step;
    int ranks;
    const char *command; // for sh
    const char *trace_folder, *log_path;
    double seconds;
    const char *trouble; // how it ended, unless with exit 0
    bool crashed;        // with anything but a difference behind exit 1
    bool exited_1;
    Text log_tail;
    bool traced;           // so `comparison` is filled
    Comparison comparison; // the worst that was made
    int counterpart;       // what that was with: COUNTERPART_..., or the index of a run
} StepResult;

enum { COUNTERPART_NONE = -1, COUNTERPART_SAME_AS = -2, COUNTERPART_GOLDEN = -3 };

// One pass through a test's chain, which ends at the first step that fails.
typedef struct {
    const char *label; // such as "ranks-8-vary-1", which is also its folder
    int ranks;
    Words variation;
    bool as_reference;
    StepResult *steps;
    int step_count;
} Run;

// What rerunning a failure at op level showed.
typedef struct {
    bool intermittent;
    const StepResult *rerun; // if it found a difference
    const char *remark;      // why there is less to say than usual, or NULL
    const char *script;      // that reproduces it, or NULL
    WrongElement element;
} Diagnosis;

typedef enum {
    OUTCOME_PASS,
    OUTCOME_XFAIL,
    OUTCOME_SKIP,
    OUTCOME_FAIL,  // a check did not hold
    OUTCOME_ERROR, // it could not be made
    OUTCOME_COUNT,
} Outcome;

typedef struct {
    const Test *test;
    const char *folder;
    Outcome outcome;
    const char *message; // one line, fit for a terminal
    double seconds;
    Run *runs;
    int run_count;
    const Run *failed_run; // its last step has the first difference, or else the first trouble
    bool wrote_golden;
    Diagnosis diagnosis;
} TestResult;

typedef struct {
    const char *name;
    TestResult *tests;
    int test_count;
    int counts[OUTCOME_COUNT];
    double seconds;
    char started[32], host[72];
} SuiteResult;

static inline bool step_differs(const StepResult *step) {
    return step->traced && step->comparison.finding == TRACES_DIFFER;
}

static inline bool step_passed(const StepResult *step) {
    return !step->trouble && (!step->traced || step->comparison.finding == TRACES_EQUAL);
}

static inline const StepResult *run_last_step(const Run *run) {
    return &run->steps[run->step_count - 1];
}
