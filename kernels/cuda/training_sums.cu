// The training operations that add along a row or a column.
#include "kernels/cuda/runs.cuh"
#include "kernels/cuda/sums.cuh"

namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP;

__device__ int warp_row() {
    return blockIdx.x * WARPS + threadIdx.x / WARP;
}

Grid warp_for_each(int rows) {
    return {dim3(CEIL_DIV(rows, WARPS)), THREADS};
}

__global__ void square_rows(float *sums, Tensor source) {
    int row = warp_row();
    await_inputs();
    if (row >= source.rows)
        return;
    float sum = sum_of_squares(&f32_at(source, row, 0), source.cols);
    if (threadIdx.x % WARP == 0)
        sums[row] = sum;
}

void row_squares(const Kernels *k, float *sums, Tensor source) {
    launch(k, square_rows, warp_for_each(source.rows), sums, source);
}

template <int N>
__global__ void differentiate_norm(Tensor residual, Tensor rounded, Tensor gradient, Tensor input,
                                   const float *weight, float epsilon, bool overwrite) {
    int row = warp_row(), cols = input.cols;
    await_inputs();
    if (row >= input.rows)
        return;
    const float *x = &f32_at(input, row, 0), *gradients = &f32_at(gradient, row, 0);
    float scale = norm_scale(sum_of_squares(x, cols), cols, epsilon);
    auto product = [=](int col) { return (x[col] * scale) * (gradients[col] * weight[col]); };
    float mean = ordered_sum(cols, product) / static_cast<float>(cols);
    for (int col = threadIdx.x % WARP * N; col < cols; col += WARP * N) {
        Run<N> inputs = run_at<N>(x + col), given = run_at<N>(gradients + col);
        Run<N> weights = run_at<N>(weight + col), sums = {};
        if (!overwrite)
            sums = f32_run<N>(residual, row, col);
#pragma unroll
        for (int i = 0; i < N; i++) {
            float unit = inputs.at[i] * scale;
            float own = norm_gradient(unit, given.at[i] * weights.at[i], mean, scale);
            sums.at[i] = overwrite ? own : sums.at[i] + own;
            given.at[i] *= unit;
        }
        f32_run<N>(residual, row, col) = sums;
        set_operands(rounded, row, col, sums);
        f32_run<N>(gradient, row, col) = given;
    }
}

void norm_backward(const Kernels *k, Tensor residual, Tensor rounded, Tensor gradient, Tensor input,
                   const float *weight, float epsilon, bool overwrite) {
    bool long_runs = have_long_runs(residual, rounded, gradient, input, flat(weight, input.cols));
    launch(k, long_runs ? differentiate_norm<LONG_RUN> : differentiate_norm<1>,
           warp_for_each(input.rows), residual, rounded, gradient, input, weight, epsilon,
           overwrite);
}

constexpr int SUMMED_COLS = 16;

// A thread block takes SUMMED_COLS columns. Neighbouring threads read neighbouring columns, and
// then each warp folds the lanes of one.
__global__ void __launch_bounds__(SUMMED_COLS *WARP, 1) sum_columns(float *sums, Tensor source) {
    __shared__ float lane_sums[WARP][SUMMED_COLS + 1];
    int lane = threadIdx.x / SUMMED_COLS, own = threadIdx.x % SUMMED_COLS,
        folded = threadIdx.x / WARP;
    int first_col = blockIdx.x * SUMMED_COLS, col = min(first_col + own, source.cols - 1);
    float total = 0;
    await_inputs();
    for (int start = lane; start - lane < source.rows; start += SUM_BLOCK) {
        float terms[SUM_BLOCK / WARP], lane_sum = 0;
#pragma unroll
        for (int i = 0; i < SUM_BLOCK / WARP; i++)
            terms[i] = f32_at(source, min(start + i * WARP, source.rows - 1), col);
#pragma unroll
        for (int i = 0; i < SUM_BLOCK / WARP; i++)
            lane_sum += start + i * WARP < source.rows ? terms[i] : 0;
        lane_sums[lane][own] = lane_sum;
        __syncthreads();
        total += fold_lanes(lane_sums[threadIdx.x % WARP][folded]);
        __syncthreads();
    }
    if (threadIdx.x % WARP == 0 && first_col + folded < source.cols)
        sums[first_col + folded] = total;
}

void column_sums(const Kernels *k, float *sums, Tensor source) {
    launch(k, sum_columns, {dim3(CEIL_DIV(source.cols, SUMMED_COLS)), SUMMED_COLS * WARP}, sums,
           source);
}

constexpr int LOSS_THREADS = WARP * WARP;

// Gives each warp's value to the lane of that number in every warp.
__device__ float share_among_warps(float value) {
    __shared__ float values[WARP];
    __syncthreads();
    if (threadIdx.x % WARP == 0)
        values[threadIdx.x / WARP] = value;
    __syncthreads();
    return values[threadIdx.x % WARP];
}

