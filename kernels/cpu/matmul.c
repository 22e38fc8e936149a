// The threaded products. They lay out their operands a piece at a time, small enough to stay in the
// shared cache, and then give each task a rectangle of the output.
#include "kernels/cpu/backend.h"

// Less than this is done before another thread would have started.
enum { LEAST_TASK_PRODUCTS = 1 << 17 };

enum {
    PIECE_ROWS = 4 * MATMUL_ROWS,
    PIECE_FLOATS = PIECE_ROWS * 2048, // of either operand
    PIECE_TOKENS = 1024,              // that weight_gradient sums over
};

enum { USUAL, TWO_STREAMS, FAR_PREFETCH, SHORT_TILES, UNPACK, WIDEN, VARIANT_COUNT };

static const Variant variants[VARIANT_COUNT] = {
    [USUAL] = {"usual", {0, INT_MAX}},
    [TWO_STREAMS] = {"two streams", {1, 2}},
    [FAR_PREFETCH] = {"far prefetch", {1, 2}},
    [SHORT_TILES] = {"short tiles", {2 * TILE_ROWS / 3 + 1, INT_MAX}},
#ifdef vector_dot_pairs
    [UNPACK] = {"unpack for fma", {1, INT_MAX}},
    [WIDEN] = {"widen for fma", {TILE_ROWS + 1, INT_MAX}},
#else
    [UNPACK] = {"unpack", {WIDEN_ROWS, INT_MAX}},
    [WIDEN] = {"widen", {TILE_ROWS + 1, WIDEN_ROWS}},
#endif
};

void offer_variants(Kernels *kernels) {
    kernels->variants = variants;
    kernels->variant_count = uses_tensor_cores(kernels->limits.dot) ? 0 : VARIANT_COUNT;
}

static Tiling tiling_of(int variant) {
    Tiling tiling = usual_tiling();
    if (variant == TWO_STREAMS)
        tiling.streams = 2;
    if (variant == FAR_PREFETCH)
        tiling.stream_ahead *= 3;
    if (variant == SHORT_TILES)
        tiling.tile_rows = 2 * TILE_ROWS / 3;
    if (variant == UNPACK || variant == WIDEN) {
        tiling.widen_rows = variant == WIDEN ? TILE_ROWS + 1 : INT_MAX;
        tiling.dot_pairs = false;
    }
    return tiling;
}

typedef struct {
    const Kernels *k;
    Tiling tiling;
    Tensor out;
    WideRows wide_x;
    Panels weight;
    bool resume;
    int row_parts, column_parts;
} Matmul;

static Range even_part(int count, int parts, int index) {
    return (Range){(int)((int64_t)count * index / parts),
                   (int)((int64_t)count * (index + 1) / parts)};
}

static void multiply_part(const void *context, int index, int thread) {
    const Matmul *job = context;
    Range rows = even_part(job->out.rows, job->row_parts, index / job->column_parts);
    Range panels =
        even_part(CEIL_DIV(job->out.cols, PANEL), job->column_parts, index % job->column_parts);
    int first = panels.begin * PANEL, count = MIN(panels.end * PANEL, job->out.cols) - first;
    product_into(job->k->limits.dot, job->tiling,
                 tensor_cols(tensor_rows(job->out, rows.begin, range_size(rows)), first, count),
                 thread_scratch(job->k, thread),
                 wide_rows_slice(job->wide_x, rows.begin, range_size(rows)),
                 panels_slice(job->weight, first, count), job->resume);
}

// As few as can be, but the same number for each thread that is worth using.
static int count_column_parts(Tensor out, int depth, int threads) {
    int64_t worthwhile = (int64_t)out.rows * out.cols * depth / LEAST_TASK_PRODUCTS;
    int sharers = (int)MAX(1, MIN(threads, worthwhile));
    int parts = ROUND_UP(CEIL_DIV(out.cols, PRODUCT_WIDTH), sharers);
    return MIN(parts, CEIL_DIV(out.cols, PANEL));
}

static void multiply(const Kernels *k, Tiling tiling, Tensor out, WideRows x, Panels weight,
                     bool resume) {
    Threads *threads = k->device->threads;
    Matmul job = {k,
                  tiling,
                  out,
                  x,
                  weight,
                  resume,
                  .row_parts = CEIL_DIV(out.rows, MATMUL_ROWS),
                  .column_parts = count_column_parts(out, weight.inputs, threads_count(threads))};
    threads_run(threads, job.row_parts * job.column_parts, multiply_part, &job);
}

