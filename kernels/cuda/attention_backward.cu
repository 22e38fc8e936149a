// A thread block takes one head's block of queries against one block of keys. That pair is one
// chain of each of the three gradients, which the thread blocks add in turn.
#include "kernels/cuda/attention_backward.cuh"
#include "kernels/cuda/sums.cuh"
#include "kernels/cuda/turns.cuh"

namespace {

using Shape = TileShape<KEY_BLOCK, 64, 8, 8, 4>;
constexpr int THREADS = Shape::THREADS;
constexpr int PREPARING_WARPS = 8;

enum Gradient { OF_QUERIES, OF_KEYS, OF_VALUES, GRADIENTS };

__host__ __device__ int head_slices(int head_size) {
    return CEIL_DIV(head_size, Shape::COLS);
}

// A warp takes one head of a row.
template <Format F> __global__ void prepare_heads(AttentionBackward work, BackwardWorkspace space) {
    int index = blockIdx.x * PREPARING_WARPS + threadIdx.x / WARP, size = work.heads.size;
    int row = index / work.heads.query_count, head = index % work.heads.query_count;
    await_inputs();
    if (row >= work.queries.rows)
        return;
    auto element = [&](const Tensor &tensor, int i) {
        return load_element(tensor.data, F, index_in(tensor, row, head * size + i));
    };
    size_t place = static_cast<size_t>(head) * work.queries.rows + row;
    float delta = ordered_sum(
        size, [&](int i) { return element(work.output, i) * element(work.output_gradient, i); });
    for (int i = threadIdx.x % WARP; i < size; i += WARP) {
        float query = element(work.queries, i), gradient = element(work.output_gradient, i);
        store_operand(space.queries + place * head_pieces(F, size), F, i, query);
        store_operand(space.output_gradient + place * head_pieces(F, size), F, i, gradient);
    }
    if (threadIdx.x % WARP == 0)
        space.deltas[place] = delta;
}

struct Shared {
    Shape::Shared stages;
    // [query][key]: the probabilities before rounding, and later the scores' gradients
    float weights[KEY_BLOCK][KEY_BLOCK + 4];
    float log_sums[KEY_BLOCK], deltas[KEY_BLOCK];
};

using WeightLoader = TermLoader<FORMAT_F32, KEY_BLOCK, THREADS>;

template <Format F> struct RoundingLoader : WeightLoader {
    __device__ void deposit(int start, Stage<KEY_BLOCK> &stage) {
        auto rounded = [](uint32_t bits) { return bits_of(round_operand(F, float_of(bits))); };
#pragma unroll
        for (Piece &piece : held)
            piece = {rounded(piece.x), rounded(piece.y), rounded(piece.z), rounded(piece.w)};
        WeightLoader::deposit(start, stage);
    }
};

// A block of a sequence's positions.
struct Block {
    int index, first_row, count;
};

// The pairs of a block of queries and a block of keys that are not wholly masked.
struct Band {
    int blocks, reach;

    __host__ __device__ explicit Band(const AttentionBackward &work)
        : blocks(CEIL_DIV(work.length, KEY_BLOCK)), reach(window_reach(work.heads.window, blocks)) {
    }

    __host__ __device__ int pairs() const {
        return blocks * (reach + 1) - reach * (reach + 1) / 2;
    }

    __device__ int key_blocks(int query_block) const {
        return min(query_block, reach) + 1;
    }

    __device__ int first_key_block(int query_block) const {
        return max(query_block - reach, 0);
    }

