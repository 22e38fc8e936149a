// A view of rows of numbers, in host or device memory.
#pragma once

#include <stddef.h>

// FORMAT_F16 occurs only in files: kernels read it when packing weights. The last two are float8,
// which only the float8 kernels and copies take.
typedef enum { FORMAT_BF16, FORMAT_F32, FORMAT_F16, FORMAT_E4M3, FORMAT_E5M2 } Format;

typedef struct {
    void *data;
    Format format;
    int rows, cols;
    size_t stride; // elements from one row to the next
} Tensor;

// The indices from `begin` up to, but not including, `end`.
typedef struct {
    int begin, end;
} Range;

static inline int range_size(Range range) {
    return range.end - range.begin;
}

// The part that two ranges have in common; it is empty, and within `a`, if there is none.
static inline Range range_overlap(Range a, Range b) {
    Range overlap = a;
    if (b.begin > a.begin)
        overlap.begin = b.begin < a.end ? b.begin : a.end;
    if (b.end < a.end)
        overlap.end = b.end > overlap.begin ? b.end : overlap.begin;
    return overlap;
}

static inline size_t format_size(Format format) {
    return format == FORMAT_F32 ? 4 : format >= FORMAT_E4M3 ? 1 : 2;
}

static inline size_t tensor_row_bytes(Tensor tensor) {
    return (size_t)tensor.cols * format_size(tensor.format);
}

static inline void *tensor_at(Tensor tensor, int row, int col) {
    return (char *)tensor.data +
           ((size_t)row * tensor.stride + (size_t)col) * format_size(tensor.format);
}

static inline Tensor tensor_dense(void *data, Format format, int rows, int cols) {
    Tensor tensor = {data, format, rows, cols, (size_t)cols};
    return tensor;
}

static inline Tensor tensor_rows(Tensor tensor, int first, int count) {
    tensor.data = tensor_at(tensor, first, 0);
    tensor.rows = count;
    return tensor;
}

static inline Tensor tensor_cols(Tensor tensor, int first, int count) {
    tensor.data = tensor_at(tensor, 0, first);
    tensor.cols = count;
    return tensor;
}