// The size, a multiple of `unit`, that cuts `count` into the fewest even pieces of at most `most`.
static int piece_size(int count, int most, int unit) {
    int units = MAX(CEIL_DIV(count, unit), 1);
    return CEIL_DIV(units, CEIL_DIV(units, most / unit)) * unit;
}

// Pairing x here saves every tile from doing so.
static WideRows workspace_rows(const Kernels *k, Tiling tiling, Format format, int rows) {
    const Workspace *workspace = k->workspace;
    bool paired = tiling.dot_pairs && format == FORMAT_BF16 && !uses_tensor_cores(k->limits.dot);
    return (WideRows){workspace->wide, rows, rows * block_words(paired), paired};
}

typedef struct {
    WideRows to;
    Tensor from;
} Widening;

static void widen_x(const void *context, int row) {
    const Widening *job = context;
    widen_row(job->to, row, tensor_at(job->from, row, 0), job->from.format, job->from.cols);
}

static void matmul_rows(const Kernels *k, Tensor out, Tensor x, Matrix matrix) {
    const Workspace *workspace = k->workspace;
    Tiling tiling = tiling_of(kernels_variant(k, x.rows, matrix));
    WideRows wide = workspace_rows(k, tiling, x.format, x.rows);
    int step = piece_size(x.cols, (int)(workspace->wide_floats / x.rows), DOT_BLOCK);
    for (int input = 0; input == 0 || input < x.cols; input += step) {
        Tensor piece = tensor_cols(x, input, MIN(step, x.cols - input));
        for_each_row(k, piece, widen_x, &(Widening){wide, piece});
        multiply(k, tiling, out, wide, panels_inputs(matrix_panels(matrix), input, piece.cols),
                 input > 0);
    }
}

void cpu_matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    for (int row = 0, step = piece_size(x.rows, PIECE_ROWS, 1); row < x.rows; row += step) {
        int count = MIN(step, x.rows - row);
        matmul_rows(k, tensor_rows(out, row, count), tensor_rows(x, row, count), weight);
    }
}

static int piece_tokens(KernelLimits limits) {
    return MIN(PIECE_TOKENS, ROUND_UP(MAX(limits.rows, 1), DOT_BLOCK));
}

size_t x_panels_floats(KernelLimits limits) {
    return limits.training ? (size_t)piece_tokens(limits) * (PIECE_FLOATS / PIECE_TOKENS) : 0;
}

size_t wide_operand_floats(KernelLimits limits) {
    size_t rows = limits.training ? PIECE_ROWS : MIN(limits.rows, PIECE_ROWS);
    size_t depth = MAX(limits.depth, limits.training ? piece_tokens(limits) : 1);
    return MIN(rows * ROUND_UP(depth, DOT_BLOCK), PIECE_FLOATS);
}

// The columns of x become panels, and those of the gradient are broadcast.
static void add_tokens(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume) {
    const Workspace *workspace = k->workspace;
    Matrix columns = {workspace->x_panels, x.format, x.cols, x.rows};
    cpu_pack_transposed(k, columns, 0, x);
    for (int row = 0, step = piece_size(out.rows, PIECE_ROWS, PANEL); row < out.rows; row += step) {
        WideRows wide = workspace_rows(k, usual_tiling(), x.format, MIN(step, out.rows - row));
        widen_transposed(k, wide, tensor_cols(gradient, row, wide.rows));
        multiply(k, usual_tiling(), tensor_rows(out, row, wide.rows), wide, matrix_panels(columns),
                 resume);
    }
}

void cpu_weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume) {
    int token_step = piece_size(x.rows, piece_tokens(k->limits), DOT_BLOCK);
    int col_step = piece_size(x.cols, PIECE_FLOATS / PIECE_TOKENS, PRODUCT_WIDTH);
    for (int col = 0; col < x.cols; col += col_step)
        for (int token = 0; token == 0 || token < x.rows; token += token_step) {
            int cols = MIN(col_step, x.cols - col), tokens = MIN(token_step, x.rows - token);
            add_tokens(k, tensor_cols(out, col, cols), tensor_rows(gradient, token, tokens),
                       tensor_cols(tensor_rows(x, token, tokens), col, cols), resume || token > 0);
        }
}
