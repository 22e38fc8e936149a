// Attention for prefill in the sm90 arithmetic. A thread block takes one head of a few tiles of
// rows, and a warp 16 of those rows, whose scores and outputs never leave its registers. Warpgroups
// share only the ring of pages.
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/ring.cuh"

namespace {

constexpr int ROW_LANES = 4; // that share a row of the chains
constexpr int KEY_STEPS = KEY_BLOCK / BF16_STEP;

using Scores = Chains<KEY_BLOCK>;
using Weights = Fragment[KEY_STEPS];

// One row's softmax over the blocks so far, and how the newest block joins it.
struct RowState {
    float top, total;
    BlockMerge merge;
    bool spoiled;

    // Scales the row's dot products, and returns the largest.
    static __device__ __forceinline__ float find_top(Scores &scores, int half, float scale) {
        float tops[] = {-INFINITY, -INFINITY};
        scores.each([&](int, int i, float &score) {
            if (i / 2 == half)
                tops[i % 2] = fmaxf(tops[i % 2], score *= scale);
        });
        return largest_of_lanes<ROW_LANES>(fmaxf(tops[0], tops[1]));
    }

    // Rounds the row's weights, and returns the reference's sum of them. Key j + cell_col(i) is in
    // lane (that mod 32) of the sum, so only the folds by 4 and by 2 cross threads.
    static __device__ __forceinline__ float find_weights(Weights &weights, Scores &scores, int half,
                                                         float block_top) {
        float lanes[2][SUM_LANES / STEP_COLS];
#pragma unroll
        for (int j = 0; j < KEY_BLOCK; j += STEP_COLS) {
            auto weight = [&](int odd) {
                float exponent = scores.at(j, 2 * half + odd) - block_top;
                float power = exp_within_range(exponent);
                return exponent < LEAST_OPERAND_EXPONENT ? 0 : power;
            };
            unsigned pair = nearest_pair(weight(0), weight(1));
            weights[j / BF16_STEP].pairs[j / STEP_COLS % 2 * 2 + half] = pair;
#pragma unroll
            for (int odd = 0; odd < 2; odd++) {
                float rounded = float_of(odd ? pair & 0xffff0000U : pair << 16);
                float &lane = lanes[odd][j % SUM_LANES / STEP_COLS];
                lane = j < SUM_LANES ? rounded : lane + rounded;
            }
        }
        auto fold = [](const float(&own)[SUM_LANES / STEP_COLS]) {
            return fold_lanes<ROW_LANES>((own[0] + own[2]) + (own[1] + own[3]));
        };
        float sum = fold(lanes[0]) + fold(lanes[1]);
        return sum <= KEY_BLOCK ? sum : NAN; // the weight of a NaN score rounds to infinity
    }

