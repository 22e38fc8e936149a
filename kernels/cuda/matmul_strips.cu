// The matrix product for few rows, where there are too few outputs to fill the chip. A thread block
// takes a strip of panels and runs many blocks of each dot product side by side, one in each "slot"
// of PANEL_ROWS threads. After each such round it adds the chains in order.
#include "kernels/cuda/ptx/copies.cuh"

namespace {

// A thread runs ROWS x PANELS chains. Each step takes STEP pieces of each, and the copies for
// STAGES steps are under way at once. If GATED, half of the panels come from each half of the
// matrix, and the outputs are their SwiGLU.
template <Format F, int ROWS, int PANELS, int SLOTS, int STEP, int STAGES, bool GATED = false>
struct Strip {
    static constexpr int THREADS = SLOTS * PANEL_ROWS, COLS = PANELS * PANEL_ROWS;
    static constexpr int CHAIN_PIECES = DOT_BLOCK / PIECE<F>, ROUND_STEPS = CHAIN_PIECES / STEP;
    static constexpr int OUTPUTS = ROWS * COLS, TOTALS = CEIL_DIV(OUTPUTS, THREADS);
    static constexpr int OUT_COLS = GATED ? COLS / 2 : COLS;
    static_assert(MATRIX_ROW_MULTIPLE % COLS == 0 && CHAIN_PIECES % STEP == 0);
    static_assert(!GATED || PANELS == 2);

    struct Shared { // the padding keeps a warp's slots in different banks
        Piece weights[STAGES][STEP][PANELS][THREADS];
        Piece inputs[STAGES][SLOTS][ROWS * STEP + 1];
        float chains[SLOTS][OUTPUTS | PANEL_ROWS];
    };
    static_assert(sizeof(Shared) <= 99 << 10, "the limit of the smallest cards");

    Shared &shared;
    const Tensor &x;
    const Piece *weights; // this thread's row of the first panel
    size_t panel_pieces;  // from one panel to the next
    int row_pieces, first_row, first_col, slot, lane;

    static Grid grid(Tensor out) {
        return {dim3(CEIL_DIV(out.rows, ROWS) * CEIL_DIV(out.cols, OUT_COLS)), THREADS,
                sizeof(Shared)};
    }

    // Blocks that share weights are neighbours, so that all but one find them in the cache.
    __device__ Strip(const Tensor &input, const Matrix &weight)
        : shared(dynamic_shared<Shared>()), x(input) {
        unsigned row_groups = CEIL_DIV(x.rows, ROWS);
        first_row = blockIdx.x % row_groups * ROWS;
        first_col = blockIdx.x / row_groups * OUT_COLS;
        slot = threadIdx.x / PANEL_ROWS;
        lane = threadIdx.x % PANEL_ROWS;
        row_pieces = pieces_in_row(F, weight.cols);
        panel_pieces = static_cast<size_t>(GATED ? weight.rows / 2 : PANEL_ROWS) * row_pieces;
        weights = static_cast<const Piece *>(weight.data) +
                  static_cast<size_t>(first_col) * row_pieces + lane;
    }

    __device__ int first_piece(unsigned step) const {
        return (step / ROUND_STEPS * SLOTS + slot) * CHAIN_PIECES + step % ROUND_STEPS * STEP;
    }

    __device__ void request_weights(unsigned step) const {
        int first = first_piece(step);
        unsigned to = weight_target(&shared.weights[step % STAGES][0][0][threadIdx.x]);
        if (first >= row_pieces)
            return;
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            const Piece *from = weights + panel * panel_pieces + first * PANEL_ROWS;
#pragma unroll
            for (int i = 0; i < STEP; i++)
                start_weight_copy(to + (i * PANELS + panel) * THREADS * sizeof(Piece),
                                  from + i * PANEL_ROWS);
        }
    }

    // The threads of a slot share the copying of its inputs. This ends the step's group.
    __device__ void request_inputs(unsigned step) const {
        constexpr int element_bytes = sizeof(Piece) / PIECE<F>;
        int first = first_piece(step);
#pragma unroll
        for (int turn = 0; turn < ROWS * STEP; turn += PANEL_ROWS) {
            int i = turn + lane;
            int row = min(first_row + i / STEP, x.rows - 1), piece = first + i % STEP;
            int count = min(max(x.cols - piece * PIECE<F>, 0), PIECE<F>);
            auto *from = reinterpret_cast<const Piece *>(static_cast<const char *>(x.data) +
                                                         index_in(x, row, 0) * element_bytes);
            if (i < ROWS * STEP && first < row_pieces)
                start_input_copy(&shared.inputs[step % STAGES][slot][i],
                                 from + (count > 0 ? piece : 0), count * element_bytes);
        }
        end_copy_group();
    }

