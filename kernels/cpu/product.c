#include "kernels/cpu/product.h"

// Rows of totals; NULL stands for zeros.
typedef struct {
    float *data;
    size_t stride;
} Sums;

// A product's totals start as `start`, stay in `between` from block to block, and go to `end`.
typedef struct {
    Sums start, between, end;
} Route;

static inline Sums sums_at(Sums sums, size_t row, size_t output) {
    return (Sums){sums.data ? sums.data + row * sums.stride + output : NULL, sums.stride};
}

// One block of inputs for a few rows and panels, whose chains all stay in registers.
typedef struct {
    Sums from, to; // to = from + chains
    const float *x;
    const char *w;
    size_t panel_bytes;
    int pairs;
    const char *ahead; // weights to prefetch, `ahead_step` bytes further with each pair
    size_t ahead_step;
    bool dot_pairs; // only for bf16
    bool x_paired;
} Tile;

TEMPLATE void add_input(Vector chains[][2 * MOST_PANELS], const char *w, size_t panel_bytes,
                        const float *x, size_t odd, Format format, size_t rows, size_t panels) {
    // Hides that both inputs load the same weights: there is no register to keep them in.
    if (rows > 1)
        __asm__ volatile("" : "+r"(w));
    UNROLLED for (size_t p = 0; p < panels; p++) {
        Vector low = load_weights(format, w + p * panel_bytes, 0, odd);
        Vector high = load_weights(format, w + p * panel_bytes, 1, odd);
        UNROLLED for (size_t r = 0; r < rows; r++) {
            float input = x[r * DOT_BLOCK + odd];
            chains[r][2 * p] = vector_fma(low, input, chains[r][2 * p]);
            chains[r][2 * p + 1] = vector_fma(high, input, chains[r][2 * p + 1]);
        }
    }
}

#ifdef vector_dot_pairs
// `x` holds a pair of bf16 in each word.
TEMPLATE void add_pair(Vector chains[][2 * MOST_PANELS], const char *w, size_t panel_bytes,
                       const float *x, size_t rows, size_t panels) {
    UNROLLED for (size_t p = 0; p < panels; p++) {
        Vector low = vector_load(w + p * panel_bytes);
        Vector high = vector_load(w + p * panel_bytes + sizeof(Vector));
        UNROLLED for (size_t r = 0; r < rows; r++) {
            Vector inputs = vector_broadcast(x[r * DOT_BLOCK / 2]);
            chains[r][2 * p] = vector_dot_pairs(low, inputs, chains[r][2 * p]);
            chains[r][2 * p + 1] = vector_dot_pairs(high, inputs, chains[r][2 * p + 1]);
        }
    }
}
#endif