    // Until the first block that the row sees, its sums are +0. A block that it does not see adds
    // -0.
    __device__ __forceinline__ void weigh(Weights &weights, Scores &scores, int half, Seen seen,
                                          float scale) {
        float block_top = find_top(scores, half, scale);
        float block_total = find_weights(weights, scores, half, seen.any() ? block_top : 0);
        merge = block_merge(top, block_top);
        if (!seen.any())
            merge = {top, 1, -0.0f};
        else if (seen.starts_here())
            merge = {block_top, 0, 1};
        top = merge.top;
        total = merged(merge, total, block_total);
    }
};

// Heads have at most SIZE elements, in whole pieces.
template <int SIZE, int PLACES> struct Tiles {
    static constexpr int GROUPS = 2, THREADS = GROUPS * GROUP_THREADS, ROWS = GROUPS * GROUP_ROWS;
    static constexpr int HEAD_STEPS = SIZE / BF16_STEP, SIDE_PIECES = SIZE / OPERANDS * KEY_BLOCK;
    static constexpr int LEAD = PLACES - 2; // so that a group rarely waits for another's release

    struct Shared {
        struct {
            Piece keys[SIDE_PIECES], values[SIDE_PIECES];
        } pages[PLACES];
        Ring<PLACES> ring;
    };

    const Attention &a;
    Shared &shared;
    int head, own_row; // the warp's first
    Place place, requested;
    Fragment queries[HEAD_STEPS];
    Chains<SIZE> outputs;
    RowState rows[2];

    __device__ __forceinline__ void prepare() {
        if (a.heads.size < SIZE) { // no copy fills the rest
            for (int i = threadIdx.x; i < PLACES * SIDE_PIECES; i += THREADS)
                shared.pages[i / SIDE_PIECES].keys[i % SIDE_PIECES] =
                    shared.pages[i / SIDE_PIECES].values[i % SIDE_PIECES] = {};
            publish_shared();
        }
        shared.ring.init(GROUPS * GROUP_WARPS);
    }

    template <bool ALIGNED> __device__ __forceinline__ void load_queries() {
#pragma unroll
        for (int i = 0; i < 4 * HEAD_STEPS; i++) {
            int row = min(own_row + cell_row(i % 2 * 2), a.out.rows - 1);
            int element = i / 2 * OPERANDS + cell_col(0);
            const uint16_t *pair = static_cast<const uint16_t *>(a.queries.data) +
                                   index_in(a.queries, row, head * a.heads.size + element);
            queries[i / 4].pairs[i % 4] = element >= a.heads.size ? 0
                                          : ALIGNED ? *reinterpret_cast<const unsigned *>(pair)
                                                    : __byte_perm(pair[0], pair[1], 0x5410);
        }
    }

    __device__ __forceinline__ void request(int sequence, int block, int end_block) {
        if (block >= end_block)
            return;
        if (threadIdx.x == 0) {
            Page page = find_page(a.cache, a.heads, sequence, block,
                                  (a.heads.group_offset + head) / a.heads.group_size);
            int bytes = key_pieces(FORMAT_BF16, a.heads.size) * sizeof(Piece);
            Barrier &filled = shared.ring.start_filling(requested, 2 * bytes);
            start_span_copy(shared.pages[requested.index].keys, page.keys, bytes, filled);
            start_span_copy(shared.pages[requested.index].values, page.values, bytes, filled);
        }
        __syncwarp();
        requested.advance(PLACES);
    }

    template <int COLS, int STEPS>
    static __device__ __forceinline__ void
    multiply(Chains<COLS> &chains, const Fragment (&left)[STEPS], const Piece *right, int lines) {
        begin_step_batch();
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            start_group_step<Terms::BF16>(chains, left[step], describe_pieces(right, lines, step),
                                          step > 0);
        end_step_batch();
        await_step_batches_but<0>();
        pin(chains);
    }

    __device__ __forceinline__ void attend(int position, int block) {
        auto seen = [&](int row) { return Seen(a.heads.window, position + row, block); };
        bool masks = seen(0).end < KEY_BLOCK || seen(STEP_ROWS - 1).begin > 0;
        Scores scores;
        multiply(scores, queries, shared.pages[place.index].keys, KEY_BLOCK);
        if (masks)
            scores.each([&](int j, int i, float &score) {
                Seen own = seen(cell_row(i));
                int begin = own.begin - cell_col(0), end = own.end - cell_col(0);
                score = j + i % 2 >= begin && j + i % 2 < end ? score : -INFINITY;
            });
        Weights weights;
#pragma unroll
        for (int half = 0; half < 2; half++)
            rows[half].weigh(weights, scores, half, seen(cell_row(2 * half)),
                             attention_scale(a.heads.size));
        Chains<SIZE> sums;
        multiply(sums, weights, shared.pages[place.index].values, a.heads.size);
        shared.ring.release(place);
        if (masks)
            sums.each([&](int, int i, float &sum) { rows[i / 2].spoiled |= sum != sum; });
        sums.each([&](int j, int i, float &sum) {
            outputs.at(j, i) = merged(rows[i / 2].merge, outputs.at(j, i), sum);
        });
    }

    __device__ __forceinline__ void store() {
        bool aligned = rows_are_aligned(a.out);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = own_row + cell_row(2 * half), lane = threadIdx.x % WARP;
            const RowState &state = rows[half];
            bool spoiled =
                __ballot_sync(WHOLE_WARP, state.spoiled) >> (lane - lane % ROW_LANES) & 0xf;
            uint16_t *out = &a.mark(row, head) + cell_col(0);
#pragma unroll
            for (int j = 0; j < SIZE && j < a.heads.size; j += STEP_COLS) {
                unsigned pair = operand_pair(outputs.at(j, 2 * half) / state.total,
                                             outputs.at(j, 2 * half + 1) / state.total);
                if (aligned)
                    reinterpret_cast<unsigned &>(out[j]) = pair;
                else
                    out[j] = pair, out[j + 1] = pair >> 16;
            }
            if (spoiled && cell_col(0) == 0)
                *out = SPOILED;
            if (a.log_sums.data && cell_col(0) == 0)
                f32_at(a.log_sums, row, head) = state.top + log_f32(state.total);
        }
    }

