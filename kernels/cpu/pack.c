// Moves numbers into and out of the layouts of product.h.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/rows.h"

void pack_along(Panels to, int output, int input, const float *values, int count) {
    // Each word is an f32 or a pair of bf16, and the next one lies a panel's width further.
    _Alignas(Vector) char words[DOT_BLOCK * 4];
    STORE_OPERANDS(words, to.format, i, count, values[i]);
    char *first = panels_element(to, output, input);
    size_t bytes = count * format_size(to.format), whole = bytes / 4 * 4;
#pragma GCC unroll 4
    for (size_t offset = 0; offset < whole; offset += 4)
        memcpy(first + offset * PANEL, words + offset, 4);
    if (whole < bytes)
        memcpy(first + whole * PANEL, words + whole, 2);
}

void pack_across(Panels to, int output, int input, const float *values, int count) {
    _Alignas(Vector) char operands[DOT_BLOCK * 4];
    STORE_OPERANDS(operands, to.format, i, count, values[i]);
    for (size_t i = 0; i < (size_t)count; i++)
        if (to.format == FORMAT_BF16)
            memcpy(panels_element(to, output + i, input), operands + 2 * i, 2);
        else
            memcpy(panels_element(to, output + i, input), operands + 4 * i, 4);
}

void widen_row(WideRows to, int row, const void *from, Format format, int count) {
    float *block = wide_rows_slice(to, row, 1).data;
    size_t size = format_size(to.paired ? FORMAT_BF16 : FORMAT_F32);
    for (int first = 0; first < count; first += DOT_BLOCK, block += to.block_stride) {
        int length = MIN(DOT_BLOCK, count - first);
        const char *source = (const char *)from + first * format_size(format);
        if (to.paired)
            memcpy(block, source, length * size);
        else
            load_row(block, source, format, length);
        if (length % 2)
            memset((char *)block + length * size, 0, size);
    }
}

size_t cpu_matrix_bytes(Format format, int rows, int cols) {
    return panels_bytes(panels_at(NULL, format, rows, cols));
}

typedef struct {
    Panels matrix;
    int first_row;
    Tensor source;
} Pack;

// Up to a block of inputs for outputs of one panel. Its words, each an f32 or a pair of bf16, are
// the transpose of the rounded rows.
static void pack_rows(Panels to, int output, int input, Tensor from) {
    _Alignas(Vector) char words[PANEL][DOT_BLOCK * 4];
    _Alignas(Vector) float values[DOT_BLOCK];
    int count = ROUND_UP(from.cols, 2);
    values[count - 1] = 0;
    for (int row = 0; row < from.rows; row++) {
        load_row(values, tensor_at(from, row, 0), from.format, from.cols);
        round_row(words[row], to.format, values, count);
    }
    transpose(
        panels_element(to, output, input), PANEL,
        (Tensor){words, FORMAT_F32, from.rows, count * (int)format_size(to.format) / 4, DOT_BLOCK});
}

// Writes the source's share of one panel of the matrix.
static void pack_panel(const void *context, int index, int thread) {
    (void)thread;
    const Pack *job = context;
    int top = (job->first_row / PANEL + index) * PANEL;
    int begin = MAX(top, job->first_row), end = MIN(top + PANEL, job->first_row + job->source.rows);
    for (int col = 0; col < job->source.cols; col += DOT_BLOCK)
        pack_rows(job->matrix, begin, col,
                  tensor_cols(tensor_rows(job->source, begin - job->first_row, end - begin), col,
                              MIN(DOT_BLOCK, job->source.cols - col)));
}

void cpu_pack(const Kernels *k, Matrix matrix, int first_row, Tensor source) {
    Pack job = {matrix_panels(matrix), first_row, source};
    threads_run(k->device->threads, CEIL_DIV(first_row % PANEL + source.rows, PANEL), pack_panel,
                &job);
}

typedef struct {
    Tensor out;
    Panels table;
    int first_token;
    const Row *rows;
} Embed;

static void embed_row(const void *context, int row) {
    const Embed *job = context;
    Panels table = job->table;
    float *out = tensor_at(job->out, row, 0);
    int index = job->rows[row].token - job->first_token;
    if (index < 0 || index >= table.outputs) {
        memset(out, 0, tensor_row_bytes(job->out));
        return;
    }
    for (int col = 0; col < job->out.cols; col++)
        out[col] = load_element(panels_element(table, index, col), table.format, 0) + 0.0f;
}

void cpu_embed(const Kernels *k, Tensor out, Matrix table, int first_token, const Row *rows) {
    for_each_row(k, out, embed_row, &(Embed){out, matrix_panels(table), first_token, rows});
}
