// Float8 casts and products.
#include "base/numbers.h"
#include "kernels/reference/reference.h"

static void largest_magnitudes(const Kernels *k, float *largest, Tensor source, ScaleSpan span) {
    (void)k;
    memset(largest, 0, span_count(source, span) * sizeof *largest);
    for (int row = 0; row < source.rows; row++, progress_note())
        for (int col = 0; col < source.cols; col++) {
            float *so_far = largest + span_index(span, row, col);
            *so_far = float_of(MAX(bits_of(*so_far), magnitude_rank(get(source, row, col))));
        }
}

static void cast_float8(const Kernels *k, Float8Tensor out, Tensor source, bool transposed) {
    (void)k;
    for (int row = 0; row < out.values.rows; row++, progress_note())
        for (int col = 0; col < out.values.cols; col++)
            *float8_at(out.values, row, col) =
                float8_cast_element(out.values.format, source, transposed ? col : row,
                                    transposed ? row : col, float8_row_scale(out, row));
}

static void matmul_float8(const Kernels *k, Tensor out, Float8Tensor x, Float8Tensor weight,
                          int chain) {
    (void)k;
    for (int row = 0; row < out.rows; row++, progress_note())
        for (int col = 0; col < out.cols; col++)
            set(out, row, col, float8_dot(x, row, weight, col, chain));
}

void reference_add_float8(Kernels *kernels) {
    kernels->largest_magnitudes = largest_magnitudes;
    kernels->cast_float8 = cast_float8;
    kernels->matmul_float8 = matmul_float8;
}