TEMPLATE void run_tile(const Tile *tile, Format format, bool dot_pairs, size_t rows,
                       size_t panels) {
    const float *x = tile->x, *next_x = x + rows * block_words(dot_pairs && tile->x_paired);
    _Alignas(Vector) float x_pairs[TILE_ROWS * DOT_BLOCK / 2];
    if (dot_pairs && !tile->x_paired) {
        pair_rows(x_pairs, x, rows);
        x = x_pairs;
    }
    Vector chains[TILE_ROWS][2 * MOST_PANELS];
    UNROLLED for (size_t r = 0; r < rows; r++) {
        UNROLLED for (size_t v = 0; v < 2 * panels; v++) chains[r][v] = vector_broadcast(0);
    }
    const char *w = tile->w, *ahead = tile->ahead;
    size_t x_step = dot_pairs ? 1 : 2;
    size_t panel_bytes = tile->panel_bytes, ahead_step = tile->ahead_step;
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
#ifdef vector_dot_pairs
        if (dot_pairs)
            add_pair(chains, w, panel_bytes, x, rows, panels);
#endif
        if (!dot_pairs) {
            add_input(chains, w, panel_bytes, x, 1, format, rows, panels);
            add_input(chains, w, panel_bytes, x, 0, format, rows, panels);
        }
        w += pair_bytes(format), ahead += ahead_step, x += x_step, next_x += x_step * rows;
    }
    Sums from = tile->from, to = tile->to; // a chain is never -0, so it is its own sum with +0
    if (from.data)
        UNROLLED for (size_t r = 0; r < rows; r++, from.data += from.stride) {
            UNROLLED for (size_t v = 0; v < 2 * panels; v++) {
                chains[r][v] += vector_load(from.data + v * LANES);
            }
        }
    UNROLLED for (size_t r = 0; r < rows; r++, to.data += to.stride) {
        UNROLLED for (size_t v = 0; v < 2 * panels; v++) {
            vector_store(to.data + v * LANES, chains[r][v]);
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
    if (format == FORMAT_F32)
        run_tile(tile, FORMAT_F32, false, rows, panels);
    else if (usual_tiling().dot_pairs && tile->dot_pairs)
        run_tile(tile, FORMAT_BF16, true, rows, panels);
    else
        run_tile(tile, FORMAT_BF16, false, rows, panels);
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

static inline void prefetch_sums(Sums sums, size_t rows) {
    for (size_t r = 0; r < rows; r++)
        __builtin_prefetch(sums.data + r * sums.stride);
}

// Runs `tile` down all rows in even shares, and spreads the prefetching of `ahead_bytes` over them.
static void multiply_rows(Tiling tiling, Tile tile, Format format, int rows, int panels,
                          unsigned ahead_bytes) {
    _Alignas(CACHE_LINE) float wide[DOT_BLOCK * PANEL];
    if (format == FORMAT_BF16 && rows >= tiling.widen_rows && panels == 1) {
        widen_panel(wide, tile.w, tile.pairs);
        tile.w = (const char *)wide;
        format = FORMAT_F32;
    }
    int tiles = CEIL_DIV(rows, tiling.tile_rows), share = rows / tiles, longer = rows % tiles;
    tile.ahead_step = CEIL_DIV(ahead_bytes, MAX(tiles * tile.pairs, 1));
    for (int i = 0; i < tiles; i++) {
        int count = share + (i < longer);
        prefetch_sums(tile.to, count);
        if (tile.from.data && tile.from.data != tile.to.data)
            prefetch_sums(tile.from, count);
        multiply_tile(&tile, format, count, panels);
        tile.from = sums_at(tile.from, count, 0);
        tile.to = sums_at(tile.to, count, 0);
        tile.x += count * block_words(tile.x_paired);
        tile.ahead += tile.ahead_step * tile.pairs;
    }
}

static int block_pairs(Panels w, int input) {
    return CEIL_DIV(MIN(DOT_BLOCK, w.inputs - input), 2);
}

static int panels_at_once(Tiling tiling, int rows) {
    return rows == 1 ? tiling.streams : most_panels(rows);
}

// Takes all of w's panels through each block in turn, prefetching whatever comes next.
static void multiply_strip(Tiling tiling, Route route, WideRows x, Panels w) {
    int panels = CEIL_DIV(w.outputs, PANEL), step = panels_at_once(tiling, x.rows);
    for (int input = 0; (input == 0 && !route.start.data) || input < w.inputs; input += DOT_BLOCK)
        for (int panel = 0; panel < panels; panel += step) {
            int next_panel = panel + step, next_input = input;
            bool last = input + DOT_BLOCK >= w.inputs;
            size_t output = (size_t)panel * PANEL;
            if (next_panel >= panels) {
                next_panel = last ? panels : 0;
                next_input = last ? 0 : input + DOT_BLOCK;
            }
            Tile tile = {.from = sums_at(input == 0 ? route.start : route.between, 0, output),
                         .to = sums_at(last ? route.end : route.between, 0, output),
                         .x = x.data + input / DOT_BLOCK * x.block_stride,
                         .w = panels_element(w, output, input),
                         .panel_bytes = w.panel_bytes,
                         .pairs = block_pairs(w, input),
                         .ahead = panels_element(w, (size_t)next_panel * PANEL, next_input),
                         .dot_pairs = tiling.dot_pairs,
                         .x_paired = x.paired};
            int ahead_pairs = block_pairs(w, next_input);
            if (x.rows == 1) { // several streams at once run faster with a short lead
                tile.ahead = tile.w + tiling.stream_ahead;
                ahead_pairs = tile.pairs;
            }
            multiply_rows(tiling, tile, w.format, x.rows, MIN(step, panels - panel),
                          ahead_pairs * pair_bytes(w.format));
        }
}

// Few rows read the weights in the order of memory; many keep a block of x in the cache instead.
static void multiply(Tiling tiling, Route route, WideRows x, Panels w) {
    int strip = x.rows <= TILE_ROWS ? panels_at_once(tiling, x.rows) * PANEL : PRODUCT_WIDTH;
    for (int first = 0; first < w.outputs; first += strip) {
        Route part = {sums_at(route.start, 0, first), route.between, sums_at(route.end, 0, first)};
        if (route.between.data == route.end.data)
            part.between = part.end;
        multiply_strip(tiling, part, x, panels_slice(w, first, MIN(strip, w.outputs - first)));
    }
}

static Tensor sums_tensor(float *sums, WideRows x, Panels w) {
    return (Tensor){sums, FORMAT_F32, x.rows, w.outputs, PRODUCT_WIDTH};
}

void product(DotRule rule, float *sums, WideRows x, Panels w) {
    Sums rows = {sums, PRODUCT_WIDTH};
    if (uses_tensor_cores(rule))
        tensor_core_product(rule, sums_tensor(sums, x, w), x, w, false, NULL);
    else
        multiply(usual_tiling(), (Route){.between = rows, .end = rows}, x, w);
}

void product_onto(DotRule rule, float *sums, WideRows x, Panels w) {
    Sums rows = {sums, PRODUCT_WIDTH};
    if (uses_tensor_cores(rule))
        tensor_core_product(rule, sums_tensor(sums, x, w), x, w, true, NULL);
    else
        multiply(usual_tiling(), (Route){rows, rows, rows}, x, w);
}

// Tiles write whole panels, so only a last, partial one is copied.
void product_into(DotRule rule, Tiling tiling, Tensor out, float *sums, WideRows x, Panels w,
                  bool resume) {
    if (uses_tensor_cores(rule)) {
        tensor_core_product(rule, out, x, w, resume, NULL);
        return;
    }
    int whole = out.cols / PANEL * PANEL;
    Sums none = {0}, scratch = {sums, PRODUCT_WIDTH}, direct = {out.data, out.stride};
    multiply(tiling, (Route){resume ? direct : none, scratch, direct}, x,
             panels_slice(w, 0, whole));
    if (whole == out.cols)
        return;
    size_t bytes = (out.cols - whole) * sizeof *sums;
    for (int row = 0; row < out.rows && resume; row++)
        memcpy(sums + (size_t)row * PRODUCT_WIDTH, tensor_at(out, row, whole), bytes);
    multiply(tiling, (Route){resume ? scratch : none, scratch, scratch}, x,
             panels_slice(w, whole, out.cols - whole));
    for (int row = 0; row < out.rows; row++)
        memcpy(tensor_at(out, row, whole), sums + (size_t)row * PRODUCT_WIDTH, bytes);
}

// Continues one row's chains, which stopped before the even input `begin`.
static void finish_chains(float *sums, const float *x, Panels w, int begin, int end) {
    for (int even = begin; even < end; even += 2)
        for (int output = 0; output < w.outputs; output += LANES) {
            const char *pair = panels_element(w, (size_t)output / PANEL * PANEL, even);
            Vector chain = vector_load(sums + output);
            for (int odd = even + 1 < end; odd >= 0; odd--)
                chain = vector_fma(load_weights(w.format, pair, output / LANES % 2, odd),
                                   x[even + odd], chain);
            vector_store(sums + output, chain);
        }
}

void product_ragged(DotRule rule, float *sums, WideRows x, Panels w, const int *depths) {
    if (uses_tensor_cores(rule)) {
        tensor_core_product(rule, sums_tensor(sums, x, w), x, w, false, depths);
        return;
    }
    int step = depths[0] == depths[x.rows - 1] ? x.rows : TILE_ROWS;
    for (int first = 0; first < x.rows; first += step) {
        int count = MIN(step, x.rows - first);
        w.inputs = depths[first] / 2 * 2;
        product(rule, sums + (size_t)first * PRODUCT_WIDTH, wide_rows_slice(x, first, count), w);
        for (size_t row = first; row < (size_t)first + count; row++)
            finish_chains(sums + row * PRODUCT_WIDTH, x.data + row * DOT_BLOCK, w, w.inputs,
                          depths[row]);
    }
}
