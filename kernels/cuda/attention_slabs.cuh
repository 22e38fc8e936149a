// The operands of attention's backward pass in the sm90 arithmetic, in the form that warpgroups
// read.
#pragma once

#include "kernels/cuda/attention_backward.cuh"
#include "kernels/cuda/sums.cuh"
#include "kernels/cuda/warpgroup.cuh"

// GROUP_ROWS positions of one head, with zeros beyond the head and the sequence.
template <int SIZE> struct Slab {
    using Side = Piece[SIZE / OPERANDS][GROUP_ROWS];

    Side scored;                                    // queries, or keys
    Side weighed;                                   // the output's gradient, or values
    float log_sums[GROUP_ROWS], deltas[GROUP_ROWS]; // of queries
};

// [sequence][query heads, then KV heads][slab], for `count` sequences from `first` on.
template <int SIZE> struct Slabs {
    Slab<SIZE> *data;
    int first, count, heads, per_head;

    __device__ Slab<SIZE> &at(int sequence, int head, int index) const {
        return data[(static_cast<size_t>(sequence) * heads + head) * per_head + index];
    }
};

// A thread takes every FILLING_LANES-th piece of a position.
constexpr int FILLING_LANES = SUM_LANES / OPERANDS;

template <int SIZE> struct SlabFilling {
    static constexpr int OWN = SIZE / SUM_LANES;
    const AttentionBackward &work;
    Slab<SIZE> &slab;
    int line, position;

    static __device__ int piece(int i) {
        return i * FILLING_LANES + threadIdx.x % FILLING_LANES;
    }

    __device__ int elements(int i) const {
        return position < work.length ? work.heads.size - piece(i) * OPERANDS : 0;
    }

    static __device__ Piece gather(const uint16_t *first, int step, int count) {
        auto at = [&](int j) -> unsigned { return j < count ? first[j * step] : 0; };
        return {at(0) | at(1) << 16, at(2) | at(3) << 16, at(4) | at(5) << 16, at(6) | at(7) << 16};
    }

    __device__ Piece load(const Tensor &tensor, int row, int head, int i) const {
        const uint16_t *first = static_cast<const uint16_t *>(tensor.data) +
                                index_in(tensor, row, head * work.heads.size + piece(i) * OPERANDS);
        if (elements(i) >= OPERANDS && reinterpret_cast<uintptr_t>(first) % sizeof(Piece) == 0)
            return *reinterpret_cast<const Piece *>(first);
        return gather(first, 1, elements(i));
    }

    // A thread holds OPERANDS lanes of the ordered sum that gives the delta.
    __device__ void fill_queries(int sequence, int head) const {
        int row = sequence * work.length + position;
        Piece queries[OWN], gradients[OWN], outputs[OWN];
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            queries[i] = load(work.queries, row, head, i);
            gradients[i] = load(work.output_gradient, row, head, i);
            outputs[i] = load(work.output, row, head, i);
        }
        float log_sum = position < work.length ? f32_at(work.log_sums, row, head) : INFINITY;
        float lanes[OPERANDS] = {};
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            slab.scored[piece(i)][line] = queries[i];
            slab.weighed[piece(i)][line] = gradients[i];
            float output[OPERANDS], gradient[OPERANDS];
            unpack<FORMAT_BF16>(outputs[i], output);
            unpack<FORMAT_BF16>(gradients[i], gradient);
#pragma unroll
            for (int j = 0; j < OPERANDS; j++)
                lanes[j] += output[j] * gradient[j];
        }
#pragma unroll
        for (float &lane : lanes)
            lane = fold_lanes<FILLING_LANES>(lane);
        slab.log_sums[line] = log_sum;
        slab.deltas[line] = ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) +
                            ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
    }

    __device__ void fill_keys(int sequence, int kv_head) const {
        int size = work.heads.size, slot = position % KEY_BLOCK;
        Page page = find_page(work.cache, work.heads, sequence, position / KEY_BLOCK, kv_head);
        auto *values = reinterpret_cast<const uint16_t *>(page.values);
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            Piece key = elements(i) > 0 ? page.keys[piece(i) * KEY_BLOCK + slot] : Piece{};
            Piece value = gather(values + interleaved(FORMAT_BF16, size, piece(i) * OPERANDS, slot),
                                 OPERANDS, elements(i));
            slab.scored[piece(i)][line] = keep_first<FORMAT_BF16>(key, elements(i));
            slab.weighed[piece(i)][line] = value;
        }
    }
};

// A thread block fills a slab.
template <int SIZE> __global__ void fill_slabs(AttentionBackward work, Slabs<SIZE> slabs) {
    int head = blockIdx.x % slabs.heads, index = blockIdx.x / slabs.heads % slabs.per_head;
    int sequence = blockIdx.x / slabs.heads / slabs.per_head, line = threadIdx.x / FILLING_LANES;
    SlabFilling<SIZE> filling = {work, slabs.at(sequence, head, index), line,
                                 index * GROUP_ROWS + line};
    await_inputs();
    if (head < work.heads.query_count)
        filling.fill_queries(slabs.first + sequence, head);
    else
        filling.fill_keys(slabs.first + sequence, head - work.heads.query_count);
}
