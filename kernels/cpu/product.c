#include "kernels/cpu/product.h"

enum {
    CACHE_LINE = 64,
    STREAM_AHEAD = 768, // bytes by which a single row's prefetches lead
    MOST_PANELS = 4,    // in a tile
    WIDEN_ROWS = 48,    // from here on, widening bf16 once beats unpacking it in every tile
};

// One block of inputs for a few rows and panels, whose chains all stay in registers.
typedef struct {
    float *sums;
    const float *x;
    const char *w;
    size_t panel_bytes;
    int pairs;
    bool first;        // sets the sums instead of adding to them
    const char *ahead; // weights to prefetch, `ahead_step` bytes further with each pair
    size_t ahead_step;
} Tile;

// Half a panel's weights for the even (0) or odd (1) input of a pair.
TEMPLATE Vector load_weights(Format format, const char *pair, size_t half, size_t odd) {
    if (format == FORMAT_F32)
        return vector_load(pair + (2 * odd + half) * sizeof(Vector));
    VectorBits both = (VectorBits)vector_load(pair + half * sizeof(Vector));
    return (Vector)(odd ? both & 0xffff0000U : both << 16);
}

TEMPLATE void add_input(Vector chains[][2 * MOST_PANELS], const char *w, size_t panel_bytes,
                        const float *x, size_t odd, Format format, size_t rows, size_t panels) {
    // Hides that both inputs load the same weights: there is no register to keep them in.
    if (rows > 1)
        __asm__ volatile("" : "+r"(w));
    UNROLLED for (size_t p = 0; p < panels; p++) {
        Vector low = load_weights(format, w + p * panel_bytes, 0, odd);
        Vector high = load_weights(format, w + p * panel_bytes, 1, odd);
        UNROLLED for (size_t r = 0; r < rows; r++) {
            Vector input = vector_broadcast(x[r * DOT_BLOCK + odd]);
            chains[r][2 * p] = vector_fma(low, input, chains[r][2 * p]);
            chains[r][2 * p + 1] = vector_fma(high, input, chains[r][2 * p + 1]);
        }
    }
}

TEMPLATE void run_tile(const Tile *tile, Format format, size_t rows, size_t panels) {
    Vector chains[TILE_ROWS][2 * MOST_PANELS];
    UNROLLED for (size_t r = 0; r < rows; r++) {
        UNROLLED for (size_t v = 0; v < 2 * panels; v++) chains[r][v] = vector_broadcast(0);
    }
    const char *w = tile->w, *ahead = tile->ahead;
    const float *x = tile->x, *next_x = x + rows * DOT_BLOCK;
    size_t panel_bytes = tile->panel_bytes, ahead_step = tile->ahead_step;
    float *sums = tile->sums;
    UNROLLED for (size_t r = 0; r < rows; r++) __builtin_prefetch(sums + r * PRODUCT_WIDTH);
#ifndef __clang__ // which would spill
#pragma GCC unroll 2
#endif
    for (int pair = tile->pairs; pair > 0; pair--) {
        UNROLLED for (size_t p = 0; p < panels; p++) {
            __builtin_prefetch(ahead + p * panel_bytes);
            if (pair_bytes(format) > CACHE_LINE && rows < TILE_ROWS - 1)
                __builtin_prefetch(ahead + p * panel_bytes + CACHE_LINE);
        }
        if (panels == 1)
            __builtin_prefetch(next_x);
        add_input(chains, w, panel_bytes, x, 1, format, rows, panels);
        add_input(chains, w, panel_bytes, x, 0, format, rows, panels);
        w += pair_bytes(format), ahead += ahead_step, x += 2, next_x += 2 * rows;
    }
    bool first = tile->first; // a chain is never -0, so setting equals adding to +0
    UNROLLED for (size_t r = 0; r < rows; r++) {
        UNROLLED for (size_t v = 0; v < 2 * panels; v++) {
            float *sum = sums + r * PRODUCT_WIDTH + v * LANES;
            if (!first)
                chains[r][v] += vector_load(sum);
            vector_store(sum, chains[r][v]);
        }
    }
}

