// Sampling in four kernels. A row's logits are cut into chunks of one SUM_BLOCK:
//   survey   each chunk's best token
//   filter   the row's best token, and the lowest order_key that top-k and top-p keep
//   weigh    each chunk's sum of weights and its winner of the draw
//   finish   the row's winner and its log-probability
#include "kernels/cuda/sums.cuh"

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

struct SampleRow {
    uint64_t best, lowest_kept;
};

struct SampleChunk {
    uint64_t best; // the order_key of a logit after `survey`, and of a race_score after `weigh`
    float sum;
};

namespace {

constexpr int CHUNK_THREADS = SUM_BLOCK / 4; // four tokens share a block of random words
constexpr int FILTER_THREADS = 1024;
constexpr int DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS;
constexpr uint64_t NOT_FINITE_KEY = UINT64_MAX; // above the key of every finite logit

struct Sampling {
    Tensor logits;
    const SampleRequest *requests;
    SampleRow *rows;
    SampleChunk *chunks;
    int chunk_count; // in a row

    __device__ SampleChunk &chunk(int index) const {
        return chunks[static_cast<size_t>(blockIdx.x) * chunk_count + index];
    }

    __device__ float logit(int id) const {
        return f32_at(logits, blockIdx.x, id);
    }

    __device__ float top(uint64_t best) const {
        return logit(order_key_id(best)) + 0.0f;
    }
};

__device__ bool draws(const SampleRequest &request) {
    return request.given_token == CHOOSE_TOKEN && request.temperature > 0;
}

// Every thread gets the result. A kernel calls this once.
template <int THREADS> __device__ uint64_t largest_in_block(uint64_t key) {
    using Reduce = cub::BlockReduce<uint64_t, THREADS>;
    __shared__ typename Reduce::TempStorage storage;
    __shared__ uint64_t largest;
    key = Reduce(storage).Reduce(key, [](uint64_t a, uint64_t b) { return MAX(a, b); });
    if (threadIdx.x == 0)
        largest = key;
    __syncthreads();
    return largest;
}

template <int THREADS> __device__ uint64_t best_of_chunks(const Sampling &s) {
    uint64_t best = 0;
    for (int i = threadIdx.x; i < s.chunk_count; i += THREADS)
        best = max(best, s.chunk(i).best);
    return largest_in_block<THREADS>(best);
}

__global__ void __launch_bounds__(CHUNK_THREADS) survey(Sampling s) {
    await_inputs();
    uint64_t best = 0;
#pragma unroll
    for (int i = 0; i < SUM_BLOCK; i += CHUNK_THREADS) {
        int id = min(blockIdx.y * SUM_BLOCK + i + threadIdx.x, s.logits.cols - 1);
        float logit = s.logit(id);
        best = max(best, isfinite(logit) ? order_key(logit, id) : NOT_FINITE_KEY);
    }
    best = largest_in_block<CHUNK_THREADS>(best);
    if (threadIdx.x == 0)
        s.chunk(blockIdx.y).best = best;
}

// A radix select: each pass narrows the keys from `low` to `high` to one of BINS equal parts.
struct Search {
    uint64_t low, high;
    uint64_t wanted; // the amount still to be kept from this range
    bool single;     // it holds one token

    // Shared memory adds 64-bit integers only by retrying, so an amount is two words.
    struct Bin {
        uint32_t count, low_word, high_word;

        __device__ void add(uint64_t amount) {
            auto word = static_cast<uint32_t>(amount);
            uint32_t carry = word != 0 && atomicAdd(&low_word, word) > ~word;
            if (uint32_t high = static_cast<uint32_t>(amount >> 32) + carry)
                atomicAdd(&high_word, high);
        }
    };
};

// Top-k keeps a number of tokens.
struct ByCount {
    int top_k;

    __device__ void add(Search::Bin &, float) const {}

    __device__ uint64_t amount(const Search::Bin &bin) const {
        return bin.count;
    }

    __device__ uint64_t wanted(uint64_t) const {
        return top_k;
    }
};

// Top-p keeps a share of their mass.
struct ByMass {
    float top, temperature, top_p;

