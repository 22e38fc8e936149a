// Attention for prefill: a thread block takes one head of QUERY_TILE consecutive positions, and
// each block of keys is two tile products with the softmax between them.
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/tile.cuh"

namespace {

constexpr int THREADS = 128;

template <int COLS> using ShapeOf = TileShape<QUERY_TILE, COLS, QUERY_TILE * COLS / THREADS / 4, 4>;

// A head's queries need not be aligned, so they load element by element.
template <Format F> struct QueryLoader {
    static constexpr int ROWS_AT_ONCE = THREADS / TILE_DEPTH;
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

    __device__ int last_visible() const {
        return min(first_visible + QUERY_TILE - 1, KEY_BLOCK);
    }

    __device__ bool all_before(int key) const {
        return key <= first_visible;
    }

    __device__ bool counts(int query, int key) const {
        return key < first_visible + query;
    }
};

// It computes WIDTH elements of the outputs.
template <Format F, int WIDTH> struct Tile {
    using Scores = ShapeOf<KEY_BLOCK>;
    using Values = ShapeOf<WIDTH>;
    static constexpr bool SHORT_HEADS = WIDTH < ATTENTION_WIDTH;

    struct Shared {
        union {
            typename Scores::Shared score_stages;
            typename Values::Shared value_stages;
        };
        Softmax<QUERY_TILE> softmax;
    };

    const Attention &a;
    Shared &shared;
    int first_row, head, first_element;
    Row row; // the first

    __device__ Seen seen_by(int query, int block) const {
        return {a.heads.window, row.position + query, block};
    }

    __device__ void weigh(const Page &page, Causal mask, int block) const {
        int size = a.heads.size;
        PieceLoader<F, KEY_BLOCK, THREADS> keys(
            {page.keys, mask.last_visible(), size, 1, PANEL_ROWS, KEY_BLOCK});
        typename Scores::Sums scores = {};
        multiply_tile<Scores, SHORT_HEADS>(scores, shared.score_stages,
                                           QueryLoader<F>{a, first_row, head, {}}, keys, size);
        each_run<Scores>([&](int i, int j) {
            write_run(&shared.softmax.weights[Scores::row(i)][Scores::col(j)], &scores[i][j]);
        });
        __syncthreads();
        constexpr int lanes = THREADS / QUERY_TILE;
        int query = threadIdx.x / lanes;
        Seen seen = seen_by(query, block);
        shared.softmax.template weigh<F, lanes>(query, seen, attention_scale(size),
                                                seen.starts_here());
        __syncthreads();
    }

    __device__ void add_values(typename Values::Sums &outputs, const Page &page, Causal mask,
                               int block) const {
        const Softmax<QUERY_TILE> &softmax = shared.softmax;
        constexpr size_t row_pieces = sizeof softmax.weights[0] / sizeof(Piece);
        int size = a.heads.size, depth = mask.last_visible();
        PieceLoader<FORMAT_F32, QUERY_TILE, THREADS> weights(
            {reinterpret_cast<const Piece *>(softmax.weights), QUERY_TILE, depth, row_pieces,
             PANEL_ROWS * row_pieces, 1});
        PieceLoader<F, WIDTH, THREADS> values(
            {page.values + first_element, size - first_element, depth, 1, PANEL_ROWS, size});
        typename Values::Sums sums = {};
        multiply_tile<Values, true>(sums, shared.value_stages, weights, values, depth, mask);
        each_sum<Values>([&](int i, int j) {
            Seen seen = seen_by(Values::row(i), block);
            if (seen.starts_here()) // or later, and then this is overwritten
                outputs[i][j] = sums[i][j];
            else if (seen.any())
                outputs[i][j] = merged(softmax.merge[Values::row(i)], outputs[i][j], sums[i][j]);
        });
    }

    __device__ void run() const {
        int kv_head = (a.heads.group_offset + head) / a.heads.group_size;
        typename Values::Sums outputs = {};
        for (int block = a.first_block(row.position); block * KEY_BLOCK < row.position + QUERY_TILE;
             block++) {
            Page page = find_page(a.cache, a.heads, row.sequence, block, kv_head);
            Causal mask = {row.position + 1 - block * KEY_BLOCK};
            weigh(page, mask, block);
            add_values(outputs, page, mask, block);
        }
        each_sum<Values>([&](int i, int j) {
            int query = Values::row(i), element = first_element + Values::col(j);
            if (element < a.heads.size)
                store_operand(a.out.data, F,
                              index_in(a.out, first_row + query, head * a.heads.size + element),
                              outputs[i][j] / shared.softmax.total[query]);
        });
        if (a.log_sums.data && first_element == 0 && threadIdx.x < QUERY_TILE)
            f32_at(a.log_sums, first_row + threadIdx.x, head) = shared.softmax.log_sum(threadIdx.x);
    }
};

template <Format F, int WIDTH>
__global__ void __launch_bounds__(THREADS, 3) attend_tiles(Attention a) {
    using Work = Tile<F, WIDTH>;
    __shared__ typename Work::Shared shared;
    // The last rows have the most keys, so they go first.
    int index = gridDim.x - 1 - blockIdx.x, first_element = blockIdx.y * WIDTH;
    int first_row = index / a.heads.query_count * QUERY_TILE, head = index % a.heads.query_count;
    await_inputs();
    if (a.tiled(first_row))
        Work{a, shared, first_row, head, first_element, a.rows[first_row]}.run();
}

template <Format F> auto kernel_for(int head_size) {
    constexpr int narrow = ATTENTION_WIDTH / 2;
    return head_size <= narrow ? attend_tiles<F, narrow> : attend_tiles<F, ATTENTION_WIDTH>;
}

} // namespace

void attention_tiles(const Kernels *k, const Attention &a) {
    auto choose = a.cache.format == FORMAT_F32 ? kernel_for<FORMAT_F32> : kernel_for<FORMAT_BF16>;
    dim3 blocks(a.out.rows / QUERY_TILE * a.heads.query_count, a.slices());
    launch(k, choose(a.heads.size), {blocks, THREADS}, a);
}
