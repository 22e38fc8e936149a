// Attention's backward pass in the sm90 arithmetic. Each gradient is one chain along the sequence,
// so it stays in one warp: a kernel for the keys and values, and one for the queries. Both make the
// probabilities anew. A thread block owns a block of positions, and the other side passes by.
#include "kernels/cuda/attention_backward.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace {

constexpr int WARPS = KEY_BLOCK / STEP_ROWS, THREADS = WARPS * WARP;
constexpr int PASSING = 32; // positions of the other side at a time
constexpr int STAGES = 3;

// One head of one sequence.
struct Head {
    const AttentionBackward &work;
    const BackwardWorkspace &space;
    int index, sequence;

    __device__ int row(int position) const {
        return sequence * work.length + position;
    }

    __device__ size_t place(int position) const {
        return static_cast<size_t>(index) * work.queries.rows + row(position);
    }
};

// `scored` makes the scores with the other side's, and `weighed` the probabilities' gradients.
template <int POSITIONS, int SIZE> struct QuerySide {
    static constexpr bool WEIGHED_TRANSPOSED = false;
    SharedMatrix<POSITIONS, SIZE> scored, weighed; // the queries, and the output's gradient

    __device__ void start_copy(const Head &head, int first) {
        int size = head.work.heads.size, count = head.work.length - first;
        size_t pieces = head_pieces(FORMAT_BF16, size), offset = head.place(first) * pieces;
        scored.template start_copy<THREADS, false>(
            rows_from(head.space.queries + offset, pieces, count, size));
        weighed.template start_copy<THREADS, false>(
            rows_from(head.space.output_gradient + offset, pieces, count, size));
    }
};

template <int POSITIONS, int SIZE> struct KeySide {
    static constexpr bool WEIGHED_TRANSPOSED = true;
    SharedMatrix<POSITIONS, SIZE> scored;  // the keys
    SharedMatrix<SIZE, POSITIONS> weighed; // the values

    __device__ void start_copy(const Head &head, int first) {
        Heads heads = head.work.heads;
        Page page = find_page(head.work.cache, heads, head.sequence, first / KEY_BLOCK,
                              (heads.group_offset + head.index) / heads.group_size);
        int count = head.work.length - first;
        scored.template start_copy<THREADS, true>(
            keys_from(page, heads.size, first % KEY_BLOCK, count));
        weighed.template start_copy<THREADS, true>(
            values_from(page, heads.size, first % KEY_BLOCK, count));
    }
};