    __device__ void add(Search::Bin &bin, float logit) const {
        bin.add(weight_mass(exp_f32(tempered(logit, top, temperature))));
    }

    __device__ uint64_t amount(const Search::Bin &bin) const {
        return static_cast<uint64_t>(bin.high_word) << 32 | bin.low_word;
    }

    __device__ uint64_t wanted(uint64_t total) const {
        return nucleus_mass(total, top_p);
    }
};

struct FilterShared {
    using Scan = cub::BlockScan<uint64_t, FILTER_THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    Search::Bin bins[BINS]; // from the highest keys down
    Search search;
    Scan::TempStorage scan;
};

template <class Measure>
__device__ void fill_bins(Search::Bin *bins, const Sampling &s, const Search &search, int shift,
                          Measure measure) {
    constexpr int BATCH = 8; // loads under way together
    for (int i = threadIdx.x; i < BINS; i += FILTER_THREADS)
        bins[i] = {};
    __syncthreads();
    for (int first = threadIdx.x; first < s.logits.cols; first += BATCH * FILTER_THREADS) {
        float logits[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            logits[i] = s.logit(min(first + i * FILTER_THREADS, s.logits.cols - 1));
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            int id = first + i * FILTER_THREADS;
            uint64_t key = order_key(logits[i], id);
            if (id < s.logits.cols && key >= search.low && key <= search.high) {
                Search::Bin &bin = bins[(search.high - key) >> shift];
                atomicAdd(&bin.count, 1);
                measure.add(bin, logits[i]);
            }
        }
    }
    __syncthreads();
}

// The part of the range in which the amount from the top reaches what is wanted.
template <class Measure>
__device__ Search narrow(FilterShared &shared, const Search &search, int shift, Measure measure) {
    constexpr int OWN = BINS / FILTER_THREADS;
    uint64_t amounts[OWN], above[OWN], total;
    for (int i = 0; i < OWN; i++)
        amounts[i] = measure.amount(shared.bins[threadIdx.x * OWN + i]);
    FilterShared::Scan(shared.scan).ExclusiveSum(amounts, above, total);
    uint64_t wanted = search.wanted > 0 ? search.wanted : measure.wanted(total);
    for (int i = 0; i < OWN; i++)
        if (above[i] < wanted && wanted <= above[i] + amounts[i]) {
            uint64_t bin = threadIdx.x * OWN + i, high = search.high - (bin << shift);
            uint64_t width = min(high - search.low, (uint64_t{1} << shift) - 1);
            shared.search = {high - width, high, wanted - above[i], shared.bins[bin].count == 1};
        }
    __syncthreads();
    return shared.search;
}

// A key that parts the tokens that `measure` keeps from the rest, among keys from `low` to `high`.
template <class Measure>
__device__ uint64_t lowest_kept(FilterShared &shared, const Sampling &s, uint64_t low,
                                uint64_t high, Measure measure) {
    Search search = {low, high, 0, false};
    while (!search.single && search.low < search.high) {
        int shift = max(64 - __clzll(search.high - search.low) - DIGIT_BITS, 0);
        if (threadIdx.x == 0) // ends the search if a request outside its range matches no bin
            shared.search = {search.low, search.high, 0, true};
        fill_bins(shared.bins, s, search, shift, measure);
        search = narrow(shared, search, shift, measure);
        __syncthreads();
    }
    return search.low;
}

__global__ void __launch_bounds__(FILTER_THREADS) filter(Sampling s) {
    __shared__ FilterShared shared;
    await_inputs();
    SampleRequest request = s.requests[blockIdx.x];
    uint64_t best = best_of_chunks<FILTER_THREADS>(s), lowest = 0;
    if (best != NOT_FINITE_KEY && draws(request)) {
        if (request.top_k > 0 && request.top_k < s.logits.cols)
            lowest = lowest_kept(shared, s, lowest, best, ByCount{request.top_k});
        if (request.top_p < 1)
            lowest = lowest_kept(shared, s, lowest, best,
                                 ByMass{s.top(best), request.temperature, request.top_p});
    }
    if (threadIdx.x == 0)
        s.rows[blockIdx.x] = {best, lowest};
}

__global__ void __launch_bounds__(CHUNK_THREADS) weigh(Sampling s) {
    __shared__ float weights[SUM_BLOCK];
    await_inputs();
    SampleRequest request = s.requests[blockIdx.x];
    SampleRow row = s.rows[blockIdx.x];
    if (row.best == NOT_FINITE_KEY)
        return;
    int first = blockIdx.y * SUM_BLOCK + threadIdx.x * 4;
    float top = s.top(row.best);
    RandomWords words = random_block(request.source, draw_block(request.position, first));
    uint64_t winner = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int id = first + i;
        float logit = s.logit(min(id, s.logits.cols - 1)), weight = exp_f32(logit - top);
        if (draws(request) && id < s.logits.cols) {
            bool kept = order_key(logit, id) >= row.lowest_kept;
            float processed = kept ? exp_f32(tempered(logit, top, request.temperature)) : 0;
            winner = max(winner, order_key(larger(-1, race_score(processed, words.word[i])), id));
            weight = request.processed ? processed : weight;
        }
        weights[id % SUM_BLOCK] = id < s.logits.cols ? weight : 0;
    }
    winner = largest_in_block<CHUNK_THREADS>(winner); // its barrier covers the weights too
    if (threadIdx.x < WARP) {
        float sum = block_sum(weights);
        if (threadIdx.x == 0)
            s.chunk(blockIdx.y) = {winner, sum};
    }
}

