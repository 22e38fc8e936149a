// Attention a row at a time, for decoding. A thread block takes a few query heads that share a KV
// head; each thread is first one key and then one element of the output. With few rows the work is
// split: every block of keys has a thread block of its own, and a second kernel merges in order.
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace {

constexpr int THREADS = KEY_BLOCK;
constexpr int HEADS = THREADS / WARP; // a warp weighs a head
constexpr int HELD = 16;              // pieces in a thread's registers, for keys and for values
constexpr int MOST_SPLIT_ROWS = 64;
constexpr size_t MOST_PARTIALS = 16 << 20;

// The results of single blocks, as [row][head][block][the head's values, then top and total].
// Blocks count from the first that the row sees.
struct Partials {
    float *data; // NULL if the work is not split
    int blocks;

    static size_t count(int rows, const Heads &heads, int blocks) {
        return static_cast<size_t>(rows) * heads.query_count * blocks * (heads.size + 2);
    }

    __device__ float *at(const Heads &heads, int row, int head, int block) const {
        return data + ((row * heads.query_count + head) * blocks + block) * (heads.size + 2);
    }
};

// A thread's side of its dot products: a key, or one element of each value. It starts loading when
// it is made.
template <Format F> struct Line {
    const Piece *first;
    int stride, depth;
    Piece held[HELD];

    __device__ Line(const Piece *pieces, int piece_stride, int terms)
        : first(pieces), stride(piece_stride), depth(terms) {
        load(0);
    }

    __device__ void load(int start) {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] =
                start + i * PIECE<F> < depth ? first[(start / PIECE<F> + i) * stride] : Piece{};
    }

    __device__ void clear_tail(int start) {
        Piece mask = keep_first<F>({~0U, ~0U, ~0U, ~0U}, depth % PIECE<F>);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (start / PIECE<F> + i >= depth / PIECE<F>) // with ==, `held` would move to memory
                held[i] = {held[i].x & mask.x, held[i].y & mask.y, held[i].z & mask.z,
                           held[i].w & mask.w};
    }

    // Adds the chains of the terms from `block` on, whose other sides are in `x`.
    __device__ void add_chains(float (&totals)[HEADS], int block,
                               const float (&x)[HEADS][KEY_BLOCK + 4]) {
        float chains[HEADS] = {};
#pragma unroll 1
        for (int start = 0; start < DOT_BLOCK; start += HELD * PIECE<F>) {
            if (block + start > 0)
                load(block + start);
            if (depth % PIECE<F> != 0)
                clear_tail(block + start);
#pragma unroll
            for (int i = 0; i < HELD; i++) {
                float terms[PIECE<F>];
                unpack<F>(held[i], terms);
#pragma unroll
                for (int j = 0; j < PIECE<F>; j++)
#pragma unroll
                    for (int head = 0; head < HEADS; head++)
                        chains[head] =
                            fmaf(terms[term_at(j)], x[head][start + i * PIECE<F> + term_at(j)],
                                 chains[head]);
            }
        }
#pragma unroll
        for (int head = 0; head < HEADS; head++)
            totals[head] += chains[head];
    }
};

// The same in the sm90 arithmetic. A warp's lines are one operand, and the heads the other.
struct TensorLine : Line<FORMAT_BF16> {
    using Line::Line;

    __device__ void add_chains(float (&totals)[HEADS], int block,
                               const float (&x)[HEADS][KEY_BLOCK + 4]) {
        __shared__ SharedMatrix<THREADS, DOT_BLOCK> lines;
        __shared__ float sums[THREADS][HEADS];
        if (block > 0)
            load(block);
        clear_tail(block);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            lines.pieces[i][threadIdx.x] = held[i];
#pragma unroll
        for (int head = 0; head < HEADS; head++)
            sums[threadIdx.x][head] = totals[head];
        __syncwarp();
#pragma unroll
        for (int part = 0; part < WARP; part += STEP_ROWS)
            add_steps(sums, lines, threadIdx.x / WARP * WARP + part, x);
        __syncwarp();
#pragma unroll
        for (int head = 0; head < HEADS; head++)
            totals[head] = sums[threadIdx.x][head];
    }

