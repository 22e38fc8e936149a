// The layouts of product.h from a tensor's columns, which the backward pass sums along.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/rows.h"

enum {
    STRIP = 32, // columns, whose rows of the result all stay in the cache
    BAND = 16,  // rows that are packed side by side, so that both reads and writes come in runs
};

typedef uint32_t Quad __attribute__((vector_size(16)));
typedef uint16_t Halves __attribute__((vector_size(16)));

// As an f32. It moves bits, for `from` may hold pairs of bf16 that call themselves f32.
TEMPLATE uint32_t load_bits(const void *from, Format format) {
    uint32_t bits;
    if (format == FORMAT_BF16)
        return bits_of(load_element(from, format, 0));
    memcpy(&bits, from, sizeof bits);
    return bits;
}

TEMPLATE Quad load_quad(const char *from, Format format) {
    Quad quad = {0};
    if (format == FORMAT_F32) {
        memcpy(&quad, from, sizeof quad);
        return quad;
    }
    uint64_t four;
    memcpy(&four, from, sizeof four);
    Halves halves = (Halves)(uint64_t __attribute__((vector_size(16)))){four, 0};
    return (Quad)__builtin_shufflevector((Halves)quad, halves, 0, 8, 1, 9, 2, 10, 3, 11);
}

// Four rows of four. Two rounds of interleaving transpose them.
TEMPLATE void transpose_square(float *to, size_t to_stride, const char *from, size_t row_bytes,
                               Format format) {
    Quad rows[4];
    UNROLLED for (size_t r = 0; r < 4; r++) rows[r] = load_quad(from + r * row_bytes, format);
    UNROLLED for (int round = 0; round < 2; round++) {
        Quad a = rows[0], b = rows[1], c = rows[2], d = rows[3];
        rows[0] = __builtin_shufflevector(a, c, 0, 4, 1, 5);
        rows[1] = __builtin_shufflevector(a, c, 2, 6, 3, 7);
        rows[2] = __builtin_shufflevector(b, d, 0, 4, 1, 5);
        rows[3] = __builtin_shufflevector(b, d, 2, 6, 3, 7);
    }
    UNROLLED for (size_t r = 0; r < 4; r++) memcpy(to + r * to_stride, &rows[r], sizeof(Quad));
}

TEMPLATE void transpose_as(float *to, size_t to_stride, Tensor from, Format format) {
    from.format = format;
    size_t row_bytes = from.stride * format_size(format);
    int rows = from.rows / 4 * 4, cols = from.cols / 4 * 4;
    for (int first = 0; first < cols; first += STRIP)
        for (int row = 0; row < rows; row += 4) {
            UNROLLED for (int r = 0; r < 4; r++)
                __builtin_prefetch(tensor_at(from, row + r, first + STRIP));
            for (int col = first; col < MIN(first + STRIP, cols); col += 4)
                transpose_square(to + col * to_stride + row, to_stride, tensor_at(from, row, col),
                                 row_bytes, format);
        }
    for (int row = cols < from.cols ? 0 : rows; row < from.rows; row++)
        for (int col = row < rows ? cols : 0; col < from.cols; col++)
            memcpy(to + col * to_stride + row,
                   &(uint32_t){load_bits(tensor_at(from, row, col), format)}, 4);
}

void transpose(float *to, size_t to_stride, Tensor from) {
    if (from.format == FORMAT_BF16)
        transpose_as(to, to_stride, from, FORMAT_BF16);
    else
        transpose_as(to, to_stride, from, FORMAT_F32);
}

void widen_columns(float *block, Tensor from) {
    transpose(block, DOT_BLOCK, from);
    for (size_t col = 0; col < (size_t)from.cols && from.rows % 2; col++)
        block[col * DOT_BLOCK + from.rows] = 0;
}

