// Widens x once, then gives each task a rectangle of the output at its full depth.
#include "kernels/cpu/backend.h"

// Less than this is done before another thread would have started.
enum { LEAST_TASK_PRODUCTS = 1 << 17 };

typedef struct {
    const Kernels *k;
    Tensor out, x;
    WideRows wide_x;
    Panels weight;
    int row_parts, column_parts;
} Matmul;

static Range even_part(int count, int parts, int index) {
    return (Range){(int)((int64_t)count * index / parts),
                   (int)((int64_t)count * (index + 1) / parts)};
}

static void widen_x(const void *context, int row) {
    const Matmul *job = context;
    widen_row(job->wide_x, row, tensor_at(job->x, row, 0), job->x.format, job->x.cols);
}

static void multiply_part(const void *context, int index, int thread) {
    const Matmul *job = context;
    Range rows = even_part(job->out.rows, job->row_parts, index / job->column_parts);
    Range panels =
        even_part(CEIL_DIV(job->out.cols, PANEL), job->column_parts, index % job->column_parts);
    int first = panels.begin * PANEL, count = MIN(panels.end * PANEL, job->out.cols) - first;
    float *sums = thread_scratch(job->k, thread);
    product(sums, wide_rows_slice(job->wide_x, rows.begin, range_size(rows)),
            panels_slice(job->weight, first, count));
    for (int row = rows.begin; row < rows.end; row++, sums += PRODUCT_WIDTH)
        memcpy(tensor_at(job->out, row, first), sums, count * sizeof *sums);
}

// As few as can be, but the same number for each thread that is worth using.
static int count_column_parts(Tensor out, int depth, int threads) {
    int64_t worthwhile = (int64_t)out.rows * out.cols * depth / LEAST_TASK_PRODUCTS;
    int sharers = (int)MAX(1, MIN(threads, worthwhile));
    int parts = ROUND_UP(CEIL_DIV(out.cols, PRODUCT_WIDTH), sharers);
    return MIN(parts, CEIL_DIV(out.cols, PANEL));
}

void cpu_matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    Threads *threads = k->device->threads;
    Matmul job = {.k = k,
                  .out = out,
                  .x = x,
                  .wide_x = wide_rows_at(((Workspace *)k->workspace)->wide_x, x.rows),
                  .weight = matrix_panels(weight),
                  .row_parts = CEIL_DIV(out.rows, MATMUL_ROWS),
                  .column_parts = count_column_parts(out, x.cols, threads_count(threads))};
    for_each_row(k, x, widen_x, &job);
    threads_run(threads, job.row_parts * job.column_parts, multiply_part, &job);
}
