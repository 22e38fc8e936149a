// Attention for prefill in the sm90 arithmetic. A thread block takes one head of a few tiles of
// rows, and a warp 16 of those rows, whose scores and outputs never leave its registers.
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP, ROWS = WARPS * STEP_ROWS;
constexpr int ROW_LANES = 4; // that share a row of the chains

using Scores = Chains<KEY_BLOCK>;

// The reference's sum of one of a lane's two rows. Key j + cell_col(i) is in lane (that mod 32) of
// the sum, so only the folds by 4 and by 2 cross threads.
__device__ __forceinline__ float row_sum(Scores &weights, int half) {
    float folded[2];
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        float lanes[SUM_LANES / STEP_COLS] = {};
#pragma unroll
        for (int j = 0; j < KEY_BLOCK; j += STEP_COLS)
            lanes[j % SUM_LANES / STEP_COLS] += weights.at(j, 2 * half + odd);
        folded[odd] = fold_lanes<ROW_LANES>((lanes[0] + lanes[2]) + (lanes[1] + lanes[3]));
    }
    return folded[0] + folded[1];
}

// One row's softmax over the blocks so far, and how the newest block joins it.
struct RowState {
    float top, total;
    BlockMerge merge;
    bool starts, continues;

    // Turns the row's dot products into weights.
    __device__ __forceinline__ void weigh(Scores &scores, int half, Seen seen, float scale) {
        float block_top = -INFINITY;
        scores.each([&](int j, int i, float &score) {
            if (i / 2 != half)
                return;
            score = seen.has(j + cell_col(i)) ? score * scale : -INFINITY;
            block_top = larger(block_top, score);
        });
        block_top = largest_of_lanes<ROW_LANES>(block_top);
        scores.each([&](int j, int i, float &score) {
            if (i / 2 == half)
                score =
                    seen.has(j + cell_col(i)) ? round_bf16_operand(exp_f32(score - block_top)) : 0;
        });
        float block_total = row_sum(scores, half);
        starts = seen.starts_here(), continues = !starts && seen.any();
        merge = block_merge(top, block_top);
        total = joined(total, block_total);
        top = starts ? block_top : continues ? merge.top : top;
    }

    __device__ __forceinline__ float joined(float so_far, float of_block) const {
        return starts ? of_block : continues ? merged(merge, so_far, of_block) : so_far;
    }
};