TEMPLATE void pack_pair(char *restrict pair, Format format, const void *even, const void *odd,
                        Format source, int count) {
    for (int lane = 0; lane < count; lane++) {
        uint32_t first = bits_of(round_operand(format, load_element(even, source, lane)));
        uint32_t second = bits_of(round_operand(format, load_element(odd, source, lane)));
        if (format == FORMAT_BF16)
            ((uint32_t *)pair)[lane] = first >> 16 | second;
        else {
            ((float *)pair)[lane] = float_of(first);
            ((float *)pair)[PANEL + lane] = float_of(second);
        }
    }
}

TEMPLATE void pack_columns_as(Panels to, Format format, int input, Tensor from, Format source) {
    static const float zeros[PANEL];
    to.format = format;
    from.format = source;
    for (int top = 0; top < from.rows; top += BAND)
        for (int col = 0; col < from.cols; col += PANEL)
            for (int row = top; row < MIN(top + BAND, from.rows); row += 2) {
                char *pair = panels_element(to, col, input + row);
                const void *even = tensor_at(from, row, col);
                const void *odd = row + 1 < from.rows ? tensor_at(from, row + 1, col) : zeros;
                if (col + PANEL <= from.cols)
                    pack_pair(pair, format, even, odd, source, PANEL);
                else
                    pack_pair(pair, format, even, odd, source, from.cols - col);
            }
}

void pack_columns(Panels to, int input, Tensor from) {
    if (to.format == FORMAT_BF16 && from.format == FORMAT_BF16)
        pack_columns_as(to, FORMAT_BF16, input, from, FORMAT_BF16);
    else if (to.format == FORMAT_BF16)
        pack_columns_as(to, FORMAT_BF16, input, from, FORMAT_F32);
    else if (from.format == FORMAT_BF16)
        pack_columns_as(to, FORMAT_F32, input, from, FORMAT_BF16);
    else
        pack_columns_as(to, FORMAT_F32, input, from, FORMAT_F32);
}

// A task takes a patch of `source`: one block of its rows, and this many columns.
enum { PATCH_COLS = 256 };

typedef struct {
    Tensor source;
    WideRows wide;
    Panels panels;
    int first_input;
} Patches;

static Tensor find_patch(Tensor source, int index, int *row, int *col) {
    int across = CEIL_DIV(source.cols, PATCH_COLS);
    *row = index / across * DOT_BLOCK;
    *col = index % across * PATCH_COLS;
    return tensor_cols(tensor_rows(source, *row, MIN(DOT_BLOCK, source.rows - *row)), *col,
                       MIN(PATCH_COLS, source.cols - *col));
}

static int count_patches(Tensor source) {
    return CEIL_DIV(source.rows, DOT_BLOCK) * CEIL_DIV(source.cols, PATCH_COLS);
}

static void pair_columns(float *block, Tensor from) {
    _Alignas(Vector) float wide[STRIP * DOT_BLOCK] = {0};
    for (int col = 0; col < from.cols; col += STRIP) {
        int count = MIN(STRIP, from.cols - col);
        widen_columns(wide, tensor_cols(from, col, count));
        pair_rows(block + col * block_words(true), wide, count);
    }
}

static void widen_patch(const void *context, int index, int thread) {
    (void)thread;
    const Patches *job = context;
    int row, col;
    Tensor patch = find_patch(job->source, index, &row, &col);
    WideRows to = wide_rows_slice(job->wide, col, patch.cols);
    (to.paired ? pair_columns : widen_columns)(to.data + row / DOT_BLOCK * to.block_stride, patch);
}

void widen_transposed(const Kernels *k, WideRows to, Tensor source) {
    threads_run(k->device->threads, count_patches(source), widen_patch,
                &(Patches){source, .wide = to});
}

static void pack_patch(const void *context, int index, int thread) {
    (void)thread;
    const Patches *job = context;
    int row, col;
    Tensor patch = find_patch(job->source, index, &row, &col);
    pack_columns(panels_slice(job->panels, col, patch.cols), job->first_input + row, patch);
}

void cpu_pack_transposed(const Kernels *k, Matrix matrix, int first_col, Tensor source) {
    threads_run(k->device->threads, count_patches(source), pack_patch,
                &(Patches){source, .panels = matrix_panels(matrix), .first_input = first_col});
}