    // These rows are of one sequence. A warp outside them only keeps its group company.
    __device__ __forceinline__ void run(int top, int first_row, int end_row) {
        Row first = a.rows[first_row];
        auto position = [&](int row) { return first.position + row - first_row; };
        auto end_block = [&](int row) { return CEIL_DIV(position(row), KEY_BLOCK); };
        int begin = a.first_block(first.position), end = end_block(end_row);
        int group_top = top + group_index() * GROUP_ROWS;
        int group_first = max(group_top, first_row),
            group_end = min(group_top + GROUP_ROWS, end_row);
        for (int block = begin; block < begin + LEAD; block++)
            request(first.sequence, block, end);
        rows_are_aligned(a.queries) ? load_queries<true>() : load_queries<false>();
        outputs = {};
        rows[0] = rows[1] = {};
#pragma unroll 1
        for (int block = begin; block < end; block++, place.advance(PLACES)) {
            request(first.sequence, block + LEAD, end);
            shared.ring.await(place);
            if (group_first < group_end && block >= a.first_block(position(group_first)) &&
                block < end_block(group_end))
                attend(position(own_row), block);
            else
                shared.ring.release(place);
        }
        if (own_row >= first_row && own_row < end_row)
            store();
    }
};

template <class Work>
__global__ void __launch_bounds__(Work::THREADS, 1) attend_tiles(Attention a) {
    // The last rows have the most keys, so they go first.
    int index = gridDim.x - 1 - blockIdx.x, top = index / a.heads.query_count * Work::ROWS;
    Work work = {a,
                 dynamic_shared<typename Work::Shared>(),
                 index % a.heads.query_count,
                 top + warp_row(),
                 {},
                 {},
                 {},
                 {},
                 {}};
    work.prepare();
    await_inputs();
    // Each lane looks at one tile.
    int own = top + threadIdx.x % WARP * QUERY_TILE;
    int sequence = own < top + Work::ROWS && a.tiled(own) ? a.rows[own].sequence : -1;
#pragma unroll 1
    for (int first = 0, count; first < Work::ROWS / QUERY_TILE; first += count) {
        int shared_sequence = __shfl_sync(WHOLE_WARP, sequence, first);
        count = shared_sequence < 0
                    ? 1
                    : __popc(__ballot_sync(WHOLE_WARP, sequence == shared_sequence));
        if (shared_sequence >= 0)
            work.run(top, top + first * QUERY_TILE, top + (first + count) * QUERY_TILE);
    }
}

template <class Work> void run_tiles(const Kernels *k, const Attention &a) {
    dim3 blocks(CEIL_DIV(a.out.rows / QUERY_TILE * QUERY_TILE, Work::ROWS) * a.heads.query_count);
    launch(k, attend_tiles<Work>, {blocks, Work::THREADS, sizeof(typename Work::Shared)}, a);
}

} // namespace

void tensor_attention_tiles(const Kernels *k, const Attention &a) {
    if (a.heads.size <= NARROW_TENSOR_HEAD)
        run_tiles<Tiles<NARROW_TENSOR_HEAD, 4>>(k, a);
    else
        run_tiles<Tiles<LARGEST_TENSOR_HEAD, 3>>(k, a);
}
