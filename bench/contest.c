#include "bench/contest.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_SAMPLES = 10000, TIMEOUT_SECONDS = 600 };

// Runs are timed in batches this long, which hides the clock and the wait for a GPU.
static const double least_sample_seconds = 5e-4;
// A run this long gains nothing from having been warmed up.
static const double slow_seconds = 0.5;

// A run's outputs, one after the other.
typedef struct {
    float *values;
    size_t count;
} Outputs;

static bool finish(Work *work, Error *error) {
    return work->group ? group_finish(work->group, error)
                       : device_finish(work->device, TIMEOUT_SECONDS, error);
}

typedef struct {
    const Operator *op;
    Work *work;
    int calls;
    void *graph; // of them all; may be NULL
} Batch;

static bool issue_batch(void *context, Error *error) {
    Batch *batch = context;
    if (batch->graph)
        batch->work->device->replay(batch->work->device, batch->graph);
    for (int call = 0; call < batch->calls && !batch->graph; call++)
        TRY(batch->op->run(batch->work, error));
    return true;
}

// Every rank gets the slowest one's time, so that all make the same number of calls.
static bool time_batch(Batch *batch, double *seconds, Error *error) {
    Work *work = batch->work;
    double start = clock_seconds();
    TRY(issue_batch(batch, error) && finish(work, error));
    *seconds = clock_seconds() - start;
    if (!work->group)
        return true;
    const uint64_t *all;
    TRY(group_gather_words(work->group, (uint64_t)(*seconds * 1e9), &all, error));
    *seconds = 0;
    for (int rank = 0; rank < work->group->size; rank++)
        *seconds = MAX(*seconds, 1e-9 * (double)all[rank]);
    return true;
}

// A graph always reads the same memory, so it must go through all the copies.
static bool record_batch(Batch *batch, Error *error) {
    Work *work = batch->work;
    double first_replay;
    for (int i = 0; i < work->output_count; i++) { // so that it is the graph's that are compared
        Tensor out = work->outputs[i], zeros;
        TRY(work_tensor(work, out.format, out.rows, out.cols, &zeros, error));
        work->device->copy(work->device, out, zeros);
    }
    batch->calls = MAX(batch->calls, MOST_COPIES);
    batch->graph =
        work->device->record(work->device, work->arena, (DeviceWork){issue_batch, batch}, error);
    return batch->graph && time_batch(batch, &first_replay, error);
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

// Of those within 1.5 interquartile ranges of the quartiles.
static double median_without_outliers(double *samples, int count) {
    qsort(samples, count, sizeof *samples, compare_doubles);
    double low = samples[count / 4], high = samples[3 * count / 4], reach = 1.5 * (high - low);
    int begin = 0, end = count;
    while (samples[begin] < low - reach)
        begin++;
    while (samples[end - 1] > high + reach)
        end--;
    return (samples[(begin + end - 1) / 2] + samples[(begin + end) / 2]) / 2;
}

static bool time_runs(const Contest *contest, Work *work, double *latency, Error *error) {
    double *samples, seconds, spent = 0;
    Batch batch = {contest->op, work, 1};
    int count = 0;
    TRY(ALLOC(work->arena, samples, MOST_SAMPLES, error));
    do {
        TRY(time_batch(&batch, &seconds, error));
        spent += seconds;
        batch.calls *= seconds < least_sample_seconds ? 2 : 1;
    } while (spent < contest->warmup_seconds);
    *latency = seconds;
    if (batch.calls == 1 && seconds > MAX(slow_seconds, contest->timing_seconds))
        return true;
    TRY(!contest->graphs || record_batch(&batch, error));
    spent = 0;
    do {
        TRY(time_batch(&batch, &seconds, error));
        spent += seconds;
        samples[count++] = seconds / batch.calls;
    } while (spent < contest->timing_seconds && count < MOST_SAMPLES);
    *latency = median_without_outliers(samples, count);
    return true;
}

static bool read_outputs(Arena *arena, Work *work, Outputs *outputs, Error *error) {
    size_t count = 0;
    for (int i = 0; i < work->output_count; i++)
        count += (size_t)work->outputs[i].rows * work->outputs[i].cols;
    TRY(ALLOC(arena, outputs->values, count, error));
    for (int i = 0; i < work->output_count; i++) {
        Tensor from = work->outputs[i];
        size_t size = (size_t)from.rows * from.cols;
        void *host = arena_alloc(work->arena, size, format_size(from.format), error);
        TRY(host);
        work->device->copy(work->device, tensor_dense(host, from.format, from.rows, from.cols),
                           from);
        TRY(finish(work, error));
        for (size_t j = 0; j < size; j++)
            outputs->values[outputs->count++] = load_element(host, from.format, j);
    }
    return true;
}

static void compare(const Contest *contest, Outputs got, Outputs expected, Measurement *result) {
    result->compared = result->equal = result->close = true;
    for (size_t i = 0; i < got.count; i++) {
        float a = got.values[i], b = expected.values[i];
        result->equal &= bits_of(a) == bits_of(b);
        result->close &=
            fabsf(a - b) <= contest->absolute_tolerance + contest->relative_tolerance * fabsf(b);
    }
    if (contest->op->discrete)
        result->close = result->equal;
}

// The baseline leaves its outputs in `expected`, which belongs to `row_arena`.
static bool measure(Arena *arena, Arena *row_arena, const Contest *contest, BenchShape shape,
                    int index, Outputs *expected, Measurement *result, Error *error) {
    Provider provider = contest->providers[index];
    Work work = {arena,        contest->device, shape, contest->forward, contest->backward,
                 provider.isa, provider.exact};
    work.limits = kernels_least_limits();
    work.limits.format = contest->format;
    work.limits.dot = provider.sm90 ? sm90_rule() : (DotRule){0};
    work.limits.float8_cores = provider.float8;
    Outputs got = {0};
    TRY(!contest->op->collective ||
        group_open(arena, contest->world, contest->device, provider.transport, contest->notices,
                   &work.group, error));
    TRY(world_settle(contest->world, contest->op->prepare(&work, error) && finish(&work, error),
                     error) &&
        time_runs(contest, &work, &result->seconds, error) &&
        read_outputs(index == 0 ? row_arena : arena, &work, &got, error));
    result->flops = work.flops;
    result->bytes = work.bytes;
    if (index == 0)
        *expected = got;
    else if (expected->values)
        compare(contest, got, *expected, result);
    return true;
}

static void release_arena(void *arena) {
    arena_release(arena);
}

// The caller's arena owns the two that are reused here. After a failure of one rank alone, a GPU's
// memory must not be released until the job has been abandoned.
bool contest_run(Arena *arena, Contest *contest, Error *error) {
    Arena *row_arena, *cell_arena;
    TRY(ALLOC(arena, contest->results, contest->shape_count, error) &&
        ALLOC(arena, row_arena, 1, error) && arena_own(arena, release_arena, row_arena, error) &&
        ALLOC(arena, cell_arena, 1, error) && arena_own(arena, release_arena, cell_arena, error));
    for (int row = 0; row < contest->shape_count; row++) {
        Outputs expected = {0};
        for (int i = 0; i < contest->provider_count; i++) {
            Measurement *result = &contest->results[row][i];
            result->failed = !measure(cell_arena, row_arena, contest, contest->shapes[row], i,
                                      &expected, result, error);
            TRY(!result->failed || contest->world->size == 1 || error->shared);
            if (result->failed)
                snprintf(result->message, sizeof result->message, "%.159s", error->message);
            arena_release(cell_arena);
        }
        arena_release(row_arena);
    }
    return true;
}
