// Attention a row at a time, for decoding. A thread block takes a few query heads that share a KV
// head; each thread is first one key and then one element of the output. With few rows the work is
// split, and every block of keys has a thread block of its own.
#include "kernels/cuda/attention_lines.cuh"
#include "kernels/cuda/attention_partials.cuh"
#include "kernels/cuda/rope.cuh"

namespace {

constexpr int THREADS = KEY_BLOCK, RESIDENT_BLOCKS = 3;
constexpr int MOST_SPLIT_ROWS = 64;
constexpr size_t MOST_PARTIALS = 16 << 20;

// What a thread block computes of a row: ATTENTION_WIDTH elements of `head_count` heads.
struct Share {
    int kv_head, first_head, head_count, slice;

    static __host__ __device__ int parts_of_group(const Heads &heads) {
        return CEIL_DIV(MIN(heads.group_size, heads.query_count), ROW_HEADS);
    }

    static int count(const Heads &heads) {
        return heads.kv_count * parts_of_group(heads) * CEIL_DIV(heads.size, ATTENTION_WIDTH);
    }

    __device__ explicit Share(const Attention &a) {
        int part = blockIdx.z / a.slices(), parts = parts_of_group(a.heads);
        kv_head = part / parts;
        int group_start = kv_head * a.heads.group_size - a.heads.group_offset;
        first_head = max(group_start, 0) + part % parts * ROW_HEADS;
        head_count = min(group_start + a.heads.group_size, a.heads.query_count) - first_head;
        head_count = min(head_count, ROW_HEADS);
        slice = blockIdx.z % a.slices() * ATTENTION_WIDTH;
    }
};

template <Format F, class Side> struct RowWork {
    const Attention &a;
    const Share &share;
    Softmax<ROW_HEADS> &softmax;
    int index;
    Row row;
    float outputs[ROW_HEADS];

    __device__ __forceinline__ Page page(int block) const {
        return find_page(a.cache, a.heads, row.sequence, block, share.kv_head);
    }

    __device__ __forceinline__ void score(Side &key) {
        __shared__ __align__(16) HeadTerms queries;
        for (int block = 0; block < a.heads.size; block += DOT_BLOCK) {
            int i = block + threadIdx.x;
            float own[ROW_HEADS];
#pragma unroll
            for (int head = 0; head < ROW_HEADS; head++)
                own[head] = head < share.head_count && i < a.heads.size
                                ? a.query<F>(index, share.first_head + head, i)
                                : 0;
#pragma unroll
            for (int head = 0; head < ROW_HEADS; head++)
                queries[head][threadIdx.x] = own[head];
            __syncthreads();
            key.add_block(block, queries);
            __syncthreads();
        }
#pragma unroll
        for (int head = 0; head < ROW_HEADS; head++)
            softmax.weights[head][threadIdx.x] = key.dot(head);
        __syncthreads();
    }

    __device__ __forceinline__ void attend(int block, bool first) {
        Seen seen(a.heads.window, row.position, block);
        int size = a.heads.size;
        Page own = page(block);
        Side key(own.keys, KEY_BLOCK, seen.end, size);
        Side values(own.values + share.slice, size, size - share.slice, seen.end);
        score(key);
        softmax.template weigh<F, WARP>(threadIdx.x / WARP, seen, attention_scale(size), first);
        __syncthreads();
        values.add_block(0, softmax.weights);
#pragma unroll
        for (int head = 0; head < ROW_HEADS; head++) {
            float sum = values.dot(head);
            outputs[head] = first ? sum : merged(softmax.merge[head], outputs[head], sum);
        }
    }

    // Calls visit(head of the share, head, element) for this thread's outputs.
    template <class Visit> __device__ __forceinline__ void each_output(Visit visit) const {
        int element = share.slice + threadIdx.x;
#pragma unroll
        for (int i = 0; i < ROW_HEADS; i++)
            if (i < share.head_count && element < a.heads.size)
                visit(i, share.first_head + i, element);
    }

    __device__ __forceinline__ void store() const {
        each_output([&](int i, int head, int element) {
            store_operand(a.out.data, F, index_in(a.out, index, head * a.heads.size + element),
                          outputs[i] / softmax.total[i]);
            if (a.log_sums.data && element == 0)
                f32_at(a.log_sums, index, head) = softmax.log_sum(i);
        });
    }

    __device__ __forceinline__ void join(const Partials &partials, int count) const {
        int size = a.heads.size, warp = threadIdx.x / WARP;
        each_output([&](int i, int head, int element) {
            float *partial = partials.at(a.heads, index, head, blockIdx.y);
            partial[element] = outputs[i];
            if (element == share.slice)
                partial[size] = softmax.top[i], partial[size + 1] = softmax.total[i];
        });
        if (partials.arrives_last(index * gridDim.z + blockIdx.z, count) && warp < share.head_count)
            merge_partials(a, partials, index, share.first_head + warp, share.slice, count);
    }

    // The matrices have pushed these out of the cache. A prefetch reads no stale value.
    __device__ __forceinline__ void prefetch(int block, const float *rotations) const {
        constexpr int line_pieces = 128 / sizeof(Piece);
        const Piece *first = page(block).keys;
        int size = a.heads.size, pieces = page_pieces(F, size);
        for (int i = threadIdx.x * line_pieces; i < pieces; i += THREADS * line_pieces)
            prefetch_to_l2(first + i);
        if (threadIdx.x < size)
            prefetch_to_l2(rotations + static_cast<size_t>(row.position) * size + threadIdx.x);
    }

    // Thread blocks that need the same head write the same bits.
    __device__ __forceinline__ void rotate(const RopeStore &rope, bool with_cache) const {
        int half = a.heads.size / 2, cells = (share.head_count + 2 * with_cache) * half;
        auto head_at = [&](int cell) {
            int own = cell / half, cached = own - share.head_count;
            return cached < 0 ? share.first_head + own
                              : a.heads.query_count + cached * a.heads.kv_count + share.kv_head;
        };
        if (rope.has_long_runs())
            for (int cell = threadIdx.x * LONG_RUN; cell < cells; cell += THREADS * LONG_RUN)
                rope.apply<LONG_RUN>(index, row, head_at(cell), cell % half);
        else
            for (int cell = threadIdx.x; cell < cells; cell += THREADS)
                rope.apply<1>(index, row, head_at(cell), cell % half);
        __syncthreads();
    }
};

// Does rope_store first, unless `rope` has no data.
template <Format F, class Side>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    attend_split(Attention a, Partials partials, RopeStore rope) {
    __shared__ Softmax<ROW_HEADS> softmax;
    Share share(a);
    if (!rope.qkv.data)
        await_inputs();
    RowWork<F, Side> work = {a, share, softmax, static_cast<int>(blockIdx.x), a.rows[blockIdx.x],
                             {}};
    int first = a.first_block(work.row.position), block = first + blockIdx.y;
    int last = work.row.position / KEY_BLOCK;
    bool has_work = share.head_count > 0 && block <= last;
    if (rope.qkv.data) {
        if (has_work)
            work.prefetch(block, rope.rotations);
        await_inputs();
    }
    if (!has_work)
        return;
    if (rope.qkv.data)
        work.rotate(rope, block == last);
    work.attend(block, true);
    if (first == last)
        work.store();
    else
        work.join(partials, last - first + 1);
}

// Takes what the tiles have left, among at most WARP rows that lie far apart.
template <Format F, class Side>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) attend_rest(Attention a) {
    __shared__ Softmax<ROW_HEADS> softmax;
    Share share(a);
    await_inputs();
    int own = blockIdx.x + threadIdx.x % WARP * gridDim.x;
    bool left = own < a.out.rows && share.head_count > 0;
    if (left && a.tiled(own)) {
        left = false;
        for (int head = 0; head < share.head_count; head++)
            left |=
                std::is_same_v<Side, TensorLine> && a.mark(own, share.first_head + head) == SPOILED;
    }
#pragma unroll 1
    for (unsigned rows = __ballot_sync(WHOLE_WARP, left), index = blockIdx.x; rows > 0;
         rows /= 2, index += gridDim.x) {
        if (rows % 2 == 0)
            continue;
        RowWork<F, Side> work = {a, share, softmax, static_cast<int>(index), a.rows[index], {}};
        int first = a.first_block(work.row.position);
        for (int block = first; block <= work.row.position / KEY_BLOCK; block++)
            work.attend(block, block == first);
        work.store();
    }
}

