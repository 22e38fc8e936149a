// Attention's results for single blocks of keys, which the last thread block to end merges in
// order.
#pragma once

#include "kernels/cuda/attention.cuh"

// [row][head][block][the head's values, then top and total]. Blocks count from the first that the
// row sees.
struct Partials {
    float *data;
    unsigned *arrivals;
    int blocks;

    static size_t count(int rows, const Heads &heads, int blocks) {
        return static_cast<size_t>(rows) * heads.query_count * blocks * (heads.size + 2);
    }

    __device__ float *at(const Heads &heads, int row, int head, int block) const {
        return data + ((row * heads.query_count + head) * blocks + block) * (heads.size + 2);
    }

    // Whether the others of the `count` thread blocks have all stored theirs. The counter is then
    // back at zero.
    __device__ bool arrives_last(int counter, unsigned count) const {
        bool last = false;
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            last = atomicInc(arrivals + counter, count - 1) == count - 1;
            if (last)
                __threadfence();
        }
        return __syncthreads_or(last);
    }
};

// How a lane's block joins all before it: those of the lower lanes, and `earlier_top`'s.
__device__ inline BlockMerge merge_in_warp(float earlier_top, float block_top) {
    float below = __shfl_up_sync(WHOLE_WARP, block_top, 1);
    below = larger(earlier_top, threadIdx.x % WARP > 0 ? below : -INFINITY);
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2)
        below = larger(below, __shfl_up_sync(WHOLE_WARP, below, distance));
    return block_merge(below, block_top);
}

// A warp merges ATTENTION_WIDTH elements of a head, from `slice` on. Each lane finds one block's
// factors, which all lanes apply.
__device__ __forceinline__ void merge_partials(const Attention &a, const Partials &partials,
                                               int row, int head, int slice, int count) {
    constexpr int OWN = ATTENTION_WIDTH / WARP, BATCH = 8;
    int size = a.heads.size, lane = threadIdx.x % WARP;
    const float *first = partials.at(a.heads, row, head, 0);
    auto load = [&](int block, int index) {
        return __ldcg(first + min(block, count - 1) * (size + 2) + index);
    };
    auto element = [&](int j) { return min(slice + j * WARP + lane, size - 1); };
    float outputs[OWN], top = load(0, size), total = load(0, size + 1);
#pragma unroll
    for (int j = 0; j < OWN; j++)
        outputs[j] = load(0, element(j));
    int start = 1;
    do {
        float own_top = load(start + lane % BATCH, size),
              own_total = load(start + lane % BATCH, size + 1);
        float values[BATCH][OWN];
#pragma unroll
        for (int i = 0; i < BATCH * OWN; i++)
            values[i / OWN][i % OWN] = load(start + i / OWN, element(i % OWN));
        BlockMerge own_merge = merge_in_warp(top, own_top);
        top = __shfl_sync(WHOLE_WARP, own_merge.top, BATCH - 1);
#pragma unroll
        for (int i = 0; i < BATCH && start + i < count; i++) {
            BlockMerge merge = {top, __shfl_sync(WHOLE_WARP, own_merge.earlier_factor, i),
                                __shfl_sync(WHOLE_WARP, own_merge.block_factor, i)};
            total = merged(merge, total, __shfl_sync(WHOLE_WARP, own_total, i));
#pragma unroll
            for (int j = 0; j < OWN; j++)
                outputs[j] = merged(merge, outputs[j], values[i][j]);
        }
        start += BATCH;
    } while (start < count);
#pragma unroll
    for (int j = 0; j < OWN; j++)
        if (slice + j * WARP + lane < size)
            set_operand(a.out, row, head * size + element(j), outputs[j] / total);
}
