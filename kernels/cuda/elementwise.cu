// The operations that take an element at a time.
#include "kernels/cuda/cells.cuh"

namespace {

struct Pack {
    Matrix matrix;
    bool in_panels;
    int first_row;
    Tensor source;

    __device__ void operator()(int row, int col) const {
        store_operand(matrix.data, matrix.format,
                      matrix_index(matrix, in_panels, first_row + row, col),
                      load_element(source.data, source.format, index_in(source, row, col)));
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

// A cell is two elements that lie half a head apart.
struct RopeStore {
    Tensor queries;
    KvPages cache;
    Tensor qkv;
    Heads heads;
    const Row *rows;
    const float *rotations;

    __device__ void operator()(int r, int pair) const {
        int half = heads.size / 2, head = pair / half, i = pair % half;
        int col = head * heads.size + i;
        float a = f32_at(qkv, r, col), b = f32_at(qkv, r, col + half);
        Row row = rows[r];
        const float *rotation = rotations + static_cast<size_t>(row.position) * heads.size;
        float cosine = rotation[i], sine = rotation[half + i];
        if (head < heads.query_count) {
            set_operand(queries, r, col, rotated_first(a, b, cosine, sine));
            set_operand(queries, r, col + half, rotated_second(a, b, cosine, sine));
            return;
        }
        int cached = head - heads.query_count, slot = row.position % KEY_BLOCK;
        Page page = find_page(cache, heads, row.sequence, row.position / KEY_BLOCK,
                              cached % heads.kv_count);
        if (cached < heads.kv_count) {
            store(page.keys, KEY_BLOCK, slot, i, rotated_first(a, b, cosine, sine));
            store(page.keys, KEY_BLOCK, slot, half + i, rotated_second(a, b, cosine, sine));
        } else {
            store(page.values, heads.size, i, slot, a);
            store(page.values, heads.size, half + i, slot, b);
        }
    }

    __device__ void store(Piece *pieces, int lines, int line, int position, float value) const {
        store_operand(pieces, cache.format, interleaved(cache.format, lines, line, position),
                      value);
    }
};

struct Swiglu {
    Tensor out, gate, up;

    __device__ void operator()(int row, int col) const {
        set_operand(out, row, col, swiglu_value(f32_at(gate, row, col), f32_at(up, row, col)));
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
    for_cells(k, source.rows, source.cols, Pack{matrix, workspace_of(k).exact, first_row, source});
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
    for_cells(k, qkv.rows, pairs, RopeStore{queries, cache, qkv, heads, rows, rotations});
}

void cuda_swiglu(const Kernels *k, Tensor out, Tensor gate, Tensor up) {
    for_cells(k, out.rows, out.cols, Swiglu{out, gate, up});
}

void cuda_select_rows(const Kernels *k, Tensor out, Tensor source, const int32_t *indices) {
    if (out.format == FORMAT_F32)
        for_cells(k, out.rows, out.cols, SelectRows<uint32_t>{out, source, indices});
    else
        for_cells(k, out.rows, out.cols, SelectRows<uint16_t>{out, source, indices});
}