template <class Kernel>
Kernel in_arithmetic(const Kernels *k, Format format, Kernel sm90, Kernel f32, Kernel bf16) {
    return uses_tensor_cores(k->attention_dot) ? sm90 : format == FORMAT_F32 ? f32 : bf16;
}

// Does nothing if the partial results would not fit.
bool split(const Kernels *k, const Attention &a, const RopeStore &rope, int longest) {
    const Workspace &workspace = workspace_of(k);
    int blocks = window_reach(a.heads.window, CEIL_DIV(longest, KEY_BLOCK)) + 1;
    if (a.out.rows > MOST_SPLIT_ROWS ||
        Partials::count(a.out.rows, a.heads, blocks) > workspace.partial_capacity)
        return false;
    launch(k,
           in_arithmetic(k, a.cache.format, attend_split<FORMAT_BF16, TensorLine>,
                         attend_split<FORMAT_F32, Line<FORMAT_F32>>,
                         attend_split<FORMAT_BF16, Line<FORMAT_BF16>>),
           {dim3(a.out.rows, blocks, Share::count(a.heads)), THREADS}, a,
           Partials{workspace.partials, workspace.arrivals, blocks}, rope);
    return true;
}

} // namespace

bool attention_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error) {
    int rows = MIN(k->limits.rows, MOST_SPLIT_ROWS);
    size_t wanted = Partials::count(rows, k->limits.heads, CEIL_DIV(k->limits.context, KEY_BLOCK));
    workspace->partial_capacity = MIN(wanted, MOST_PARTIALS);
    return alloc_on_device(k, arena, workspace->partials, workspace->partial_capacity, error) &&
           alloc_on_device(k, arena, workspace->arrivals, rows * Share::count(k->limits.heads),
                           error);
}