// Heads have at most SIZE elements.
template <int SIZE> struct Tiles {
    struct Shared {
        SharedMatrix<ROWS, SIZE> queries;
        SharedMatrix<KEY_BLOCK, SIZE> keys;
        SharedMatrix<SIZE, KEY_BLOCK> values;
    };

    const Attention &a;
    Shared &shared;
    int head, own_row;
    Chains<SIZE> outputs;
    RowState rows[2];

    // They need not be aligned, so they come element by element.
    __device__ __forceinline__ void load_queries() {
#pragma unroll 16
        for (int i = threadIdx.x % WARP; i < STEP_ROWS * SIZE; i += WARP) {
            int row = own_row + i / SIZE, element = i % SIZE;
            shared.queries.set(row % ROWS, element,
                               element < a.heads.size ? a.query<FORMAT_BF16>(row, head, element)
                                                      : 0);
        }
    }

    // A later position's value that is not finite has met a weight of zero. Each row is done again
    // without the values that it cannot see.
    __device__ __forceinline__ void
    hide_later_values(Chains<16> &sums, const Fragment (&weights)[KEY_BLOCK / BF16_STEP],
                      int element, int first_visible) const {
#pragma unroll 1
        for (int row = 0; row < STEP_ROWS; row++) {
            Chains<16> again = {};
#pragma unroll
            for (int key = 0; key < KEY_BLOCK; key += BF16_STEP) {
                Fragment values = shared.values.right(element, key);
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    int left = first_visible + row - (key + i % 2 * 8 + cell_col(0));
                    values.pairs[i] &= left > 1 ? ~0U : left == 1 ? 0xffffU : 0U;
                }
                again.add(0, weights[key / BF16_STEP], values);
            }
            sums.each(
                [&](int j, int i, float &sum) { sum = cell_row(i) == row ? again.at(j, i) : sum; });
        }
    }

    __device__ __forceinline__ void add_values(const Fragment (&weights)[KEY_BLOCK / BF16_STEP],
                                               int first_visible) {
#pragma unroll
        for (int element = 0; element < SIZE; element += 16) {
            Chains<16> sums = {};
#pragma unroll
            for (int key = 0; key < KEY_BLOCK; key += BF16_STEP)
                sums.add(weights[key / BF16_STEP], shared.values, element, key);
            if (first_visible < KEY_BLOCK) {
                bool spoiled = false;
                sums.each([&](int, int, float &sum) { spoiled |= sum != sum; });
                if (__ballot_sync(WHOLE_WARP, spoiled))
                    hide_later_values(sums, weights, element, first_visible);
            }
            sums.each([&](int j, int i, float &sum) {
                float &output = outputs.at(element + j, i);
                output = rows[i / 2].joined(output, sum);
            });
        }
    }

    __device__ __forceinline__ void weigh(Fragment (&weights)[KEY_BLOCK / BF16_STEP], int position,
                                          int block) {
        Scores scores = {};
#pragma unroll
        for (int term = 0; term < SIZE; term += BF16_STEP)
            scores.add(shared.queries.left(own_row % ROWS, term), shared.keys, 0, term);
#pragma unroll
        for (int half = 0; half < 2; half++)
            rows[half].weigh(scores, half, {a.heads.window, position + cell_row(2 * half), block},
                             attention_scale(a.heads.size));
#pragma unroll
        for (int key = 0; key < KEY_BLOCK; key += BF16_STEP)
            weights[key / BF16_STEP] = scores.as_left(key);
    }

    __device__ __forceinline__ void store() {
        outputs.each([&](int j, int i, float &output) {
            if (j + cell_col(i) < a.heads.size)
                store_operand(
                    a.out.data, FORMAT_BF16,
                    index_in(a.out, own_row + cell_row(i), head * a.heads.size + j + cell_col(i)),
                    output / rows[i / 2].total);
        });
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (a.log_sums.data && cell_col(0) == 0)
                f32_at(a.log_sums, own_row + cell_row(2 * half), head) =
                    rows[half].top + log_f32(rows[half].total);
    }

    // These rows are of one sequence. Values arrive during the first product, and the next keys
    // during the second.
    __device__ __forceinline__ void run(int first_row, int end_row) {
        Row first = a.rows[first_row];
        int size = a.heads.size, kv_head = (a.heads.group_offset + head) / a.heads.group_size;
        int position = first.position + own_row - first_row,
            end = first.position + end_row - first_row;
        bool takes_part = own_row >= first_row && own_row < end_row;
        auto page = [&](int block) {
            return find_page(a.cache, a.heads, first.sequence, block, kv_head);
        };
        auto request_keys = [&](int block) {
            if (block * KEY_BLOCK < end)
                shared.keys.template start_copy<THREADS, true>(
                    keys_from(page(block), size, 0, end - block * KEY_BLOCK));
        };
        request_keys(a.first_block(first.position));
        if (takes_part)
            load_queries();
#pragma unroll 1
        for (int block = a.first_block(first.position); block * KEY_BLOCK < end; block++) {
            bool sees = takes_part && block >= a.first_block(position) &&
                        block * KEY_BLOCK < position + STEP_ROWS;
            Fragment weights[KEY_BLOCK / BF16_STEP];
            await_all_copies();
            shared.values.template start_copy<THREADS, true>(
                values_from(page(block), size, 0, end - block * KEY_BLOCK));
            if (sees)
                weigh(weights, position, block);
            await_all_copies();
            request_keys(block + 1);
            if (sees)
                add_values(weights, position + 1 - block * KEY_BLOCK);
        }
        if (takes_part)
            store();
    }
};

template <int SIZE> __global__ void __launch_bounds__(THREADS, 1) attend_tiles(Attention a) {
    // The last rows have the most keys, so they go first.
    int index = gridDim.x - 1 - blockIdx.x, top = index / a.heads.query_count * ROWS;
    await_inputs();
#pragma unroll 1
    for (int first = top, end; first < top + ROWS; first = end) {
        end = first + QUERY_TILE;
        if (!a.tiled(first))
            continue;
        while (end < top + ROWS && a.tiled(end) && a.rows[end].sequence == a.rows[first].sequence)
            end += QUERY_TILE;
        Tiles<SIZE>{a,
                    dynamic_shared<typename Tiles<SIZE>::Shared>(),
                    index % a.heads.query_count,
                    top + static_cast<int>(threadIdx.x) / WARP * STEP_ROWS,
                    {},
                    {}}
            .run(first, end);
    }
}

template <int SIZE> void run_tiles(const Kernels *k, const Attention &a) {
    dim3 blocks(CEIL_DIV(a.out.rows / QUERY_TILE * QUERY_TILE, ROWS) * a.heads.query_count);
    launch(k, attend_tiles<SIZE>, {blocks, THREADS, sizeof(typename Tiles<SIZE>::Shared)}, a);
}

} // namespace

void tensor_attention_tiles(const Kernels *k, const Attention &a) {
    constexpr int narrow = LARGEST_TENSOR_HEAD / 2;
    if (a.has_tiles)
        (a.heads.size <= narrow ? run_tiles<narrow> : run_tiles<LARGEST_TENSOR_HEAD>)(k, a);
}
