// The one matrix product under matmul and attention, on one thread, and its operands' layouts.
#pragma once

#include "base/numbers.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/vector.h"
#include "kernels/tensor_core.h"

#include <limits.h>

enum {
    CACHE_LINE = 64,
    PANEL = 2 * LANES,   // outputs that are stored together
    PRODUCT_WIDTH = 128, // the most outputs of a product, and the stride of its sums
    MOST_PANELS = 4,     // in a tile
    WIDEN_ROWS = TILE_ROWS > 6 ? 192 : 48, // taller tiles share more of their unpacking
};

// The operand whose outputs lie across vector lanes, as [panel][input / 2][PANEL][input % 2] in
// bf16 and [panel][input][PANEL] in f32. Outputs and inputs are padded to whole panels and pairs.
typedef struct {
    char *data;
    Format format;
    int outputs, inputs;
    size_t panel_bytes;
} Panels;

// The operand that is broadcast, as f32 [input / DOT_BLOCK][row][DOT_BLOCK].
typedef struct {
    float *data;
    int rows;
    size_t block_stride;
    bool paired; // each word is two bf16 instead, which only a tiling with dot_pairs reads
} WideRows;

// How an `ieee` product is cut into tiles. No choice changes a bit.
typedef struct {
    int tile_rows;    // at most TILE_ROWS
    int widen_rows;   // from here on, bf16 is widened once and not unpacked in every tile
    int streams;      // panels that a single row takes at once, at most MOST_PANELS
    int stream_ahead; // bytes by which its prefetches lead
    bool dot_pairs;   // bf16 that is not widened goes to vector_dot_pairs, if there is one
} Tiling;

static inline Tiling usual_tiling(void) {
#ifdef vector_dot_pairs
    return (Tiling){TILE_ROWS, INT_MAX, MOST_PANELS, 768, true};
#else
    return (Tiling){TILE_ROWS, WIDEN_ROWS, MOST_PANELS, 768, false};
#endif
}

static inline size_t pair_bytes(Format format) {
    return format_size(format) * 2 * PANEL;
}

static inline Panels panels_at(void *data, Format format, int outputs, int inputs) {
    return (Panels){data, format, outputs, inputs, CEIL_DIV(inputs, 2) * pair_bytes(format)};
}

static inline size_t panels_bytes(Panels panels) {
    return CEIL_DIV(panels.outputs, PANEL) * panels.panel_bytes;
}

// `first` is a multiple of PANEL.
static inline Panels panels_slice(Panels panels, int first, int count) {
    panels.data += first / PANEL * panels.panel_bytes;
    panels.outputs = count;
    return panels;
}

static inline void *panels_element(Panels panels, size_t output, size_t input) {
    size_t lane = output % PANEL;
    size_t offset = panels.format == FORMAT_F32 ? (input * PANEL + lane) * 4
                                                : (input / 2 * PANEL + lane) * 4 + input % 2 * 2;
    return panels.data + output / PANEL * panels.panel_bytes + offset;
}

// `first` is even.
static inline Panels panels_inputs(Panels panels, int first, int count) {
    panels.data = panels_element(panels, 0, first);
    panels.inputs = count;
    return panels;
}

// Half a panel's weights for the even (0) or odd (1) input of a pair.
TEMPLATE Vector load_weights(Format format, const char *pair, size_t half, size_t odd) {
    if (format == FORMAT_F32)
        return vector_load(pair + (2 * odd + half) * sizeof(Vector));
    VectorBits both = (VectorBits)vector_load(pair + half * sizeof(Vector));
    return (Vector)(odd ? both & 0xffff0000U : both << 16);
}

static inline WideRows wide_rows_at(float *data, int rows) {
    return (WideRows){data, rows, (size_t)rows * DOT_BLOCK, false};
}

static inline size_t block_words(bool paired) {
    return paired ? DOT_BLOCK / 2 : DOT_BLOCK;
}

// Whole blocks, so that the loop has no remainder.
static inline void pair_rows(float *restrict pairs, const float *restrict x, size_t rows) {
    for (size_t i = 0; i < rows * DOT_BLOCK / 2; i++)
        pairs[i] = float_of(bits_of(x[2 * i]) >> 16 | bits_of(x[2 * i + 1]));
}

static inline WideRows wide_rows_slice(WideRows x, int first, int count) {
    return (WideRows){x.data + first * block_words(x.paired), count, x.block_stride, x.paired};
}

// Round `count` values (at most DOT_BLOCK) to operands, from element (output, input) on: along
// the inputs, starting at an even one, or across the outputs, which transposes.
void pack_along(Panels to, int output, int input, const float *values, int count)
    PER_ISA(pack_along);
void pack_across(Panels to, int output, int input, const float *values, int count)
    PER_ISA(pack_across);

// Fills one row with `count` operands, and a zero after them if they are odd.
void widen_row(WideRows to, int row, const void *from, Format format, int count) PER_ISA(widen_row);

// to[col * to_stride + row] = from[row][col]
void transpose(float *to, size_t to_stride, Tensor from) PER_ISA(transpose);

// Makes one block of WideRows from the columns of at most DOT_BLOCK rows of operands.
void widen_columns(float *block, Tensor from) PER_ISA(widen_columns);

// Rounds the columns of `from` (f32 or bf16) to the outputs of `to`, from the even `input` on. An
// odd number of rows is followed by zeros.
void pack_columns(Panels to, int input, Tensor from) PER_ISA(pack_columns);

// Copies panels into f32 ones.
void widen_panels(Panels to, Panels from) PER_ISA(widen_panels);

// sums[row * PRODUCT_WIDTH + output] = dot(w[output], x[row]), and may fill w's last panel.
// If the inputs are odd, the padding of both operands must be zero.
void product(DotRule rule, float *sums, WideRows x, Panels w) PER_ISA(product);

// The same, but each dot's total starts from its sum.
void product_onto(DotRule rule, float *sums, WideRows x, Panels w) PER_ISA(product_onto);

// Either of them for a tensor of any width, through the scratch `sums`.
void product_into(DotRule rule, Tiling tiling, Tensor out, float *sums, WideRows x, Panels w,
                  bool resume) PER_ISA(product_into);

// A product for one block of inputs, of which each row sees only the first depths[row]. The rest of
// either operand may hold any bits. Depths ascend, and it is fastest if they do so slowly.
void product_ragged(DotRule rule, float *sums, WideRows x, Panels w, const int *depths)
    PER_ISA(product_ragged);

// What those four come to if the rule uses tensor cores. `depths` may be NULL.
void tensor_core_product(DotRule rule, Tensor out, WideRows x, Panels w, bool resume,
                         const int *depths) PER_ISA(tensor_core_product);