// Few rows need several panels to hide the latency of their chains.
TEMPLATE int most_panels(int rows) {
    return rows == 1 ? MOST_PANELS : 3 * rows <= TILE_ROWS ? 2 : 1;
}

TEMPLATE void run_if_shape(const Tile *tile, Format format, int rows, int panels) {
    if (rows > TILE_ROWS || panels > most_panels(rows))
        return;
    if (format == FORMAT_BF16)
        run_tile(tile, FORMAT_BF16, rows, panels);
    else
        run_tile(tile, FORMAT_F32, rows, panels);
}

// Has one copy of the tile for each shape that the instruction set allows.
static __attribute__((noinline)) void multiply_tile(const Tile *tile, Format format, int rows,
                                                    int panels) {
#define SHAPE(ROWS, PANELS)                                                                        \
    case (ROWS)*MOST_PANELS + (PANELS):                                                            \
        run_if_shape(tile, format, ROWS, PANELS);                                                  \
        break;
    _Static_assert(TILE_ROWS <= 12, "a shape is missing");
    switch (rows * MOST_PANELS + panels) {
        // clang-format off
        SHAPE(1, 4) SHAPE(1, 3) SHAPE(1, 2) SHAPE(2, 2) SHAPE(3, 2) SHAPE(4, 2)
        SHAPE(1, 1) SHAPE(2, 1) SHAPE(3, 1) SHAPE(4, 1) SHAPE(5, 1) SHAPE(6, 1)
        SHAPE(7, 1) SHAPE(8, 1) SHAPE(9, 1) SHAPE(10, 1) SHAPE(11, 1) SHAPE(12, 1)
        // clang-format on
    }
#undef SHAPE
}

static void widen_panel(float *to, const char *w, int pairs) {
    for (int pair = 0; pair < pairs; pair++, w += pair_bytes(FORMAT_BF16))
        UNROLLED for (size_t v = 0; v < 4; v++, to += LANES) {
            vector_store(to, load_weights(FORMAT_BF16, w, v % 2, v / 2));
        }
}

void widen_panels(Panels to, Panels from) {
    for (int output = 0; output < from.outputs; output += PANEL)
        if (from.format == FORMAT_BF16)
            widen_panel(panels_element(to, output, 0), panels_element(from, output, 0),
                        CEIL_DIV(from.inputs, 2));
        else
            memcpy(panels_element(to, output, 0), panels_element(from, output, 0),
                   from.panel_bytes);
}

// Runs `tile` down all rows in even shares, and spreads the prefetching of `ahead_bytes` over them.
static void multiply_rows(Tile tile, Format format, int rows, int panels, unsigned ahead_bytes) {
    _Alignas(CACHE_LINE) float wide[DOT_BLOCK * PANEL];
    if (format == FORMAT_BF16 && rows >= WIDEN_ROWS) {
        widen_panel(wide, tile.w, tile.pairs);
        tile.w = (const char *)wide;
        format = FORMAT_F32;
    }
    int tiles = CEIL_DIV(rows, TILE_ROWS), share = rows / tiles, longer = rows % tiles;
    tile.ahead_step = CEIL_DIV(ahead_bytes, MAX(tiles * tile.pairs, 1));
    for (int i = 0; i < tiles; i++) {
        int count = share + (i < longer);
        multiply_tile(&tile, format, count, panels);
        tile.sums += (size_t)count * PRODUCT_WIDTH;
        tile.x += (size_t)count * DOT_BLOCK;
        tile.ahead += tile.ahead_step * tile.pairs;
    }
}

static int block_pairs(Panels w, int input) {
    return CEIL_DIV(MIN(DOT_BLOCK, w.inputs - input), 2);
}