template <int SIZE, bool OWNS_KEYS> struct Sweep {
    using Own = std::conditional_t<OWNS_KEYS, KeySide<KEY_BLOCK, SIZE>, QuerySide<KEY_BLOCK, SIZE>>;
    using Other = std::conditional_t<OWNS_KEYS, QuerySide<PASSING, SIZE>, KeySide<PASSING, SIZE>>;

    struct Shared {
        Own own;
        Other others[STAGES];
    };

    Head head;
    Shared &shared;
    int first_own, own_line; // the block's first position, and the warp's first line in it
    Chains<SIZE> scored_gradient, value_gradient;

    // Turns dot products into rounded probabilities and score gradients, or zeros where masked.
    __device__ __forceinline__ void
    differentiate(Chains<PASSING> &scores, Chains<PASSING> &gradients, int first_other) const {
        const AttentionBackward &work = head.work;
        float scale = attention_scale(work.heads.size);
        scores.each([&](int j, int i, float &score) {
            int own = first_own + own_line + cell_row(i), other = first_other + j + cell_col(i);
            int query = OWNS_KEYS ? other : own, key = OWNS_KEYS ? own : other,
                known = min(query, work.length - 1);
            bool seen =
                query == known && key <= query && key >= window_start(work.heads.window, query);
            float probability = attention_probability(
                score, scale, f32_at(work.log_sums, head.row(known), head.index));
            float gradient = score_gradient(probability, gradients.at(j, i),
                                            head.space.deltas[head.place(known)], scale);
            score = seen ? round_bf16_operand(probability) : 0;
            gradients.at(j, i) = seen ? round_bf16_operand(gradient) : 0;
        });
    }

    __device__ __forceinline__ void meet(const Other &other, int first_other) {
        Chains<PASSING> scores = {}, gradients = {};
#pragma unroll
        for (int term = 0; term < SIZE; term += BF16_STEP) {
            scores.add(shared.own.scored.left(own_line, term), other.scored, 0, term);
            gradients.template add<Other::WEIGHED_TRANSPOSED>(
                shared.own.weighed.template left<Own::WEIGHED_TRANSPOSED>(own_line, term),
                other.weighed, 0, term);
        }
        differentiate(scores, gradients, first_other);
#pragma unroll
        for (int term = 0; term < PASSING; term += BF16_STEP) {
            scored_gradient.template add<true>(gradients.as_left(term), other.scored, 0, term);
            if constexpr (OWNS_KEYS)
                value_gradient.template add<true>(scores.as_left(term), other.weighed, 0, term);
        }
    }

    __device__ __forceinline__ void store(const Tensor &out, Chains<SIZE> &gradient) const {
        int size = head.work.heads.size;
        gradient.each([&](int j, int i, float &sum) {
            int position = first_own + own_line + cell_row(i), element = j + cell_col(i);
            if (position < head.work.length && element < size)
                f32_at(out, head.row(position), head.index * size + element) = sum;
        });
    }

    __device__ __forceinline__ void run() {
        const AttentionBackward &work = head.work;
        int window = work.heads.window > 0 ? work.heads.window : work.length;
        int begin = (OWNS_KEYS ? first_own : window_start(window, first_own)) / PASSING;
        int end = CEIL_DIV(min(first_own + KEY_BLOCK + (OWNS_KEYS ? window - 1 : 0), work.length),
                           PASSING);
        auto request = [&](int part) {
            if (part < end)
                shared.others[part % STAGES].start_copy(head, part * PASSING);
            end_copy_group();
        };
        shared.own.start_copy(head, first_own);
        for (int part = begin; part < begin + STAGES - 1; part++)
            request(part);
#pragma unroll 1
        for (int part = begin; part < end; part++) {
            await_copy_groups_but<STAGES - 2>();
            __syncthreads();
            request(part + STAGES - 1);
            int own = first_own + own_line, other = part * PASSING;
            if (OWNS_KEYS ? own < other + PASSING : other < own + STEP_ROWS)
                meet(shared.others[part % STAGES], other);
        }
        store(OWNS_KEYS ? work.key_pieces : work.query_gradient, scored_gradient);
        if constexpr (OWNS_KEYS)
            store(work.value_pieces, value_gradient);
    }
};

// The blocks with the most work go first.
template <int SIZE, bool OWNS_KEYS>
__global__ void __launch_bounds__(THREADS, 1)
    sweep_blocks(AttentionBackward work, BackwardWorkspace space) {
    using Work = Sweep<SIZE, OWNS_KEYS>;
    int heads = work.heads.query_count, sequences = work.queries.rows / work.length;
    int index = OWNS_KEYS ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    await_inputs();
    Work{{work, space, index % heads, index / heads % sequences},
         dynamic_shared<typename Work::Shared>(),
         index / heads / sequences * KEY_BLOCK,
         static_cast<int>(threadIdx.x) / WARP * STEP_ROWS,
         {},
         {}}
        .run();
}

template <int SIZE, bool OWNS_KEYS> void sweep(const Kernels *k, const AttentionBackward &work) {
    dim3 blocks(work.queries.rows / work.length * work.heads.query_count *
                CEIL_DIV(work.length, KEY_BLOCK));
    launch(k, sweep_blocks<SIZE, OWNS_KEYS>,
           {blocks, THREADS, sizeof(typename Sweep<SIZE, OWNS_KEYS>::Shared)}, work,
           *workspace_of(k).backward);
}

template <int SIZE> void sweep_both(const Kernels *k, const AttentionBackward &work) {
    sweep<SIZE, true>(k, work);
    sweep<SIZE, false>(k, work);
}

} // namespace

void tensor_attention_backward(const Kernels *k, const AttentionBackward &work) {
    constexpr int narrow = LARGEST_TENSOR_HEAD / 2;
    (work.heads.size <= narrow ? sweep_both<narrow> : sweep_both<LARGEST_TENSOR_HEAD>)(k, work);
}