    // Columns beyond the heads repeat them, and go unused.
    static __device__ void add_steps(float (&sums)[THREADS][HEADS],
                                     const SharedMatrix<THREADS, DOT_BLOCK> &lines, int first,
                                     const float (&x)[HEADS][KEY_BLOCK + 4]) {
        float chains[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            chains[i] = cell_col(i) < HEADS ? sums[first + cell_row(i)][cell_col(i)] : 0;
#pragma unroll
        for (int term = 0; term < DOT_BLOCK; term += BF16_STEP) {
            const float *own = &x[cell_row(0) % HEADS][term + cell_col(0)];
            multiply_step(chains, lines.left(first, term), pair_of(own[0], own[1]),
                          pair_of(own[8], own[9]));
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (cell_col(i) < HEADS)
                sums[first + cell_row(i)][cell_col(i)] = chains[i];
    }
};

// What a thread computes: one element of `head_count` heads of a row.
struct Share {
    int row, kv_head, first_head, head_count, element;

    static __host__ __device__ int parts_of_group(const Heads &heads) {
        return CEIL_DIV(MIN(heads.group_size, heads.query_count), HEADS);
    }

    static dim3 grid(const Attention &a, int splits) {
        return dim3(a.out.rows, splits, a.heads.kv_count * parts_of_group(a.heads) * a.slices());
    }

    __device__ explicit Share(const Attention &a) : row(blockIdx.x) {
        int part = blockIdx.z / a.slices(), parts = parts_of_group(a.heads);
        kv_head = part / parts;
        int group_start = kv_head * a.heads.group_size - a.heads.group_offset;
        first_head = max(group_start, 0) + part % parts * HEADS;
        head_count = min(group_start + a.heads.group_size, a.heads.query_count) - first_head;
        head_count = min(head_count, HEADS);
        element = blockIdx.z % a.slices() * ATTENTION_WIDTH + threadIdx.x;
    }
};

template <Format F, class Side>
__device__ void score(float (&scores)[HEADS], const Attention &a, const Share &share, Side &key) {
    __shared__ __align__(16) float queries[HEADS][KEY_BLOCK + 4];
    for (int block = 0; block < a.heads.size; block += DOT_BLOCK) {
        int i = block + threadIdx.x;
#pragma unroll
        for (int head = 0; head < HEADS; head++)
            queries[head][threadIdx.x] = head < share.head_count && i < a.heads.size
                                             ? a.query<F>(share.row, share.first_head + head, i)
                                             : 0;
        __syncthreads();
        key.add_chains(scores, block, queries);
        __syncthreads();
    }
}

template <Format F, class Side>
__device__ void attend_block(float (&outputs)[HEADS], Softmax<HEADS> &softmax, const Attention &a,
                             const Share &share, Row row, int block, bool first) {
    Seen seen(a.heads.window, row.position, block);
    int size = a.heads.size, visible = seen.end;
    Page page = find_page(a.cache, a.heads, row.sequence, block, share.kv_head);
    Side key(page.keys + threadIdx.x, KEY_BLOCK, threadIdx.x < visible ? size : 0);
    Side values(page.values + share.element, size, share.element < size ? visible : 0);
    float scores[HEADS] = {}, sums[HEADS] = {};
    score<F>(scores, a, share, key);
#pragma unroll
    for (int head = 0; head < HEADS; head++)
        softmax.weights[head][threadIdx.x] = scores[head];
    __syncthreads();
    softmax.weigh<F, WARP>(threadIdx.x / WARP, seen, attention_scale(size), first);
    __syncthreads();
    values.add_chains(sums, 0, softmax.weights);
#pragma unroll
    for (int head = 0; head < HEADS; head++)
        outputs[head] = first ? sums[head] : merged(softmax.merge[head], outputs[head], sums[head]);
}

template <Format F, class Side = Line<F>>
__global__ void __launch_bounds__(THREADS, 3) attend_rows(Attention a, Partials partials) {
    __shared__ Softmax<HEADS> softmax;
    Share share(a);
    await_inputs();
    Row row = a.rows[share.row];
    int size = a.heads.size, first = a.first_block(row.position) + blockIdx.y,
        last = row.position / KEY_BLOCK;
    if (share.head_count <= 0 || first > last || (!partials.data && a.tiled(share.row)))
        return;
    float outputs[HEADS] = {};
    for (int block = first; block <= (partials.data ? first : last); block++)
        attend_block<F, Side>(outputs, softmax, a, share, row, block, block == first);
#pragma unroll
    for (int i = 0; i < HEADS; i++) {
        int head = share.first_head + i;
        if (i >= share.head_count || share.element >= size)
            return;
        if (!partials.data) {
            set_operand(a.out, share.row, head * size + share.element,
                        outputs[i] / softmax.total[i]);
            if (a.log_sums.data && share.element == 0)
                f32_at(a.log_sums, share.row, head) = softmax.log_sum(i);
            continue;
        }
        float *partial = partials.at(a.heads, share.row, head, blockIdx.y);
        partial[share.element] = outputs[i];
        if (share.element == 0)
            partial[size] = softmax.top[i], partial[size + 1] = softmax.total[i];
    }
}

// How a lane's block joins all before it: those of the lower lanes, and `earlier_top`'s.
__device__ BlockMerge merge_in_warp(float earlier_top, float block_top) {
    float below = __shfl_up_sync(WHOLE_WARP, block_top, 1);
    below = larger(earlier_top, threadIdx.x % WARP > 0 ? below : -INFINITY);
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2)
        below = larger(below, __shfl_up_sync(WHOLE_WARP, below, distance));
    return block_merge(below, block_top);
}

// A warp takes WARP blocks at a time. Each lane finds one block's factors, which all lanes apply.
__global__ void __launch_bounds__(THREADS) merge_blocks(Attention a, Partials partials) {
    int row = blockIdx.x, head = blockIdx.y, size = a.heads.size, lane = threadIdx.x % WARP;
    int element = blockIdx.z * THREADS + threadIdx.x, read = min(element, size - 1);
    const float *first = partials.at(a.heads, row, head, 0);
    await_inputs();
    int position = a.rows[row].position;
    int last = position / KEY_BLOCK - a.first_block(position), start = 1;
    float output = first[read], top = first[size], total = first[size + 1];
    do { // the first loads need not wait for `last`: what lies beyond it goes unused
        const float *own = first + min(start + lane, partials.blocks - 1) * (size + 2);
        float own_top = own[size], own_total = own[size + 1], outputs[WARP];
#pragma unroll
        for (int i = 0; i < WARP; i++)
            outputs[i] = start + i < partials.blocks ? first[(start + i) * (size + 2) + read] : 0;
        BlockMerge own_merge = merge_in_warp(top, own_top);
        top = __shfl_sync(WHOLE_WARP, own_merge.top, WARP - 1);
#pragma unroll
        for (int i = 0; i < WARP; i++) {
            BlockMerge merge = {top, __shfl_sync(WHOLE_WARP, own_merge.earlier_factor, i),
                                __shfl_sync(WHOLE_WARP, own_merge.block_factor, i)};
            float block_total = __shfl_sync(WHOLE_WARP, own_total, i);
            output = start + i <= last ? merged(merge, output, outputs[i]) : output;
            total = start + i <= last ? merged(merge, total, block_total) : total;
        }
        start += WARP;
    } while (start <= last);
    if (element < size)
        set_operand(a.out, row, head * size + element, output / total);
}

} // namespace

