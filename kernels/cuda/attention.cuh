// What the two forms of attention share. In each, a thread block computes ATTENTION_WIDTH elements
// of its queries' outputs, so a wider head takes several blocks.
#pragma once

#include "kernels/cuda/layout.cuh"
#include "kernels/cuda/sums.cuh"

static_assert(KEY_BLOCK == DOT_BLOCK, "a block of keys is one chain");

constexpr int ATTENTION_WIDTH = KEY_BLOCK;
constexpr int QUERY_TILE = 32; // rows

// A tensor core multiplies a masked value by zero, which gives NaN if it is not finite. A tile then
// begins that head of the row with these bits, a NaN that no rounding gives, to have it done again.
constexpr uint16_t SPOILED = 0xffff;

struct Attention {
    Tensor out, queries;
    KvPages cache;
    Heads heads;
    const Row *rows;
    Tensor log_sums; // its data is NULL unless they are wanted
    bool has_tiles;  // for heads of this size

    __host__ __device__ int slices() const {
        return CEIL_DIV(heads.size, ATTENTION_WIDTH);
    }

    // Whether the row lies in a whole tile of one sequence's rows.
    __device__ bool tiled(int row) const {
        int first = row - row % QUERY_TILE, last = first + QUERY_TILE - 1;
        return has_tiles && last < out.rows && rows[first].sequence == rows[last].sequence;
    }

    __device__ int first_block(int position) const {
        return window_start(heads.window, position) / KEY_BLOCK;
    }

    __device__ uint16_t &mark(int row, int head) const {
        return static_cast<uint16_t *>(out.data)[index_in(out, row, head * heads.size)];
    }

    template <Format F> __device__ float query(int row, int head, int i) const {
        return load_element(queries.data, F, index_in(queries, row, head * heads.size + i));
    }
};

// Each computes the rows that are `tiled`, in its arithmetic.
void attention_tiles(const Kernels *k, const Attention &attention);
void tensor_attention_tiles(const Kernels *k, const Attention &attention);

// The keys that a query sees, counted from a block's first. Either end may lie outside the block.
struct Seen {
    int begin, end;

    __device__ Seen(int window, int position, int block)
        : begin(window_start(window, position) - block * KEY_BLOCK),
          end(min(position + 1 - block * KEY_BLOCK, KEY_BLOCK)) {}

    __device__ bool has(int key) const {
        return key >= begin && key < end;
    }

    __device__ bool any() const {
        return begin < KEY_BLOCK && end > 0;
    }

    __device__ bool starts_here() const {
        return begin >= 0;
    }
};

// The softmax of some queries over the blocks so far, in shared memory.
template <int QUERIES> struct alignas(16) Softmax {
    float weights[QUERIES][KEY_BLOCK + 4];
    float top[QUERIES], total[QUERIES];
    BlockMerge merge[QUERIES]; // how the newest block joins the earlier ones

    __device__ float log_sum(int query) const {
        return top[query] + log_f32(total[query]);
    }

    // LANES neighbouring threads turn a query's dot products in `weights` into weights, with zeros
    // for masked keys. A whole warp calls it.
    template <Format F, int LANES>
    __device__ void weigh(int query, Seen seen, float scale, bool first) {
        constexpr int OWN_SUMS = SUM_LANES / LANES;
        int lane = threadIdx.x % LANES;
        float scores[KEY_BLOCK / LANES], block_top = -INFINITY, sums[OWN_SUMS] = {};
#pragma unroll
        for (int i = 0; i < KEY_BLOCK / LANES; i++) {
            float score = weights[query][i * LANES + lane] * scale;
            scores[i] = seen.has(i * LANES + lane) ? score : -INFINITY;
            block_top = larger(block_top, scores[i]);
        }
        block_top = largest_of_lanes<LANES>(block_top);
#pragma unroll
        for (int i = 0; i < KEY_BLOCK / LANES; i++) {
            int key = i * LANES + lane;
            float weight = round_operand(F, exp_f32(scores[i] - block_top));
            sums[i % OWN_SUMS] += weights[query][key] = seen.has(key) ? weight : 0;
        }
#pragma unroll
        for (int half = OWN_SUMS / 2; half > 0; half /= 2)
#pragma unroll
            for (int i = 0; i < OWN_SUMS / 2; i++)
                if (i < half)
                    sums[i] += sums[i + half];
        float block_total = fold_lanes<LANES>(sums[0]);
        if (lane > 0 || !seen.any())
            return;
        if (first) {
            top[query] = block_top;
            total[query] = block_total;
        } else {
            BlockMerge joined = merge[query] = block_merge(top[query], block_top);
            top[query] = joined.top;
            total[query] = merged(joined, total[query], block_total);
        }
    }
};
