// Float8 casts, and products that widen a block at a time for the tensor-core rule.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/rows.h"

enum { TASK_ROWS = 64 };

void cpu_largest_magnitudes(const Kernels *k, float *largest, Tensor source, ScaleSpan span) {
    (void)k;
    memset(largest, 0, span_count(source, span) * sizeof *largest);
    for (int row = 0; row < source.rows; row++)
        for (int first = 0; first < source.cols; first += SUM_BLOCK) {
            float values[SUM_BLOCK], *so_far = largest + span_index(span, row, first);
            int count = MIN(SUM_BLOCK, source.cols - first);
            uint32_t top = bits_of(*so_far);
            load_row(values, tensor_at(source, row, first), source.format, count);
            if (span == SPAN_COLUMN) {
                for (int i = 0; i < count; i++)
                    so_far[i] = float_of(MAX(bits_of(so_far[i]), magnitude_rank(values[i])));
                continue;
            }
            for (int i = 0; i < count; i++)
                top = MAX(top, magnitude_rank(values[i]));
            *so_far = float_of(top);
        }
}

typedef struct {
    Float8Tensor out;
    Tensor source;
    bool transposed;
} Cast;

static void cast_row(const void *context, int row) {
    const Cast job = *(const Cast *)context;
    Tensor strand =
        job.transposed ? tensor_cols(job.source, row, 1) : tensor_rows(job.source, row, 1);
    size_t step = job.transposed ? strand.stride : 1;
    float scale = float8_row_scale(job.out, row);
    for (int first = 0; first < job.out.values.cols; first += DOT_BLOCK) {
        uint8_t *restrict to = float8_at(job.out.values, row, first);
        int count = MIN(DOT_BLOCK, job.out.values.cols - first);
        if (is_float8(strand.format)) {
            for (int i = 0; i < count; i++)
                to[i] = ((const uint8_t *)strand.data)[(first + i) * step];
            continue;
        }
        float values[DOT_BLOCK];
        if (job.transposed)
            for (int i = 0; i < count; i++)
                values[i] = load_element(strand.data, strand.format, (first + i) * step);
        else
            load_row(values, tensor_at(strand, 0, first), strand.format, count);
        for (int i = 0; i < count; i++)
            to[i] = float8_cast_value(job.out.values.format, values[i], scale);
    }
}

void cpu_cast_float8(const Kernels *k, Float8Tensor out, Tensor source, bool transposed) {
    for_each_row(k, out.values, cast_row, &(Cast){out, source, transposed});
}

static void widen(float *restrict to, Tensor from, int row, int first, int count) {
    const uint8_t *restrict bytes = float8_at(from, row, first);
    if (from.format == FORMAT_E4M3)
        for (int i = 0; i < count; i++)
            to[i] = from_float8(FORMAT_E4M3, bytes[i]);
    else
        for (int i = 0; i < count; i++)
            to[i] = from_float8(FORMAT_E5M2, bytes[i]);
}

typedef struct {
    Tensor out;
    Float8Tensor x, weight;
    DotRule rule;
} Product;

static void add_block(const Product *job, Tensor tile, int first_row, int first_output, int input) {
    _Alignas(Vector) float rows[TASK_ROWS * DOT_BLOCK], weights[DOT_BLOCK];
    _Alignas(Vector) uint16_t packed[PRODUCT_WIDTH * DOT_BLOCK] = {0};
    int count = MIN(DOT_BLOCK, job->x.values.cols - input);
    Panels panels = panels_at(packed, FORMAT_BF16, tile.cols, count);
    for (int row = 0; row < tile.rows; row++)
        widen(rows + (size_t)row * DOT_BLOCK, job->x.values, first_row + row, input, count);
    for (int output = 0; output < tile.cols; output++) {
        widen(weights, job->weight.values, first_output + output, input, count);
        pack_along(panels, output, 0, weights, count);
    }
    tensor_core_product(job->rule, tile, wide_rows_at(rows, tile.rows), panels, input > 0, NULL);
}

static void multiply_tile(const void *context, int index, int thread) {
    (void)thread;
    const Product *job = context;
    int across = CEIL_DIV(job->out.cols, PRODUCT_WIDTH);
    int row = index / across * TASK_ROWS, output = index % across * PRODUCT_WIDTH;
    Tensor tile = tensor_cols(tensor_rows(job->out, row, MIN(TASK_ROWS, job->out.rows - row)),
                              output, MIN(PRODUCT_WIDTH, job->out.cols - output));
    for (int input = 0; input == 0 || input < job->x.values.cols; input += DOT_BLOCK)
        add_block(job, tile, row, output, input);
    float weight_scales[PRODUCT_WIDTH];
    for (int col = 0; col < tile.cols; col++)
        weight_scales[col] = float8_row_scale(job->weight, output + col);
    for (int r = 0; r < tile.rows; r++) {
        float *dots = tensor_at(tile, r, 0), scale = float8_row_scale(job->x, row + r);
        for (int col = 0; col < tile.cols; col++)
            dots[col] = float8_unscaled(dots[col], scale, weight_scales[col]);
    }
}

void cpu_matmul_float8(const Kernels *k, Tensor out, Float8Tensor x, Float8Tensor weight,
                       int chain) {
    threads_run(k->device->threads,
                CEIL_DIV(out.rows, TASK_ROWS) * CEIL_DIV(out.cols, PRODUCT_WIDTH), multiply_tile,
                &(Product){out, x, weight, float8_product_rule(x, weight, chain)});
}
