// The operations that take an element at a time.
#include "kernels/cuda/cells.cuh"
#include "kernels/cuda/rope.cuh"

namespace {

// A warp takes a few cells of each of PANEL_ROWS rows, which lie together in a panel.
struct Pack {
    Matrix matrix;
    bool in_panels;
    int first_row;
    Tensor source;

    template <int N> __device__ void apply(int panel, int cell) const {
        constexpr int span = N * WARP / PANEL_ROWS;
        int row = panel * PANEL_ROWS + cell / span % PANEL_ROWS;
        int col = cell / (span * PANEL_ROWS) * span + cell % span;
        if (row < source.rows && col < source.cols)
            store_run(matrix.data, matrix.format,
                      matrix_index(matrix, in_panels, first_row + row, col),
                      load_run<N>(source, row, col));
    }
};

struct FillNormal {
    Tensor out;
    NormalFill fill;

    __device__ void operator()(int row, int col) const {
        uint64_t number = fill.first + row * fill.stride + col;
        RandomWords words = random_block(fill.source, number / 4);
        uint32_t word = 0;
#pragma unroll
        for (unsigned i = 0; i < 4; i++) // a variable index would put the words in memory
            word = number % 4 == i ? words.word[i] : word;
        f32_at(out, row, col) = fill.deviation * normal_variate(word, fill.coverage);
    }
};

struct Embed {
    Tensor out;
    Matrix table;
    bool in_panels;
    int first_token;
    const Row *rows;

    __device__ void operator()(int row, int col) const {
        int entry = rows[row].token - first_token;
        float value = 0;
        if (entry >= 0 && entry < table.rows)
            value +=
                load_element(table.data, table.format, matrix_index(table, in_panels, entry, col));
        f32_at(out, row, col) = value;
    }
};

struct Swiglu {
    Tensor out, gate, up;

    template <int N> __device__ void apply(int row, int col) const {
        Run<N> gates = f32_run<N>(gate, row, col), ups = f32_run<N>(up, row, col);
        set_operands(out, row, col,
                     run_of<N>([&](int i) { return swiglu_value(gates.at[i], ups.at[i]); }));
    }
};

template <class Bits> struct SelectRows {
    Tensor out, source;
    const int32_t *indices;

    __device__ void operator()(int row, int col) const {
        static_cast<Bits *>(out.data)[index_in(out, row, col)] =
            static_cast<const Bits *>(source.data)[index_in(source, indices[row], col)];
    }
};

__global__ void fence() {}

} // namespace

void end_packing(const Kernels *k) {
    Grid in_order = {dim3(1), 1};
    in_order.starts_early = false;
    launch(k, fence, in_order);
}

void cuda_pack(const Kernels *k, Matrix matrix, int first_row, Tensor source) {
    for_runs(k, CEIL_DIV(source.rows, PANEL_ROWS),
             ROUND_UP(source.cols * PANEL_ROWS, LONG_RUN * WARP), have_long_runs(source),
             Pack{matrix, workspace_of(k).exact, first_row, source});
    end_packing(k);
}

void cuda_fill_normal(const Kernels *k, Tensor out, NormalFill fill) {
    for_cells(k, out.rows, out.cols, FillNormal{out, fill});
}

void cuda_embed(const Kernels *k, Tensor out, Matrix table, int first_token, const Row *rows) {
    for_cells(k, out.rows, out.cols, Embed{out, table, workspace_of(k).exact, first_token, rows});
}

void cuda_rope_store(const Kernels *k, Tensor queries, KvPages cache, Tensor qkv, Heads heads,
                     const Row *rows, const float *rotations) {
    int pairs = (heads.query_count + 2 * heads.kv_count) * (heads.size / 2);
    RopeStore rope = {queries, cache, qkv, heads, rows, rotations};
    for_runs(k, qkv.rows, pairs, rope.has_long_runs(), rope);
}

void cuda_swiglu(const Kernels *k, Tensor out, Tensor gate, Tensor up) {
    for_runs(k, out.rows, out.cols, have_long_runs(out, gate, up), Swiglu{out, gate, up});
}

void cuda_select_rows(const Kernels *k, Tensor out, Tensor source, const int32_t *indices) {
    if (out.format == FORMAT_F32)
        for_cells(k, out.rows, out.cols, SelectRows<uint32_t>{out, source, indices});
    else
        for_cells(k, out.rows, out.cols, SelectRows<uint16_t>{out, source, indices});
}