    __device__ void multiply(float (&chains)[ROWS][PANELS], unsigned step) const {
#pragma unroll
        for (int i = 0; i < STEP; i++) {
            float w[PANELS][PIECE<F>], input[PIECE<F>];
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++)
                unpack<F>(shared.weights[step % STAGES][i][panel][threadIdx.x], w[panel]);
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                unpack<F>(shared.inputs[step % STAGES][slot][row * STEP + i], input);
#pragma unroll
                for (int j = 0; j < PIECE<F>; j++)
#pragma unroll
                    for (int panel = 0; panel < PANELS; panel++)
                        chains[row][panel] =
                            fmaf(w[panel][term_at(j)], input[term_at(j)], chains[row][panel]);
            }
        }
    }

    // A slot beyond the last block leaves its chains zero.
    __device__ void run_round(float (&chains)[ROWS][PANELS], unsigned round) const {
#pragma unroll 1
        for (unsigned step = round * ROUND_STEPS; step < (round + 1) * ROUND_STEPS; step++) {
            await_copy_groups_but<STAGES - 1>();
            __syncwarp();
            if (first_piece(step) < row_pieces)
                multiply(chains, step);
            __syncwarp();
            request_weights(step + STAGES);
            request_inputs(step + STAGES);
        }
    }

    __device__ void add_in_order(float (&totals)[TOTALS],
                                 const float (&chains)[ROWS][PANELS]) const {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < ROWS * PANELS; i++)
            shared.chains[slot][i * PANEL_ROWS + lane] = chains[i / PANELS][i % PANELS];
        __syncthreads();
#pragma unroll
        for (int i = 0; i < TOTALS; i++)
            if (i * THREADS + threadIdx.x < OUTPUTS)
#pragma unroll
                for (int block = 0; block < SLOTS; block++)
                    totals[i] += shared.chains[block][i * THREADS + threadIdx.x];
    }

    __device__ void run(const Tensor &out) const {
        for (int step = 0; step < STAGES; step++)
            request_weights(step);
        await_inputs();
        for (int step = 0; step < STAGES; step++)
            request_inputs(step);
        float totals[TOTALS] = {};
        for (int round = 0; round * SLOTS * CHAIN_PIECES < row_pieces; round++) {
            float chains[ROWS][PANELS] = {};
            run_round(chains, round);
            add_in_order(totals, chains);
        }
#pragma unroll
        for (int i = 0; i < TOTALS; i++) {
            int output = i * THREADS + threadIdx.x;
            int row = first_row + output / COLS, col = first_col + output % COLS;
            bool inside = output < OUTPUTS && row < out.rows && col < out.cols;
            if constexpr (GATED) {
                float up = __shfl_xor_sync(WHOLE_WARP, totals[i], OUT_COLS);
                if (inside && output % COLS < OUT_COLS)
                    set_operand(out, row, col, swiglu_value(totals[i], up));
            } else if (inside) {
                f32_at(out, row, col) = totals[i];
            }
        }
    }
};

template <class S>
__global__ void __launch_bounds__(S::THREADS) multiply_strip(Tensor out, Tensor x, Matrix weight) {
    S(x, weight).run(out);
}

template <class S> void run_strips(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    launch(k, multiply_strip<S>, S::grid(out), out, x, weight);
}

template <Format F> using Tallest = Strip<F, 16, 4, 16, 2, 2>;

constexpr int MANY_SLOTS = 32;

// A multiprocessor holds 4 of the usual strips for one row, or 8 with half the shared memory. Those
// pay only where they save a second wave.
bool needs_light_strips(const Kernels *k, Tensor out, int depth) {
    int each = CEIL_DIV(CEIL_DIV(out.cols, PANEL_ROWS), workspace_of(k).multiprocessors);
    return each > 4 && each <= 8 && depth >= MANY_SLOTS * DOT_BLOCK;
}

template <Format F> void choose_strips(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    if (out.rows == 1 && needs_light_strips(k, out, x.cols))
        run_strips<Strip<F, 1, 1, MANY_SLOTS, 2, 3>>(k, out, x, weight);
    else if (out.rows == 1)
        run_strips<Strip<F, 1, 1, 16, 8, 3>>(k, out, x, weight);
    else if (out.rows == 2)
        run_strips<Strip<F, 2, 1, 16, 8, 2>>(k, out, x, weight);
    else if (out.rows <= 4)
        run_strips<Strip<F, 4, 2, 16, 8, 2>>(k, out, x, weight);
    else if (out.rows <= 24)
        run_strips<Strip<F, 8, 4, 16, 4, 2>>(k, out, x, weight);
    else
        run_strips<Tallest<F>>(k, out, x, weight);
}

template <Format F>
void choose_gated_strips(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    if (out.rows == 1 && x.cols >= MANY_SLOTS * DOT_BLOCK)
        run_strips<Strip<F, 1, 2, MANY_SLOTS, 2, 4, true>>(k, out, x, weight);
    else if (out.rows == 1)
        run_strips<Strip<F, 1, 2, 16, 4, 3, true>>(k, out, x, weight);
    else
        run_strips<Strip<F, 4, 2, 16, 8, 2, true>>(k, out, x, weight);
}

} // namespace

bool strips_matmul_swiglu(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    if (out.rows > 4 || out.cols % PANEL_ROWS != 0)
        return false;
    if (weight.format == FORMAT_F32)
        choose_gated_strips<FORMAT_F32>(k, out, x, weight);
    else
        choose_gated_strips<FORMAT_BF16>(k, out, x, weight);
    return true;
}

double strips_work(const Kernels *k, Tensor out, int depth) {
    using S = Tallest<FORMAT_BF16>;
    double turns = CEIL_DIV(S::grid(out).blocks.x, workspace_of(k).multiprocessors);
    return turns * S::OUTPUTS * ROUND_UP(depth, S::THREADS / PANEL_ROWS * DOT_BLOCK);
}

void matmul_strips(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    if (weight.format == FORMAT_F32)
        choose_strips<FORMAT_F32>(k, out, x, weight);
    else
        choose_strips<FORMAT_BF16>(k, out, x, weight);
}
