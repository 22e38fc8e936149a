#include "kernels/autotune.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/numbers.h"
#include "base/progress.h"

enum {
    MOST_VARIANTS = 16,
    ROUNDS = 5,
    TIMEOUT_SECONDS = 60,
    // More outputs or inputs would only repeat the same work.
    OUTPUTS_A_THREAD = 512,
    OUTPUTS_ON_GPU = 32768,
    ROWS_ON_GPU = 2048,
    MOST_DEPTH = 8192,
    POOL_BYTES = 128 << 20,
};

static const double least_sample_seconds = 2e-4;
static const double least_gain = 1.03; // under it, the winner is likely to be noise

typedef struct {
    Kernels k;
    TuneSettings settings;
    Tensor x, out, host_out; // large enough for every shape
    char *pool;              // random weights, which are taken in turn
    size_t pool_bytes, pool_used;
} Tuner;

// On a GPU, the best tile of a long pass depends on how many there are.
static int class_rows(const Kernels *k, int row_class) {
    bool long_pass = row_class == ROW_CLASSES - 1 && k->device->kind == DEVICE_CUDA;
    return MIN(long_pass ? ROWS_ON_GPU : 1 << 2 * row_class, k->limits.rows);
}

static Matrix sample_of(const Kernels *k, Matrix shape) {
    Threads *threads = k->device->threads;
    int outputs = threads ? OUTPUTS_A_THREAD * threads_count(threads) : OUTPUTS_ON_GPU;
    return (Matrix){NULL, k->limits.format, MIN(shape.rows, outputs), MIN(shape.cols, MOST_DEPTH)};
}

static bool create_buffers(Arena *arena, Tuner *tuner, Matrix largest, Error *error) {
    const Kernels *k = &tuner->k;
    Device *device = k->device;
    int rows = class_rows(k, ROW_CLASSES - 1), depth = ROUND_UP(largest.cols, 8);
    size_t least = k->matrix_bytes(k->limits.format, largest.rows, largest.cols);
    tuner->pool_bytes = ROUND_UP(MAX(MIN(tuner->settings.weight_bytes, POOL_BYTES), least), 256);
    Tensor normal;
    float *host;
    TRY(device_tensor(device, arena, FORMAT_F32, rows, depth, &normal, error) &&
        device_tensor(device, arena, k->limits.format, rows, depth, &tuner->x, error) &&
        device_tensor(device, arena, FORMAT_F32, rows, largest.rows, &tuner->out, error) &&
        ALLOC(arena, host, (size_t)rows * largest.rows, error));
    TRY(tuner->pool = device->alloc(device, arena, tuner->pool_bytes, error));
    tuner->host_out = tensor_dense(host, FORMAT_F32, rows, largest.rows);
    k->fill_normal(k, normal, (NormalFill){.stride = depth, .deviation = 1, .coverage = 1});
    k->round(k, tuner->x, normal);
    size_t piece = rows * tensor_row_bytes(tuner->x);
    for (size_t offset = 0; offset < tuner->pool_bytes; offset += piece)
        device_copy_bytes(device, tuner->pool + offset, tuner->x.data,
                          MIN(piece, tuner->pool_bytes - offset));
    return device_finish(device, TIMEOUT_SECONDS, error);
}

static Tensor corner(Tensor tensor, int rows, int cols) {
    return tensor_cols(tensor_rows(tensor, 0, rows), 0, cols);
}

static bool multiply(Tuner *tuner, int rows, Matrix weight, Error *error) {
    const Kernels *k = &tuner->k;
    size_t bytes = ROUND_UP(k->matrix_bytes(weight.format, weight.rows, weight.cols), 256);
    if (tuner->pool_used + bytes > tuner->pool_bytes)
        tuner->pool_used = 0;
    weight.data = tuner->pool + tuner->pool_used;
    tuner->pool_used += bytes;
    k->matmul(k, corner(tuner->out, rows, weight.rows), corner(tuner->x, rows, weight.cols),
              weight);
    progress_note();
    return device_finish(k->device, TIMEOUT_SECONDS, error);
}

static bool digest_product(Tuner *tuner, int rows, Matrix weight, uint64_t *digest, Error *error) {
    Device *device = tuner->k.device;
    Tensor host = corner(tuner->host_out, rows, weight.rows);
    tuner->pool_used = 0;
    tuner->k.add(&tuner->k, corner(tuner->out, rows, weight.rows), (Tensor){0}, (Tensor){0});
    TRY(multiply(tuner, rows, weight, error));
    device->copy(device, host, corner(tuner->out, rows, weight.rows));
    TRY(device_finish(device, TIMEOUT_SECONDS, error));
    *digest = 0;
    for (int row = 0; row < rows; row++)
        *digest = digest_bytes(&(uint64_t){digest_row(host, row)}, sizeof *digest, *digest);
    return true;
}