__device__ float softmax_total(const float *logits, int count, float top) {
    float total = 0;
    for (int start = 0; start < count; start += WARP * SUM_BLOCK) {
        float sums = share_among_warps(sum_from(start + threadIdx.x / WARP * SUM_BLOCK, count,
                                                [=](int id) { return exp_f32(logits[id] - top); }));
#pragma unroll
        for (int block = 0; block < WARP; block++)
            total += __shfl_sync(WHOLE_WARP, sums, block);
    }
    return total;
}

// A thread block takes a row.
template <Format F>
__global__ void __launch_bounds__(LOSS_THREADS, 2)
    find_loss(float *logprobs, Tensor gradient, Tensor logits, const int32_t *targets,
              float scale) {
    int row = blockIdx.x, count = logits.cols;
    const float *values = &f32_at(logits, row, 0);
    float top = -INFINITY;
    bool finite = true;
    await_inputs();
#pragma unroll 8
    for (int id = threadIdx.x; id < count; id += LOSS_THREADS) {
        top = larger(top, values[id] + 0.0f);
        finite &= isfinite(values[id]);
    }
    top = largest_of_lanes(share_among_warps(largest_of_lanes(top)));
    finite = __syncthreads_and(finite);
    int target = targets[row];
    float total = softmax_total(values, count, top), inverse_total = 1.0f / total;
    if (threadIdx.x == 0)
        logprobs[row] = finite ? values[target] - top - log_f32(total) : NAN;
    constexpr int HELD = 4; // loads go ahead of the stores, which might alias them
    for (int start = threadIdx.x; start < count && gradient.data; start += HELD * LOSS_THREADS) {
        float held[HELD];
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] = values[min(start + i * LOSS_THREADS, count - 1)];
#pragma unroll
        for (int i = 0, id = start; i < HELD; i++, id += LOSS_THREADS)
            if (id < count)
                store_operand(
                    gradient.data, F, index_in(gradient, row, id),
                    logit_gradient(exp_f32(held[i] - top), inverse_total, id == target, scale));
    }
}

void cross_entropy(const Kernels *k, float *logprobs, Tensor gradient, Tensor logits,
                   const int32_t *targets, float scale) {
    launch(k, gradient.format == FORMAT_F32 ? find_loss<FORMAT_F32> : find_loss<FORMAT_BF16>,
           {dim3(logits.rows), LOSS_THREADS}, logprobs, gradient, logits, targets, scale);
}

// Lists the rows from `start` on, THREADS at most, that hold `token`, and returns how many do.
__device__ int list_repeats(int (&repeats)[THREADS], const Row *rows, int start, int end,
                            int token) {
    __shared__ int counts[WARPS];
    int row = start + threadIdx.x, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    bool match = row < end && rows[row].token == token;
    unsigned matches = __ballot_sync(WHOLE_WARP, match);
    if (lane == 0)
        counts[warp] = __popc(matches);
    int count = __syncthreads_count(match), place = __popc(matches & ((1U << lane) - 1));
    for (int earlier = 0; earlier < warp; earlier++)
        place += counts[earlier];
    if (match)
        repeats[place] = row;
    __syncthreads();
    return count;
}

// The thread block of a token's first row adds all of that token's rows.
__global__ void add_to_table(Tensor table, int first_token, Tensor gradient, const Row *rows) {
    __shared__ int repeats[THREADS];
    await_inputs();
    int first = blockIdx.x, token = rows[first].token, entry = token - first_token;
    if (entry < 0 || entry >= table.rows)
        return;
    bool seen = false;
    for (int row = threadIdx.x; row < first; row += THREADS)
        seen |= rows[row].token == token;
    if (__syncthreads_or(seen))
        return;
    for (int start = first; start < gradient.rows; start += THREADS) {
        int count = list_repeats(repeats, rows, start, gradient.rows, token);
        for (int col = threadIdx.x; col < table.cols && count > 0; col += THREADS) {
            float sum = f32_at(table, entry, col);
#pragma unroll 8
            for (int i = 0; i < count; i++)
                sum += f32_at(gradient, repeats[i], col);
            f32_at(table, entry, col) = sum;
        }
    }
}

void embed_backward(const Kernels *k, Tensor table, int first_token, Tensor gradient,
                    const Row *rows) {
    launch(k, add_to_table, {dim3(gradient.rows), THREADS}, table, first_token, gradient, rows);
}

} // namespace

void cuda_add_training_sums(Kernels *kernels) {
    kernels->embed_backward = embed_backward;
    kernels->norm_backward = norm_backward;
    kernels->cross_entropy = cross_entropy;
    kernels->column_sums = column_sums;
    kernels->row_squares = row_squares;
}