bool attention_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error) {
    size_t wanted = Partials::count(MIN(k->limits.rows, MOST_SPLIT_ROWS), k->limits.heads,
                                    CEIL_DIV(k->limits.context, KEY_BLOCK));
    workspace->partial_capacity = MIN(wanted, MOST_PARTIALS);
    return alloc_on_device(k, arena, workspace->partials, workspace->partial_capacity, error);
}

void cuda_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Heads heads,
                    const Row *rows, int longest) {
    cuda_attention_saving(k, out, Tensor{}, queries, cache, heads, rows, longest);
}

void cuda_attention_saving(const Kernels *k, Tensor out, Tensor log_sums, Tensor queries,
                           KvPages cache, Heads heads, const Row *rows, int longest) {
    if (out.rows == 0 || heads.query_count == 0)
        return;
    bool tensor_cores = uses_tensor_cores(k->limits.dot);
    Attention a = {out,
                   queries,
                   cache,
                   heads,
                   rows,
                   log_sums,
                   !tensor_cores || heads.size <= LARGEST_TENSOR_HEAD};
    auto kernel = tensor_cores                 ? attend_rows<FORMAT_BF16, TensorLine>
                  : cache.format == FORMAT_F32 ? attend_rows<FORMAT_F32>
                                               : attend_rows<FORMAT_BF16>;
    int blocks = window_reach(heads.window, CEIL_DIV(longest, KEY_BLOCK)) + 1;
    if (blocks > 1 && !log_sums.data && out.rows <= MOST_SPLIT_ROWS &&
        Partials::count(out.rows, heads, blocks) <= workspace_of(k).partial_capacity) {
        Partials partials = {workspace_of(k).partials, blocks};
        launch(k, kernel, {Share::grid(a, blocks), THREADS}, a, partials);
        launch(k, merge_blocks, {dim3(out.rows, heads.query_count, a.slices()), THREADS}, a,
               partials);
    } else {
        (tensor_cores ? tensor_attention_tiles : attention_tiles)(k, a);
        launch(k, kernel, {Share::grid(a, 1), THREADS}, a, Partials{});
    }
}