// Takes all of w's panels through each block in turn, prefetching whatever comes next.
static void multiply_strip(float *sums, WideRows x, Panels w, bool resume) {
    int panels = CEIL_DIV(w.outputs, PANEL), step = most_panels(x.rows);
    for (int input = 0; (input == 0 && !resume) || input < w.inputs; input += DOT_BLOCK)
        for (int panel = 0; panel < panels; panel += step) {
            int next_panel = panel + step, next_input = input;
            if (next_panel >= panels) {
                bool last = input + DOT_BLOCK >= w.inputs;
                next_panel = last ? panels : 0;
                next_input = last ? 0 : input + DOT_BLOCK;
            }
            Tile tile = {.sums = sums + (size_t)panel * PANEL,
                         .x = x.data + input / DOT_BLOCK * x.block_stride,
                         .w = panels_element(w, (size_t)panel * PANEL, input),
                         .panel_bytes = w.panel_bytes,
                         .pairs = block_pairs(w, input),
                         .first = input == 0 && !resume,
                         .ahead = panels_element(w, (size_t)next_panel * PANEL, next_input)};
            int ahead_pairs = block_pairs(w, next_input);
            if (x.rows == 1) { // several streams at once run faster with a short lead
                tile.ahead = tile.w + STREAM_AHEAD;
                ahead_pairs = tile.pairs;
            }
            multiply_rows(tile, w.format, x.rows, MIN(step, panels - panel),
                          ahead_pairs * pair_bytes(w.format));
        }
}

// Few rows read the weights in the order of memory; many keep a block of x in the cache instead.
static void multiply(float *sums, WideRows x, Panels w, bool resume) {
    int strip = x.rows <= TILE_ROWS ? most_panels(x.rows) * PANEL : PRODUCT_WIDTH;
    for (int first = 0; first < w.outputs; first += strip)
        multiply_strip(sums + first, x, panels_slice(w, first, MIN(strip, w.outputs - first)),
                       resume);
}

void product(float *sums, WideRows x, Panels w) {
    multiply(sums, x, w, false);
}

void product_onto(float *sums, WideRows x, Panels w) {
    multiply(sums, x, w, true);
}

void product_into(Tensor out, float *sums, WideRows x, Panels w, bool resume) {
    for (int first = 0; first < out.cols; first += PRODUCT_WIDTH) {
        int count = MIN(PRODUCT_WIDTH, out.cols - first);
        size_t bytes = count * sizeof *sums;
        for (int row = 0; row < out.rows && resume; row++)
            memcpy(sums + (size_t)row * PRODUCT_WIDTH, tensor_at(out, row, first), bytes);
        multiply(sums, x, panels_slice(w, first, count), resume);
        for (int row = 0; row < out.rows; row++)
            memcpy(tensor_at(out, row, first), sums + (size_t)row * PRODUCT_WIDTH, bytes);
    }
}

// Continues one row's chains, which stopped before the even input `begin`.
static void finish_chains(float *sums, const float *x, Panels w, int begin, int end) {
    for (int even = begin; even < end; even += 2)
        for (int output = 0; output < w.outputs; output += LANES) {
            const char *pair = panels_element(w, (size_t)output / PANEL * PANEL, even);
            Vector chain = vector_load(sums + output);
            for (int odd = even + 1 < end; odd >= 0; odd--)
                chain = vector_fma(load_weights(w.format, pair, output / LANES % 2, odd),
                                   vector_broadcast(x[even + odd]), chain);
            vector_store(sums + output, chain);
        }
}

void product_ragged(float *sums, WideRows x, Panels w, const int *depths) {
    int step = depths[0] == depths[x.rows - 1] ? x.rows : TILE_ROWS;
    for (int first = 0; first < x.rows; first += step) {
        int count = MIN(step, x.rows - first);
        w.inputs = depths[first] / 2 * 2;
        product(sums + (size_t)first * PRODUCT_WIDTH, wide_rows_slice(x, first, count), w);
        for (size_t row = first; row < (size_t)first + count; row++)
            finish_chains(sums + row * PRODUCT_WIDTH, x.data + row * DOT_BLOCK, w, w.inputs,
                          depths[row]);
    }
}
