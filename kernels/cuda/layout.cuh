// Where the elements of matrices and cache pages lie. docs/gpu.md gives the reasons.
#pragma once

#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/ptx/rounding.cuh"

// Sixteen bytes of operands that are adjacent along a dot product.
using Piece = uint4;

// A lane's part of 16 lines x 16 terms for a tensor core, as pairs of operands.
struct Fragment {
    unsigned pairs[4];
};

__host__ __device__ constexpr int piece_length(Format format) {
    return format == FORMAT_F32 ? 4 : 8;
}

template <Format F> constexpr int PIECE = piece_length(F);

template <Format F> __device__ __forceinline__ void unpack(Piece piece, float (&values)[PIECE<F>]) {
    const uint32_t words[] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
    for (int i = 0; i < PIECE<F>; i++)
        values[i] = __uint_as_float(F == FORMAT_F32 ? words[i % 4]
                                    : i % 2         ? words[i / 2] & 0xffff0000U
                                                    : words[i / 2] << 16);
}

// Zeroes all but the first `count` operands.
template <Format F> __device__ __forceinline__ Piece keep_first(Piece piece, int count) {
    int bytes = count * (static_cast<int>(sizeof piece) / PIECE<F>);
    auto mask = [=](int start) { return bytes >= start + 4 ? ~0U : bytes > start ? 0xffffU : 0U; };
    return {piece.x & mask(0), piece.y & mask(4), piece.z & mask(8), piece.w & mask(12)};
}

// Which term a chain takes at its `step`: odd before even.
__device__ constexpr int term_at(int step) {
    return step ^ 1;
}

// A matrix is [panel of rows][piece][row in the panel], padded with zeros.
constexpr int PANEL_ROWS = 8;
constexpr int MATRIX_ROW_MULTIPLE = 4 * PANEL_ROWS; // the widest strip

__host__ __device__ inline int pieces_in_row(Format format, int cols) {
    return ROUND_UP(cols, DOT_BLOCK) / piece_length(format);
}

// A matrix for cuBLAS is row-major, with rows aligned to 16 bytes.
__host__ __device__ inline int cublas_stride(int cols) {
    return ROUND_UP(cols, 8);
}

// The index of an element in [piece][line][element in the piece].
__device__ inline size_t interleaved(Format format, int lines, int line, int position) {
    int shift = format == FORMAT_F32 ? 2 : 3; // a division would be slow
    return ((static_cast<size_t>(position >> shift) * lines + line) << shift) +
           (position & (piece_length(format) - 1));
}

__device__ inline size_t matrix_index(const Matrix &matrix, bool in_panels, int row, int col) {
    if (!in_panels)
        return static_cast<size_t>(row) * cublas_stride(matrix.cols) + col;
    return static_cast<size_t>(row - row % PANEL_ROWS) * ROUND_UP(matrix.cols, DOT_BLOCK) +
           interleaved(matrix.format, PANEL_ROWS, row % PANEL_ROWS, col);
}

// Keys are [piece of the head][position] and values are [piece of positions][element of the head].
struct Page {
    Piece *keys, *values;
};

__host__ __device__ inline size_t key_pieces(Format format, int head_size) {
    return static_cast<size_t>(format == FORMAT_F32 ? CEIL_DIV(head_size, 4)
                                                    : CEIL_DIV(head_size, 8)) *
           KEY_BLOCK;
}

__host__ __device__ inline size_t page_pieces(Format format, int head_size) {
    return 2 * key_pieces(format, head_size);
}

__device__ inline Page find_page(const KvPages &cache, const Heads &heads, int sequence, int block,
                                 int kv_head) {
    size_t page =
        cache.page_table[static_cast<size_t>(sequence) * cache.pages_per_sequence + block];
    Piece *keys = static_cast<Piece *>(cache.data) +
                  (page * heads.kv_count + kv_head) * page_pieces(cache.format, heads.size);
    return {keys, keys + key_pieces(cache.format, heads.size)};
}
