// The training operations whose cells are independent.
#include "kernels/cuda/cells.cuh"

namespace {

// A cell is two elements that lie half a head apart.
struct FoldHeads {
    Tensor out, pieces;
    int group_size, size;
    const Row *rows;
    const float *rotations;

    template <int N> __device__ void apply(int row, int pair) const {
        int half = size / 2, start = pair / half * size, i = pair % half;
        const float *piece = &f32_at(pieces, row, start * group_size + i);
        Run<N> a = run_at<N>(piece), b = run_at<N>(piece + half);
        for (int member = 1; member < group_size; member++) {
            a = a + run_at<N>(piece + member * size);
            b = b + run_at<N>(piece + member * size + half);
        }
        if (rotations) {
            const float *rotation = rotations + static_cast<size_t>(rows[row].position) * size;
            Run<N> cosine = run_at<N>(rotation + i), sine = run_at<N>(rotation + half + i);
#pragma unroll
            for (int j = 0; j < N; j++) {
                float first = rotated_first(a.at[j], b.at[j], cosine.at[j], -sine.at[j]);
                b.at[j] = rotated_second(a.at[j], b.at[j], cosine.at[j], -sine.at[j]);
                a.at[j] = first;
            }
        }
        set_operands(out, row, start + i, a);
        set_operands(out, row, start + half + i, b);
    }
};

void fold_heads(const Kernels *k, Tensor out, Tensor pieces, int group_size, int head_size,
                const Row *rows, const float *rotations) {
    for_runs(k, out.rows, out.cols / 2, have_long_runs(out, pieces, flat(rotations, head_size / 2)),
             FoldHeads{out, pieces, group_size, head_size, rows, rotations});
}

// A cell is a piece of a row of the matrix, which lies in one place in both layouts.
template <Format F> struct PackTransposed {
    Matrix matrix;
    bool in_panels;
    int first_col;
    Tensor source;

    int pieces() const {
        return CEIL_DIV(first_col % PIECE<F> + source.rows, PIECE<F>);
    }

    __device__ void operator()(int index, int row) const {
        int col = (first_col / PIECE<F> + index) * PIECE<F>;
        Piece *place = static_cast<Piece *>(matrix.data) +
                       matrix_index(matrix, in_panels, row, col) / PIECE<F>;
        int first = col - first_col;
        bool whole = first >= 0 && first + PIECE<F> <= source.rows;
        float values[PIECE<F>];
        unpack<F>(whole ? Piece{} : *place, values);
#pragma unroll
        for (int i = 0; i < PIECE<F>; i++)
            if (first + i >= 0 && first + i < source.rows)
                values[i] = element_at(source, first + i, row);
        uint32_t words[4] = {};
#pragma unroll
        for (int i = 0; i < PIECE<F>; i++) {
            uint32_t bits = bits_of(round_operand(F, values[i]));
            words[i * 4 / PIECE<F>] |= F == FORMAT_BF16 && i % 2 == 0 ? bits >> 16 : bits;
        }
        *place = {words[0], words[1], words[2], words[3]};
    }
};

template <Format F>
void pack_pieces(const Kernels *k, Matrix matrix, int first_col, Tensor source) {
    PackTransposed<F> operation = {matrix, workspace_of(k).exact, first_col, source};
    for_cells(k, operation.pieces(), source.cols, operation);
}

void pack_transposed(const Kernels *k, Matrix matrix, int first_col, Tensor source) {
    auto pack = matrix.format == FORMAT_F32 ? pack_pieces<FORMAT_F32> : pack_pieces<FORMAT_BF16>;
    pack(k, matrix, first_col, source);
    end_packing(k);
}

struct SwigluBackward {
    Tensor gate_gradient, up_gradient, gradient, gate, up;

    template <int N> __device__ void apply(int row, int col) const {
        Run<N> gates = f32_run<N>(gate, row, col), ups = f32_run<N>(up, row, col);
        Run<N> given = f32_run<N>(gradient, row, col);
#pragma unroll
        for (int i = 0; i < N; i++) {
            SwigluGradients both = swiglu_gradients(gates.at[i], ups.at[i], given.at[i]);
            gates.at[i] = both.gate, ups.at[i] = both.up;
        }
        set_operands(gate_gradient, row, col, gates);
        set_operands(up_gradient, row, col, ups);
    }
};

void swiglu_backward(const Kernels *k, Tensor gate_gradient, Tensor up_gradient, Tensor gradient,
                     Tensor gate, Tensor up) {
    for_runs(k, gate.rows, gate.cols,
             have_long_runs(gate_gradient, up_gradient, gradient, gate, up),
             SwigluBackward{gate_gradient, up_gradient, gradient, gate, up});
}

struct Add {
    Tensor out, a, b;

    template <int N> __device__ void apply(int row, int col) const {
        Run<N> left = {}, right = {};
        if (a.data)
            left = f32_run<N>(a, row, col);
        if (b.data)
            right = f32_run<N>(b, row, col);
        f32_run<N>(out, row, col) = left + right;
    }
};

void add(const Kernels *k, Tensor out, Tensor a, Tensor b) {
    for_runs(k, out.rows, out.cols, have_long_runs(out, a, b), Add{out, a, b});
}

struct Round {
    Tensor out, source;

    template <int N> __device__ void apply(int row, int col) const {
        set_operands(out, row, col, load_run<N>(source, row, col));
    }
};

void round_rows(const Kernels *k, Tensor out, Tensor source) {
    for_runs(k, out.rows, out.cols, have_long_runs(out, source), Round{out, source});
}

// The elements are taken as rows of CELL_THREADS, since there may be more than an int can count.
struct Adam {
    float *weights, *means, *mean_squares;
    const float *gradients;
    size_t count;
    AdamStep step;

    __device__ void operator()(int row, int col) const {
        size_t i = static_cast<size_t>(row) * CELL_THREADS + col;
        if (i >= count)
            return;
        AdamState state = adam_update(step, {weights[i], means[i], mean_squares[i]}, gradients[i]);
        weights[i] = state.weight;
        means[i] = state.mean;
        mean_squares[i] = state.mean_square;
    }
};

void adam(const Kernels *k, float *weights, float *means, float *mean_squares,
          const float *gradients, size_t count, AdamStep step) {
    for_cells(k, static_cast<int>(CEIL_DIV(count, CELL_THREADS)), CELL_THREADS,
              Adam{weights, means, mean_squares, gradients, count, step});
}

} // namespace

void cuda_add_training_cells(Kernels *kernels) {
    kernels->fold_heads = fold_heads;
    kernels->pack_transposed = pack_transposed;
    kernels->swiglu_backward = swiglu_backward;
    kernels->add = add;
    kernels->round = round_rows;
    kernels->adam = adam;
}
