// A large operation shows signs of life as it goes. They are counted in work, not in time.
#include "base/numbers.h"
#include "base/progress.h"
#include "kernels/kernels.h"
#include "tests/unit/testing.h"

enum { ROWS = 1024, COLS = 512, DEPTH = 8, MOST_ROWS = 256, MOST_COLS = 128 };

// Follows which rows and columns of `out` have been begun, by its first column and first row.
typedef struct {
    Tensor out;
    int rows, cols, most_new_rows, most_new_cols;
} Watch;

static bool is_written(Tensor tensor, int row, int col) {
    return *(const uint32_t *)tensor_at(tensor, row, col) != UINT32_MAX;
}

static void look(void *context) {
    Watch *watch = context;
    int rows = watch->rows, cols = watch->cols;
    while (watch->rows < ROWS && is_written(watch->out, watch->rows, 0))
        watch->rows++;
    while (watch->cols < COLS && is_written(watch->out, 0, watch->cols))
        watch->cols++;
    watch->most_new_rows = MAX(watch->most_new_rows, watch->rows - rows);
    watch->most_new_cols = MAX(watch->most_new_cols, watch->cols - cols);
}

static void begin_watching(Watch *watch, Tensor out) {
    memset(out.data, 0xff, ROWS * tensor_row_bytes(out));
    *watch = (Watch){out};
    progress_listen((ProgressListener){look, watch});
}

static void end_watching(Watch *watch) {
    progress_listen((ProgressListener){0});
    look(watch);
    assert_int_equal(watch->rows, ROWS);
    assert_int_equal(watch->cols, COLS);
    assert_in_range(watch->most_new_rows, 1, MOST_ROWS);
}

static void *zeros(Arena *arena, Device *device, size_t bytes) {
    Error error;
    void *data = device->alloc(device, arena, bytes, &error);
    assert_non_null(data);
    return data;
}

static void check_isa(Isa isa) {
    Arena arena = {0};
    Error error;
    Device *device;
    Kernels k;
    KernelLimits limits = kernels_least_limits();
    limits.format = FORMAT_F32, limits.rows = ROWS, limits.depth = COLS, limits.training = true;
    assert_ok(device_open_cpu(&arena, 1, &device, &error) &&
                  kernels_open(&arena, device, isa, true, limits, &k, &error),
              error);
    size_t bytes = sizeof(float) * ROWS * COLS;
    Tensor in = tensor_dense(zeros(&arena, device, bytes), FORMAT_F32, ROWS, COLS), out = in;
    out.data = zeros(&arena, device, bytes);
    Matrix weight = {zeros(&arena, device, k.matrix_bytes(FORMAT_F32, COLS, DEPTH)), FORMAT_F32,
                     COLS, DEPTH};
    Watch watch;

    begin_watching(&watch, out);
    k.matmul(&k, out, tensor_cols(in, 0, DEPTH), weight);
    end_watching(&watch);
    assert_in_range(watch.most_new_cols, 1, MOST_COLS);

    begin_watching(&watch, out);
    k.swiglu(&k, out, in, in);
    end_watching(&watch);

    begin_watching(&watch, out);
    k.add(&k, out, in, in);
    end_watching(&watch);

    begin_watching(&watch, out);
    k.round(&k, out, in);
    end_watching(&watch);

    if (isa == ISA_SCALAR) { // whose matrices alone are row-major
        begin_watching(&watch, out);
        k.pack_transposed(&k, (Matrix){out.data, FORMAT_F32, ROWS, COLS}, 0,
                          tensor_dense(in.data, FORMAT_F32, COLS, ROWS));
        end_watching(&watch);
    }
    arena_release(&arena);
}

static void operations_note_progress_as_they_write(void **state) {
    (void)state;
    for (Isa isa = ISA_SCALAR; isa_names[isa]; isa++)
        if (isa_available(isa))
            check_isa(isa);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(operations_note_progress_as_they_write)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
