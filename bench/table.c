#include "base/numbers.h"
#include "bench/contest.h"

#include <stdio.h>

static const char *const metric_names[METRIC_COUNT] = {"latency", "tflops",   "gbps",
                                                       "speedup", "accuracy", "bitwise"};

bool metrics_parse(const char *names, Metrics *metrics, Error *error) {
    bool seen[METRIC_COUNT] = {0};
    metrics->count = 0;
    for (Text name; take_item(&names, &name);) {
        Metric metric = 0;
        while (metric < METRIC_COUNT && !text_is(name, metric_names[metric]))
            metric++;
        if (metric == METRIC_COUNT)
            return BAD_INPUT(error,
                             "--metrics takes latency, tflops, gbps, speedup, accuracy and "
                             "bitwise, not '%.*s'",
                             (int)name.size, name.data);
        if (!seen[metric])
            metrics->list[metrics->count++] = metric;
        seen[metric] = true;
    }
    return true;
}

typedef char Cell[sizeof((Measurement *)0)->message];

// NaN where there is none.
static double value_of(Metric metric, const Measurement *result, const Measurement *baseline) {
    if (result->failed || (metric >= SPEEDUP && !result->compared))
        return NAN;
    const double values[METRIC_COUNT] = {
        [LATENCY] = 1e3 * result->seconds,
        [TFLOPS] = result->flops > 0 ? 1e-12 * result->flops / result->seconds : NAN,
        [GBPS] = 1e-9 * result->bytes / result->seconds,
        [SPEEDUP] = baseline->seconds / result->seconds,
        [ACCURACY] = result->close,
        [BITWISE] = result->equal};
    return values[metric];
}

static void write_value(Cell cell, double value) {
    if (!isnan(value))
        snprintf(cell, sizeof(Cell), "%.6g", value);
}

// A message must stay within one cell of one line.
static void write_message(Cell cell, const char *message) {
    snprintf(cell, sizeof(Cell), "%s", message);
    for (char *next = cell; (next = strpbrk(next, ";\n"));)
        *next = ',';
}

// A column is its heading, a cell for each input, and their average.
static void fill_labels(Cell *column, const Contest *contest) {
    snprintf(column[0], sizeof(Cell), "%s", contest->op->axes);
    for (int row = 0; row < contest->shape_count; row++)
        for (int axis = 0, used = 0; axis < contest->op->axis_count; axis++)
            used += snprintf(column[1 + row] + used, sizeof(Cell) - used, "%s%d%s",
                             axis == 0 ? "(" : ", ", contest->shapes[row].size[axis],
                             axis + 1 == contest->op->axis_count ? ")" : "");
    snprintf(column[1 + contest->shape_count], sizeof(Cell), "average");
}

static void fill_column(Cell *column, const Contest *contest, int provider, Metric metric,
                        bool holds_messages) {
    double total = 0;
    int count = 0;
    snprintf(column[0], sizeof(Cell), "%s-%s", contest->providers[provider].name,
             metric_names[metric]);
    for (int row = 0; row < contest->shape_count; row++) {
        const Measurement *result = &contest->results[row][provider];
        double value = value_of(metric, result, &contest->results[row][0]);
        write_value(column[1 + row], value);
        if (result->failed && holds_messages)
            write_message(column[1 + row], result->message);
        total += isnan(value) ? 0 : value;
        count += !isnan(value);
    }
    write_value(column[1 + contest->shape_count], count > 0 ? total / count : NAN);
}

static int column_width(Cell *column, int rows) {
    size_t width = 0;
    for (int row = 0; row < rows; row++)
        width = MAX(width, strlen(column[row]));
    return (int)width;
}

bool contest_write_table(Arena *arena, const Contest *contest, Metrics metrics, bool csv,
                         Buffer *out, Error *error) {
    int rows = contest->shape_count + 2;
    Cell *cells;
    TRY(ALLOC(arena, cells, (size_t)rows * (2 + MOST_PROVIDERS * METRIC_COUNT), error));
    fill_labels(cells, contest);
    for (int i = 0; i < metrics.count && contest->provider_count == 1; i++)
        if (metrics.list[i] >= SPEEDUP)
            notice(contest->notices,
                   "there is no %s column: %s is the only provider; add a --baseline",
                   metric_names[metrics.list[i]], contest->providers[0].name);
    Cell *end = cells + rows;
    for (int provider = 0; provider < contest->provider_count; provider++) {
        Cell *first = end;
        for (int i = 0; i < metrics.count; i++)
            if (provider > 0 || metrics.list[i] < SPEEDUP) {
                fill_column(end, contest, provider, metrics.list[i], end == first);
                end += rows;
            }
        if (end == first) { // the baseline needs a place for its failures
            fill_column(end, contest, provider, LATENCY, true);
            end += rows;
        }
    }
    for (int row = 0; row < rows; row++) {
        for (Cell *column = cells; column < end; column += rows)
            buffer_printf(out, "%s%*s",
                          column == cells ? ""
                          : csv           ? ";"
                                          : "  ",
                          csv ? 0 : column_width(column, rows), column[row]);
        buffer_printf(out, "\n");
    }
    return buffer_check(out, error);
}