// The first thread gets the sum.
__device__ float sum_of_chunks(const Sampling &s) {
    __shared__ float sums[LARGEST_VOCABULARY / SUM_BLOCK];
    for (int i = threadIdx.x; i < s.chunk_count; i += CHUNK_THREADS)
        sums[i] = s.chunk(i).sum;
    __syncthreads();
    float total = 0;
    if (threadIdx.x == 0)
        for (int i = 0; i < s.chunk_count; i++)
            total += sums[i];
    return total;
}

__global__ void __launch_bounds__(CHUNK_THREADS) finish(Sampling s, SampleResult *results) {
    await_inputs();
    SampleRequest request = s.requests[blockIdx.x];
    uint64_t best = s.rows[blockIdx.x].best, winner = best_of_chunks<CHUNK_THREADS>(s);
    float total = sum_of_chunks(s);
    if (threadIdx.x != 0)
        return;
    if (best == NOT_FINITE_KEY) {
        results[blockIdx.x] = {NOT_FINITE, 0};
        return;
    }
    bool given = request.given_token != CHOOSE_TOKEN;
    int token = given ? request.given_token : order_key_id(draws(request) ? winner : best);
    float logit = s.logit(token), top = s.top(best), logprob = 0;
    if (given || !request.processed)
        logprob = logit - top - log_f32(total);
    else if (draws(request))
        logprob = tempered(logit, top, request.temperature) - log_f32(total);
    results[blockIdx.x] = {token, logprob};
}

} // namespace

bool sample_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error) {
    size_t rows = k->limits.sample_rows, chunks = CEIL_DIV(k->limits.vocabulary, SUM_BLOCK);
    return alloc_on_device(k, arena, workspace->sample_rows, rows, error) &&
           alloc_on_device(k, arena, workspace->sample_chunks, rows * chunks, error);
}

void cuda_sample(const Kernels *k, SampleResult *results, Tensor logits,
                 const SampleRequest *requests) {
    if (logits.cols == 0)
        return;
    Sampling s = {logits, requests, workspace_of(k).sample_rows, workspace_of(k).sample_chunks,
                  CEIL_DIV(logits.cols, SUM_BLOCK)};
    Grid by_chunk = {dim3(logits.rows, s.chunk_count), CHUNK_THREADS};
    launch(k, survey, by_chunk, s);
    launch(k, filter, {dim3(logits.rows), FILTER_THREADS}, s);
    launch(k, weigh, by_chunk, s);
    launch(k, finish, {dim3(logits.rows), CHUNK_THREADS}, s, results);
}
