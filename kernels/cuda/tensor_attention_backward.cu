// Attention's backward pass in the sm90 arithmetic. Each gradient is one chain along the sequence,
// so it stays in one warp: a kernel for the keys and values, and one for the queries. Both make the
// probabilities anew. A warpgroup owns a slab of positions, and the other side's slabs pass by.
#include "kernels/cuda/attention_slabs.cuh"
#include "kernels/cuda/group_outputs.cuh"
#include "kernels/cuda/ring.cuh"

namespace {

constexpr int SLAB_STEPS = GROUP_ROWS / BF16_STEP;

using Pairs = Chains<GROUP_ROWS>; // of an own position and another

template <int HEAD_SIZE, bool KEYS, int GROUP_COUNT, int RESIDENT_BLOCKS> struct Sweep {
    static constexpr int SIZE = HEAD_SIZE, GROUPS = GROUP_COUNT, RESIDENT = RESIDENT_BLOCKS;
    static constexpr int THREADS = GROUPS * GROUP_THREADS, PLACES = 4, LEAD = PLACES - 2;
    static constexpr bool OWNS_KEYS = KEYS;

    struct Shared {
        Slab<SIZE> own[GROUPS], others[PLACES];
        Ring<PLACES> ring;
        Barrier own_filled;
    };

    const AttentionBackward &work;
    const Slabs<SIZE> &slabs;
    Shared &shared;
    int sequence, head, first_own; // that last is the thread block's first slab
    Place place, requested;
    Chains<SIZE> scored_gradient, value_gradient;

    __device__ __forceinline__ int window() const {
        return work.heads.window > 0 ? min(work.heads.window, work.length) : work.length;
    }

    // The other side's slabs that are not wholly masked for an own one.
    __device__ __forceinline__ Range others_of(int own) const {
        int reach = CEIL_DIV(window() - 1, GROUP_ROWS);
        if (own >= slabs.per_head)
            return {};
        return OWNS_KEYS ? Range{own, min(own + reach + 1, slabs.per_head)}
                         : Range{max(own - reach, 0), own + 1};
    }

    __device__ __forceinline__ const Slab<SIZE> *slab(bool keys, int index) const {
        Heads heads = work.heads;
        int kv_head = (heads.group_offset + head) / heads.group_size;
        return &slabs.at(sequence, keys ? heads.query_count + kv_head : head, index);
    }

    __device__ __forceinline__ void request(const Slab<SIZE> *others, int index, int end) {
        if (threadIdx.x == 0 && index < end)
            start_span_copy(&shared.others[requested.index], others + index, sizeof(Slab<SIZE>),
                            shared.ring.start_filling(requested, sizeof(Slab<SIZE>)));
        __syncwarp();
        requested.advance(PLACES);
    }

    static __device__ __forceinline__ void start_pairs(Pairs &pairs,
                                                       const typename Slab<SIZE>::Side &own,
                                                       const typename Slab<SIZE>::Side &other) {
#pragma unroll
        for (int step = 0; step < SIZE / BF16_STEP; step++)
            start_group_step<Terms::BF16>(pairs, describe_pieces(own[0], GROUP_ROWS, step),
                                          describe_pieces(other[0], GROUP_ROWS, step), step > 0);
        end_step_batch();
    }

    static __device__ __forceinline__ void round(Fragment (&left)[SLAB_STEPS], Pairs &pairs) {
        pairs.each([&](int j, int i, float &odd) {
            if (i % 2)
                left[j / BF16_STEP].pairs[j / STEP_COLS % 2 * 2 + i / 2] =
                    operand_pair(pairs.at(j, i - 1), odd);
        });
    }

    static __device__ __forceinline__ void start_gradient(Chains<SIZE> &gradient,
                                                          const Fragment (&left)[SLAB_STEPS],
                                                          const typename Slab<SIZE>::Side &other) {
#pragma unroll
        for (int step = 0; step < SLAB_STEPS; step++)
            start_group_step<Terms::BF16_COLUMNS>(
                gradient, left[step], describe_columns(other[0], GROUP_ROWS, step), true);
    }

    // The queries' slab lies `lead` positions after the keys'.
    __device__ __forceinline__ void meet(const Slab<SIZE> &own, const Slab<SIZE> &other, int lead) {
        const Slab<SIZE> &queries = OWNS_KEYS ? other : own;
        float scale = attention_scale(work.heads.size);
        int line = warp_row() % GROUP_ROWS;
        auto query = [&](int j, int i) { return OWNS_KEYS ? j + cell_col(i) : line + cell_row(i); };
        auto key = [&](int j, int i) { return OWNS_KEYS ? line + cell_row(i) : j + cell_col(i); };
        Pairs scores, gradients;
        begin_step_batch();
        start_pairs(scores, own.scored, other.scored);
        begin_step_batch();
        start_pairs(gradients, own.weighed, other.weighed);
        await_step_batches_but<1>();
        pin(scores);
        // No score that a query sees is above its log sum.
        scores.each([&](int j, int i, float &score) {
            float exponent = score * scale - queries.log_sums[query(j, i)];
            float power = exp_within_range(exponent);
            score = exponent < LEAST_EXPONENT ? 0 : power;
        });
        await_step_batches_but<0>();
        pin(gradients);
        gradients.each([&](int j, int i, float &gradient) {
            gradient =
                score_gradient(scores.at(j, i), gradient, queries.deltas[query(j, i)], scale);
        });
        if (lead == 0 || lead + GROUP_ROWS > window())
            scores.each([&](int j, int i, float &score) {
                if (static_cast<unsigned>(lead + query(j, i) - key(j, i)) >=
                    static_cast<unsigned>(window()))
                    score = gradients.at(j, i) = 0;
            });
        Fragment of_scores[SLAB_STEPS], probabilities[SLAB_STEPS];
        round(of_scores, gradients);
        if constexpr (OWNS_KEYS)
            round(probabilities, scores);
        pin(scored_gradient);
        if constexpr (OWNS_KEYS)
            pin(value_gradient);
        begin_step_batch();
        start_gradient(scored_gradient, of_scores, other.scored);
        if constexpr (OWNS_KEYS)
            start_gradient(value_gradient, probabilities, other.weighed);
        end_step_batch();
        await_step_batches_but<0>();
        pin(scored_gradient);
        if constexpr (OWNS_KEYS)
            pin(value_gradient);
    }

    __device__ __forceinline__ void store(const Tensor &out, Chains<SIZE> &gradient) const {
        int size = work.heads.size, position = first_own * GROUP_ROWS;
        Tensor own = corner(out, (slabs.first + sequence) * work.length + position, head * size);
        own.rows = work.length - position, own.cols = size;
        store_chains(own, gradient);
    }

    __device__ __forceinline__ void run() {
        int own = first_own + group_index(), count = min(GROUPS, slabs.per_head - first_own);
        int begin = others_of(first_own).begin, end = others_of(first_own + count - 1).end;
        const Slab<SIZE> *others = slab(!OWNS_KEYS, 0);
        if (threadIdx.x == 0)
            shared.own_filled.init(1);
        shared.ring.init(THREADS);
        await_inputs();
        if (threadIdx.x == 0) {
            shared.own_filled.arrive_expecting(count * sizeof(Slab<SIZE>));
            start_span_copy(shared.own, slab(OWNS_KEYS, first_own), count * sizeof(Slab<SIZE>),
                            shared.own_filled);
        }
        for (int index = begin; index < begin + LEAD; index++)
            request(others, index, end);
        shared.own_filled.await(0);
        Range met = others_of(own);
#pragma unroll 1
        for (int index = begin; index < end; index++, place.advance(PLACES)) {
            request(others, index + LEAD, end);
            shared.ring.await(place);
            if (index >= met.begin && index < met.end)
                meet(shared.own[own - first_own], shared.others[place.index],
                     (OWNS_KEYS ? index - own : own - index) * GROUP_ROWS);
            shared.ring.release_by_thread(place);
        }
        store(OWNS_KEYS ? work.key_pieces : work.query_gradient, scored_gradient);
        if constexpr (OWNS_KEYS)
            store(work.value_pieces, value_gradient);
    }
};

// One sequence goes after another, to stay in the cache, and in each the most work goes first.
template <class Work>
__global__ void __launch_bounds__(Work::THREADS, Work::RESIDENT)
    sweep_slabs(AttentionBackward work, Slabs<Work::SIZE> slabs) {
    int heads = work.heads.query_count, parts = CEIL_DIV(slabs.per_head, Work::GROUPS);
    int index = Work::OWNS_KEYS ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    Work{work,
         slabs,
         dynamic_shared<typename Work::Shared>(),
         index / heads / parts,
         index % heads,
         index / heads % parts * Work::GROUPS,
         {},
         {},
         {},
         {}}
        .run();
}

template <class Work>
void sweep(const Kernels *k, const AttentionBackward &work, const Slabs<Work::SIZE> &slabs) {
    dim3 blocks(slabs.count * work.heads.query_count * CEIL_DIV(slabs.per_head, Work::GROUPS));
    launch(k, sweep_slabs<Work>, {blocks, Work::THREADS, sizeof(typename Work::Shared)}, work,
           slabs);
}

size_t sequence_bytes(const Heads &heads, int length) {
    return (heads.size <= NARROW_TENSOR_HEAD ? sizeof(Slab<NARROW_TENSOR_HEAD>)
                                             : sizeof(Slab<LARGEST_TENSOR_HEAD>)) *
           (heads.query_count + heads.kv_count) * CEIL_DIV(length, GROUP_ROWS);
}

// Sequences that are shorter than the limits' have more padding, and may take several turns.
template <class Keys, class Queries>
void differentiate(const Kernels *k, const AttentionBackward &work) {
    constexpr int SIZE = Keys::SIZE;
    int sequences = work.queries.rows / work.length;
    int most = slab_bytes(k->limits) / sequence_bytes(work.heads, work.length);
    for (int first = 0; first < sequences; first += most) {
        Slabs<SIZE> slabs = {reinterpret_cast<Slab<SIZE> *>(workspace_of(k).backward->slabs), first,
                             MIN(most, sequences - first),
                             work.heads.query_count + work.heads.kv_count,
                             CEIL_DIV(work.length, GROUP_ROWS)};
        launch(k, fill_slabs<SIZE>,
               {dim3(slabs.count * slabs.heads * slabs.per_head), GROUP_ROWS * FILLING_LANES}, work,
               slabs);
        sweep<Keys>(k, work, slabs);
        sweep<Queries>(k, work, slabs);
    }
}

} // namespace

size_t slab_bytes(KernelLimits limits) {
    return CEIL_DIV(limits.rows, limits.context) * sequence_bytes(limits.heads, limits.context);
}

void tensor_attention_backward(const Kernels *k, const AttentionBackward &work) {
    if (work.heads.query_count == 0)
        return;
    if (work.heads.size <= NARROW_TENSOR_HEAD)
        differentiate<Sweep<NARROW_TENSOR_HEAD, true, 3, 1>,
                      Sweep<NARROW_TENSOR_HEAD, false, 2, 2>>(k, work);
    else
        differentiate<Sweep<LARGEST_TENSOR_HEAD, true, 2, 1>,
                      Sweep<LARGEST_TENSOR_HEAD, false, 2, 1>>(k, work);
}