bool cuda_rope_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Tensor qkv,
                         Heads heads, const Row *rows, const float *rotations, int longest) {
    return split(k, {out, queries, cache, heads, rows, {}, false},
                 {queries, cache, qkv, heads, rows, rotations}, longest);
}

void cuda_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Heads heads,
                    const Row *rows, int longest) {
    cuda_attention_saving(k, out, Tensor{}, queries, cache, heads, rows, longest);
}

void cuda_attention_saving(const Kernels *k, Tensor out, Tensor log_sums, Tensor queries,
                           KvPages cache, Heads heads, const Row *rows, int longest) {
    if (out.rows == 0 || heads.query_count == 0)
        return;
    bool tensor_cores = uses_tensor_cores(k->attention_dot);
    bool has_tiles =
        !tensor_cores || (heads.size <= LARGEST_TENSOR_HEAD && heads.size % OPERANDS == 0);
    Attention a = {out, queries, cache, heads, rows, log_sums, has_tiles};
    if (longest > KEY_BLOCK && !log_sums.data && split(k, a, {}, longest))
        return;
    if (has_tiles)
        (tensor_cores ? tensor_attention_tiles : attention_tiles)(k, a);
    int shares = Share::count(heads);
    int filling = CEIL_DIV(RESIDENT_BLOCKS * workspace_of(k).multiprocessors, shares);
    launch(k,
           in_arithmetic(k, cache.format, attend_rest<FORMAT_BF16, TensorLine>,
                         attend_rest<FORMAT_F32, Line<FORMAT_F32>>,
                         attend_rest<FORMAT_BF16, Line<FORMAT_BF16>>),
           {dim3(MIN(out.rows, MAX(CEIL_DIV(out.rows, WARP), 2 * filling)), 1, shares), THREADS},
           a);
}
