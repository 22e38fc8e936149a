// Sampling without a sort: a filter only has to find the last token that it keeps.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/rows.h"

enum { BUCKETS = 1024, RACE_CHUNK = 256 };

typedef struct {
    const float *logits;
    int count;
    int32_t lowest, highest; // the logits' ranks
    float *weights;
    int32_t *candidates;
} Distribution;

TEMPLATE int32_t logit_rank(float logit) {
    return rank_of(logit + 0.0f);
}

// Returns whether all logits are finite.
static bool find_extremes(Distribution *d) {
    int32_t lowest = INT32_MAX, highest = INT32_MIN;
    for (int id = 0; id < d->count; id++) {
        int32_t rank = logit_rank(d->logits[id]);
        lowest = MIN(lowest, rank);
        highest = MAX(highest, rank);
    }
    d->lowest = lowest;
    d->highest = highest;
    return lowest > rank_of(-INFINITY) && highest < rank_of(INFINITY);
}

// The first index of a value that is there.
static int find_value(const float *values, int count, float value) {
    int found = count;
    for (int i = 0; i < count; i++) {
        int index = values[i] == value ? i : count;
        found = MIN(found, index);
    }
    return found;
}

static void set_weights(Distribution d, float temperature) {
    float top = value_of_rank(d.highest);
    for (int id = 0; id < d.count; id++)
        d.weights[id] = exp_f32(tempered(d.logits[id], top, temperature));
}

static float log_total_weight(Distribution d) {
    float total = 0;
    for (int first = 0; first < d.count; first += SUM_BLOCK)
        total += sum_block(d.weights + first, MIN(SUM_BLOCK, d.count - first));
    return log_f32(total);
}

// How far a token's logit lies below the largest, in ranks.
TEMPLATE uint32_t distance(Distribution d, int32_t id) {
    return (uint32_t)d.highest - (uint32_t)logit_rank(d.logits[id]);
}

TEMPLATE uint64_t amount(Distribution d, int32_t id, bool by_mass) {
    return by_mass ? weight_mass(d.weights[id]) : 1;
}

// Goes down the order of the `count` candidates, which ascend by id, and returns the one at which
// their number or mass reaches `needed`. Each round keeps only the bucket of distances it lies in.
TEMPLATE int32_t last_kept(Distribution d, int count, uint64_t needed, bool by_mass) {
    uint32_t nearest = 0, span = (uint32_t)d.highest - (uint32_t)d.lowest;
    while (span > 0) {
        int shift = MAX(0, __builtin_clz(BUCKETS - 1) - __builtin_clz(span));
        uint64_t totals[BUCKETS] = {0};
        for (int i = 0; i < count; i++)
            totals[(distance(d, d.candidates[i]) - nearest) >> shift] +=
                amount(d, d.candidates[i], by_mass);
        uint32_t bucket = 0;
        for (; totals[bucket] < needed; bucket++)
            needed -= totals[bucket];
        nearest += bucket << shift;
        span = MIN((1U << shift) - 1, span - (bucket << shift));
        int left = 0;
        for (int i = 0; i < count; i++) {
            int32_t id = d.candidates[left] = d.candidates[i];
            left += distance(d, id) - nearest <= span;
        }
        count = left;
    }
    const int32_t *tied = d.candidates;
    for (; amount(d, *tied, by_mass) < needed; tied++)
        needed -= amount(d, *tied, by_mass);
    return *tied;
}

static void drop_after(Distribution d, int32_t last) {
    float least = d.logits[last];
    for (int id = 0; id <= last; id++) {
        float weight = d.weights[id];
        d.weights[id] = d.logits[id] >= least ? weight : 0;
    }
    for (int id = last + 1; id < d.count; id++) {
        float weight = d.weights[id];
        d.weights[id] = d.logits[id] > least ? weight : 0;
    }
}

static void keep_top_k(Distribution d, int top_k) {
    for (int id = 0; id < d.count; id++)
        d.candidates[id] = id;
    drop_after(d, last_kept(d, d.count, top_k, false));
}