    __device__ int query_blocks(int key_block) const {
        return min(blocks - key_block, reach + 1);
    }
};

template <Format F> struct Pair {
    using SliceLoader = TermLoader<F, Shape::COLS, THREADS>;
    static constexpr size_t WEIGHT_STRIDE = KEY_BLOCK + 4;

    const AttentionBackward &work;
    const BackwardWorkspace &space;
    Shared &shared;
    int head, size;
    Band band;
    Block queries, keys;
    Page page;

    __device__ size_t place(const Block &block) const {
        return static_cast<size_t>(head) * work.queries.rows + block.first_row;
    }

    // The queries' rows of one of the workspace's copies, as the lines of a product.
    __device__ PieceLoader<F, KEY_BLOCK, THREADS> rows_of(const Piece *copy) const {
        size_t pieces = head_pieces(F, size);
        return PieceLoader<F, KEY_BLOCK, THREADS>(
            {copy + place(queries) * pieces, queries.count, size, pieces, PANEL_ROWS * pieces, 1});
    }

    // The same rows as its terms.
    __device__ SliceLoader columns_of(const Piece *copy, int first) const {
        size_t pieces = head_pieces(F, size);
        return SliceLoader({copy + place(queries) * pieces + first / PIECE<F>, size - first,
                            queries.count, pieces * PIECE<F>, PIECE<F>});
    }

    // Sets each weight to weigh(query, dot product of a row of `copy` and a line of the page, the
    // old weight), or to zero if it is masked.
    template <class Lines, class Weigh>
    __device__ void set_weights(const Piece *copy, Lines lines, Weigh weigh) const {
#pragma unroll 1
        for (int first = 0; first < keys.count; first += Shape::COLS) {
            Shape::Sums dots = {};
            multiply_tile<Shape>(dots, shared.stages, rows_of(copy), lines(first), size);
            int lead = queries.first_row - keys.first_row - first;
            unsigned window = work.heads.window > 0 ? work.heads.window : work.length;
            each_run<Shape>([&](int i, int j) {
                int query = Shape::row(i), key = Shape::col(j);
                float *weights = &shared.weights[query][first + key], run[4];
                read_runs(run, weights, [](int) { return 0; });
#pragma unroll
                for (int n = 0; n < 4; n++) {
                    float weight = weigh(query, dots[i][j + n], run[n]);
                    auto age = static_cast<unsigned>(query + lead - key - n); // huge if it is later
                    run[n] = age < window ? weight : 0;
                }
                write_run(weights, run);
            });
        }
        __syncthreads();
    }

    // Adds the product of the weights and each slice of the head to a gradient.
    template <class Weights, class Slices>
    __device__ void add_to(const Tensor &out, Gradient gradient, Weights weights,
                           Slices slices) const {
        bool of_queries = gradient == OF_QUERIES;
        Block own = of_queries ? queries : keys, other = of_queries ? keys : queries;
        Turn turn = {space.turns + (place(own) * GRADIENTS + gradient) * head_slices(size),
                     of_queries ? keys.index - band.first_key_block(queries.index)
                                : queries.index - keys.index,
                     of_queries ? band.key_blocks(queries.index) : band.query_blocks(keys.index)};
#pragma unroll 1
        for (int first = 0; first < size; first += Shape::COLS, turn.counter++) {
            Shape::Sums chains = {};
            multiply_tile<Shape, true>(chains, shared.stages, weights, slices(first), other.count);
            Tensor tile = corner(out, own.first_row, head * size + first);
            tile.rows = own.count, tile.cols = size - first;
            add_in_turn<Shape>(tile, turn, false, [&](Shape::Sums &totals) {
                each_sum<Shape>([&](int i, int j) { totals[i][j] += chains[i][j]; });
            });
        }
    }

    __device__ WeightLoader weights_by_key() const {
        return WeightLoader({shared.weights, keys.count, queries.count, WEIGHT_STRIDE, 4});
    }

    __device__ void find_probabilities(float scale) const {
        auto lines = [&](int first) {
            return PieceLoader<F, Shape::COLS, THREADS>(
                {page.keys + first, keys.count - first, size, 1, PANEL_ROWS, KEY_BLOCK});
        };
        set_weights(space.queries, lines, [&](int query, float dot, float) {
            return attention_probability(dot, scale, shared.log_sums[query]);
        });
    }

    __device__ void find_score_gradients(float scale) const {
        auto lines = [&](int first) {
            return SliceLoader({page.values + first / PIECE<F> * size, keys.count - first, size,
                                PIECE<F>, static_cast<size_t>(size) * PIECE<F>});
        };
        set_weights(space.output_gradient, lines, [&](int query, float dot, float probability) {
            return round_operand(F, score_gradient(probability, dot, shared.deltas[query], scale));
        });
    }

    __device__ void add_to_queries() const {
        constexpr size_t row_pieces = WEIGHT_STRIDE / 4;
        PieceLoader<FORMAT_F32, KEY_BLOCK, THREADS> weights(
            {reinterpret_cast<const Piece *>(shared.weights), queries.count, keys.count, row_pieces,
             PANEL_ROWS * row_pieces, 1});
        add_to(work.query_gradient, OF_QUERIES, weights, [&](int first) {
            return SliceLoader({page.keys + first / PIECE<F> * KEY_BLOCK, size - first, keys.count,
                                PIECE<F>, KEY_BLOCK * PIECE<F>});
        });
    }

    __device__ void run() const {
        static_assert(THREADS == KEY_BLOCK);
        int query = min(static_cast<int>(threadIdx.x), queries.count - 1);
        shared.log_sums[threadIdx.x] = f32_at(work.log_sums, queries.first_row + query, head);
        shared.deltas[threadIdx.x] = space.deltas[place(queries) + query];
        float scale = attention_scale(size);
        find_probabilities(scale);
        add_to(work.value_pieces, OF_VALUES, RoundingLoader<F>{weights_by_key()},
               [&](int first) { return columns_of(space.output_gradient, first); });
        find_score_gradients(scale);
        add_to(work.key_pieces, OF_KEYS, weights_by_key(),
               [&](int first) { return columns_of(space.queries, first); });
        add_to_queries();
    }
};

// Tickets go by block of queries, block of keys, sequence and head, the last changing fastest.
template <Format F>
__global__ void __launch_bounds__(THREADS, 2)
    differentiate_pairs(AttentionBackward work, BackwardWorkspace space, unsigned *next_ticket) {
    Heads heads = work.heads;
    int length = work.length, sequences = work.queries.rows / length;
    await_inputs();
    int ticket = take_ticket(next_ticket);
    int head = ticket % heads.query_count, sequence = ticket / heads.query_count % sequences;
    int query_block = 0, key_block = ticket / heads.query_count / sequences;
    Band band(work);
    while (key_block >= band.key_blocks(query_block))
        key_block -= band.key_blocks(query_block++);
    key_block += band.first_key_block(query_block);
    auto block = [&](int index) {
        int first = index * KEY_BLOCK;
        return Block{index, sequence * length + first, min(length - first, KEY_BLOCK)};
    };
    Page page = find_page(work.cache, heads, sequence, key_block,
                          (heads.group_offset + head) / heads.group_size);
    Pair<F> pair = {work,       space, dynamic_shared<Shared>(), head,
                    heads.size, band,  block(query_block),       block(key_block),
                    page};
    pair.run();
}

template <Format F> void differentiate(const Kernels *k, const AttentionBackward &work) {
    const Workspace &workspace = workspace_of(k);
    int row_heads = work.queries.rows * work.heads.query_count;
    launch(k, prepare_heads<F>,
           {dim3(CEIL_DIV(row_heads, PREPARING_WARPS)), PREPARING_WARPS * WARP}, work,
           *workspace.backward);
    launch(k, differentiate_pairs<F>,
           {dim3(row_heads / work.length * Band(work).pairs()), THREADS, sizeof(Shared)}, work,
           *workspace.backward, workspace.ticket);
}

} // namespace

bool backward_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error) {
    Heads heads = k->limits.heads;
    size_t row_heads = static_cast<size_t>(k->limits.rows) * heads.query_count;
    size_t pieces = row_heads * head_pieces(k->limits.format, heads.size);
    TRY(ALLOC(arena, workspace->backward, 1, error));
    BackwardWorkspace &space = *workspace->backward;
    if (uses_tensor_cores(k->attention_dot))
        return alloc_on_device(k, arena, space.slabs, slab_bytes(k->limits), error);
    return alloc_on_device(k, arena, space.queries, pieces, error) &&
           alloc_on_device(k, arena, space.output_gradient, pieces, error) &&
           alloc_on_device(k, arena, space.deltas, row_heads, error) &&
           alloc_on_device(k, arena, space.turns, row_heads * GRADIENTS * head_slices(heads.size),
                           error);
}

void cuda_attention_backward(const Kernels *k, const AttentionBackward *work) {
    if (uses_tensor_cores(k->attention_dot))
        return tensor_attention_backward(k, *work);
    bool f32 = work->cache.format == FORMAT_F32;
    (f32 ? differentiate<FORMAT_F32> : differentiate<FORMAT_BF16>)(k, *work);
}