static bool find_candidates(Tuner *tuner, int rows, Matrix weight, int *candidates, int *count,
                            Error *error) {
    Kernels *k = &tuner->k;
    uint64_t first = 0, digest = 0;
    *count = 0;
    for (k->variant = 0; k->variant < MIN(k->variant_count, MOST_VARIANTS); k->variant++) {
        Variant variant = k->variants[k->variant];
        if (rows < variant.rows.begin || rows >= variant.rows.end)
            continue;
        TRY(!tuner->settings.exact || digest_product(tuner, rows, weight, &digest, error));
        first = k->variant == 0 ? digest : first;
        if (digest == first)
            candidates[(*count)++] = k->variant;
        else
            notice(tuner->settings.notices, "autotune: '%s' changes bits, and is left out",
                   variant.name);
    }
    return true;
}

static bool time_once(Tuner *tuner, int rows, Matrix weight, double *seconds, Error *error) {
    double start = clock_seconds();
    int calls = 0;
    do {
        TRY(multiply(tuner, rows, weight, error));
        calls++;
        *seconds = clock_seconds() - start;
    } while (*seconds < least_sample_seconds);
    *seconds /= calls;
    return true;
}

// Candidates take turns, which spreads a drift in the machine's speed over all.
static bool choose(Tuner *tuner, int rows, Matrix shape, int *choice, Error *error) {
    Matrix weight = sample_of(&tuner->k, shape);
    int candidates[MOST_VARIANTS] = {0}, count, winner = 0;
    double best[MOST_VARIANTS] = {0}, seconds;
    TRY(find_candidates(tuner, rows, weight, candidates, &count, error));
    for (int round = 0; round < ROUNDS && count > 1; round++)
        for (int i = 0; i < count; i++) {
            tuner->k.variant = candidates[i];
            TRY(time_once(tuner, rows, weight, &seconds, error));
            best[i] = round == 0 ? seconds : MIN(best[i], seconds);
        }
    for (int i = 1; i < count; i++)
        winner = best[i] < best[winner] && best[i] * least_gain < best[0] ? i : winner;
    *choice = candidates[winner];
    if (winner > 0)
        notice(tuner->settings.notices, "autotune: %d x %d x %d is %.2fx as fast with '%s'", rows,
               shape.rows, shape.cols, best[0] / best[winner], tuner->k.variants[*choice].name);
    return true;
}

static bool tune_shapes(Arena *arena, Arena *scratch, Kernels *k, const Matrix *shapes, int count,
                        TuneSettings settings, Error *error) {
    Tuner tuner = {*k, settings};
    Matrix largest = {.rows = 1, .cols = 1};
    double start = clock_seconds();
    int timed = 0;
    tuner.k.tuned = NULL;
    for (int i = 0; i < count; i++) {
        largest.rows = MAX(largest.rows, shapes[i].rows);
        largest.cols = MAX(largest.cols, shapes[i].cols);
    }
    TRY(create_buffers(scratch, &tuner, sample_of(k, largest), error));
    for (int i = 0; i < count; i++) {
        TunedShape *tuned;
        if (shapes[i].rows == 0 || shapes[i].cols == 0 || kernels_tuned_shape(k, shapes[i]))
            continue;
        TRY(ALLOC(arena, tuned, 1, error));
        *tuned = (TunedShape){shapes[i].rows, shapes[i].cols,
                              .longest_timed = class_rows(k, ROW_CLASSES - 1), .next = k->tuned};
        for (int each = 0; each <= row_class(k->limits.rows); each++)
            TRY(choose(&tuner, class_rows(k, each), shapes[i], &tuned->variants[each], error));
        k->tuned = tuned;
        timed++;
    }
    notice(settings.notices, "autotune: timed %d matrix shapes in %.2f s", timed,
           clock_seconds() - start);
    return true;
}

bool kernels_tune(Arena *arena, Kernels *k, const Matrix *shapes, int count, TuneSettings settings,
                  Error *error) {
    if (k->variant_count < 2) {
        notice(settings.notices, "autotune: the %s kernels have no variants to choose among%s",
               k->name, uses_tensor_cores(k->limits.dot) ? " in this arithmetic" : "");
        return true;
    }
    Arena scratch = {0};
    size_t allocated = k->device->allocated_bytes;
    bool tuned = tune_shapes(arena, &scratch, k, shapes, count, settings, error);
    arena_release(&scratch);
    k->device->allocated_bytes = allocated; // callers judge by it what the job will keep
    return tuned;
}