static void keep_top_p(Distribution d, float top_p) {
    uint64_t total = 0;
    int count = 0;
    for (int id = 0; id < d.count; id++) {
        uint64_t mass = weight_mass(d.weights[id]);
        total += mass;
        d.candidates[count] = id;
        count += mass > 0;
    }
    drop_after(d, last_kept(d, count, nucleus_mass(total, top_p), true));
}

// For values that are not negative.
static float largest(const float *values, int count) {
    int32_t top = 0;
    for (int i = 0; i < count; i++) {
        int32_t bits = (int32_t)bits_of(values[i]);
        top = MAX(top, bits);
    }
    return float_of((uint32_t)top);
}

static int32_t race(Distribution d, SampleRequest request) {
    // No score passes its weight by more than this, so most chunks need no random numbers.
    const float most_luck = 2 * race_score(1, 0);
    int32_t winner = 0;
    float best = 0;
    for (int first = 0; first < d.count; first += RACE_CHUNK) {
        _Alignas(Vector) uint32_t words[RACE_CHUNK];
        _Alignas(Vector) float scores[RACE_CHUNK];
        const float *weights = d.weights + first;
        int count = MIN(RACE_CHUNK, d.count - first);
        if (largest(weights, count) * most_luck <= best)
            continue;
        random_words(words, request.source, draw_block(request.position, first),
                     CEIL_DIV(count, 4));
        for (int i = 0; i < count; i++)
            scores[i] = race_score(weights[i], words[i]);
        float top = largest(scores, count);
        if (top > best) {
            best = top;
            winner = first + find_value(scores, count, top);
        }
    }
    return winner;
}

static int32_t draw(Distribution d, SampleRequest request) {
    if (request.top_k > 0 && request.top_k < d.count)
        keep_top_k(d, request.top_k);
    if (request.top_p < 1)
        keep_top_p(d, request.top_p);
    return race(d, request);
}

static SampleResult sample_row(Distribution d, SampleRequest request) {
    if (!find_extremes(&d))
        return (SampleResult){NOT_FINITE, 0};
    float top = value_of_rank(d.highest), log_total = 0;
    int32_t token = request.given_token;
    bool processed = request.processed && token == CHOOSE_TOKEN;
    if (!processed) {
        set_weights(d, 1);
        log_total = log_total_weight(d);
    }
    if (token == CHOOSE_TOKEN && request.temperature > 0) {
        if (processed || request.temperature != 1)
            set_weights(d, request.temperature);
        token = draw(d, request);
        if (processed)
            return (SampleResult){token, tempered(d.logits[token], top, request.temperature) -
                                             log_total_weight(d)};
    } else if (token == CHOOSE_TOKEN)
        token = find_value(d.logits, d.count, top);
    return (SampleResult){token, processed ? 0 : d.logits[token] - top - log_total};
}

typedef struct {
    const Workspace *workspace;
    SampleResult *results;
    Tensor logits;
    const SampleRequest *requests;
} Sample;

// A task owns a part of the workspace, which need not have one for every thread.
static void sample_task(const void *context, int index, int thread) {
    (void)thread;
    const Sample *job = context;
    size_t offset = (size_t)index * job->logits.cols;
    for (int row = index; row < job->logits.rows; row += job->workspace->sample_tasks) {
        Distribution d = {.logits = tensor_at(job->logits, row, 0),
                          .count = job->logits.cols,
                          .weights = job->workspace->weights + offset,
                          .candidates = job->workspace->candidates + offset};
        job->results[row] = sample_row(d, job->requests[row]);
    }
}

void cpu_sample(const Kernels *k, SampleResult *results, Tensor logits,
                const SampleRequest *requests) {
    Sample job = {k->workspace, results, logits, requests};
    threads_run(k->device->threads, MIN(logits.rows, job.workspace->sample_tasks), sample_task,
                &job);
}
