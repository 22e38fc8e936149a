// Attention for prefill: a thread block takes one head of QUERY_TILE consecutive positions, and
// each block of keys is two tile products with the softmax between them.
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/tile.cuh"

namespace {

using Shape = TileShape<QUERY_TILE, ATTENTION_WIDTH, 8, 4>;

// A head's queries need not be aligned, so they load element by element.
template <Format F> struct QueryLoader {
    static constexpr int ROWS_AT_ONCE = Shape::THREADS / TILE_DEPTH;
    static constexpr int HELD = QUERY_TILE / ROWS_AT_ONCE;

    const Attention &a;
    int first_row, head;
    float held[HELD];

    static __device__ int line(int i) {
        return i * ROWS_AT_ONCE + threadIdx.x / TILE_DEPTH;
    }

    __device__ void fetch(int start) {
        int term = start + threadIdx.x % TILE_DEPTH;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] = term < a.heads.size ? a.query<F>(first_row + line(i), head, term) : 0;
    }

    __device__ void deposit(int, Stage<QUERY_TILE> &stage) const {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            stage[threadIdx.x % TILE_DEPTH][line(i)] = held[i];
    }
};

// Each query sees one key more than the query before it.
struct Causal {
    int first_visible; // keys of this block that the first query sees; it may be negative

    __device__ int visible(int query) const {
        return min(first_visible + query, KEY_BLOCK);
    }

    __device__ bool all_before(int key) const {
        return key <= first_visible;
    }

    __device__ bool counts(int query, int key) const {
        return key < first_visible + query;
    }
};

template <Format F> struct Tile {
    using CacheLoader = PieceLoader<F, ATTENTION_WIDTH, Shape::THREADS>;

    const Attention &a;
    Shape::Shared &stages;
    Softmax<QUERY_TILE> &softmax;
    int first_row, head, first_element;

    __device__ void weigh(const Page &page, Causal mask, bool first) const {
        int size = a.heads.size;
        CacheLoader keys({page.keys, mask.visible(QUERY_TILE - 1), size, 1, PANEL_ROWS, KEY_BLOCK});
        Shape::Sums scores = {};
        multiply_tile<Shape>(scores, stages, QueryLoader<F>{a, first_row, head, {}}, keys, size);
        each_sum<Shape>(
            [&](int i, int j) { softmax.weights[Shape::row(i)][Shape::col(j)] = scores[i][j]; });
        __syncthreads();
        for (int query = threadIdx.x / WARP; query < QUERY_TILE; query += Shape::THREADS / WARP)
            if (mask.visible(query) > 0)
                softmax.template weigh<F>(query, mask.visible(query), attention_scale(size), first);
        __syncthreads();
    }

    __device__ void add_values(Shape::Sums &outputs, const Page &page, Causal mask,
                               bool first) const {
        constexpr size_t row_pieces = sizeof softmax.weights[0] / sizeof(Piece);
        int size = a.heads.size, depth = mask.visible(QUERY_TILE - 1);
        PieceLoader<FORMAT_F32, QUERY_TILE, Shape::THREADS> weights(
            {reinterpret_cast<const Piece *>(softmax.weights), QUERY_TILE, depth, row_pieces,
             PANEL_ROWS * row_pieces, 1});
        CacheLoader values(
            {page.values + first_element, size - first_element, depth, 1, PANEL_ROWS, size});
        Shape::Sums sums = {};
        multiply_tile<Shape>(sums, stages, weights, values, depth, mask);
        each_sum<Shape>([&](int i, int j) {
            if (first)
                outputs[i][j] = sums[i][j];
            else if (mask.visible(Shape::row(i)) > 0)
                outputs[i][j] = merged(softmax.merge[Shape::row(i)], outputs[i][j], sums[i][j]);
        });
    }

    __device__ void run() const {
        Row row = a.rows[first_row];
        int kv_head = (a.heads.group_offset + head) / a.heads.group_size;
        Shape::Sums outputs = {};
        for (int block = 0; block * KEY_BLOCK < row.position + QUERY_TILE; block++) {
            Page page = find_page(a.cache, a.heads, row.sequence, block, kv_head);
            Causal mask = {row.position + 1 - block * KEY_BLOCK};
            weigh(page, mask, block == 0);
            add_values(outputs, page, mask, block == 0);
        }
        each_sum<Shape>([&](int i, int j) {
            int query = Shape::row(i), element = first_element + Shape::col(j);
            if (element < a.heads.size)
                store_operand(a.out.data, F,
                              index_in(a.out, first_row + query, head * a.heads.size + element),
                              outputs[i][j] / softmax.total[query]);
        });
    }
};

template <Format F> __global__ void __launch_bounds__(Shape::THREADS, 3) attend_tiles(Attention a) {
    __shared__ Shape::Shared stages;
    __shared__ Softmax<QUERY_TILE> softmax;
    // The last rows have the most keys, so they go first.
    int index = gridDim.x - 1 - blockIdx.x, first_element = blockIdx.y * ATTENTION_WIDTH;
    int first_row = index / a.heads.query_count * QUERY_TILE, head = index % a.heads.query_count;
    await_inputs();
    if (a.tiled(first_row))
        Tile<F>{a, stages, softmax, first_row, head, first_element}.run();
}

} // namespace

void attention_tiles(const Kernels *k, const Attention &a) {
    dim3 blocks(a.out.rows / QUERY_TILE * a.heads.query_count, a.slices());
    launch(k, a.cache.format == FORMAT_F32 ? attend_tiles<FORMAT_F32> : attend_tiles<FORMAT_BF16>,
           {blocks, Shape::THREADS}, a);
}
