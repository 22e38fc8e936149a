// Times one operator's providers on a list of inputs, and compares each with a baseline.
#pragma once

#include "bench/operators.h"

enum { MOST_PROVIDERS = 16 };

typedef struct {
    char name[24];
    Isa isa;
    bool exact, sm90, float8;
    TransportChoice transport;
} Provider;

typedef struct {
    bool failed;
    char message[160];
    double seconds, flops, bytes; // of one run
    bool compared, close, equal;  // with the baseline's outputs
} Measurement;

typedef struct {
    World *world;
    Device *device;
    Notices notices;
    const Operator *op;
    Format format;
    bool forward, backward;
    bool graphs; // time replays of a CUDA graph
    double warmup_seconds, timing_seconds;
    double relative_tolerance, absolute_tolerance;
    Provider providers[MOST_PROVIDERS]; // the baseline is first
    int provider_count;
    const BenchShape *shapes;
    int shape_count;
    Measurement (*results)[MOST_PROVIDERS]; // for each shape
} Contest;

// Each list has names with commas between, or is NULL. A named baseline runs in any case.
bool contest_choose_providers(Contest *contest, const char *only, const char *skip,
                              const char *baseline, Error *error);

// Collective. A provider's failure goes into its result, unless it leaves the ranks out of step.
bool contest_run(Arena *arena, Contest *contest, Error *error);

typedef enum { LATENCY, TFLOPS, GBPS, SPEEDUP, ACCURACY, BITWISE, METRIC_COUNT } Metric;

typedef struct {
    Metric list[METRIC_COUNT];
    int count;
} Metrics;

bool metrics_parse(const char *names, Metrics *metrics, Error *error);

// A row for each input and one of averages: aligned, or with semicolons between the cells.
bool contest_write_table(Arena *arena, const Contest *contest, Metrics metrics, bool csv,
                         Buffer *out, Error *error);

// Removes the first item from a list with commas between. False if there is none.
static inline bool take_item(const char **list, Text *item) {
    if (!*list)
        return false;
    *item = (Text){*list, strcspn(*list, ",")};
    *list = (*list)[item->size] ? *list + item->size + 1 : NULL;
    *item = text_trim(*item);
    return true;
}
