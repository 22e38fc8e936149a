// Sampling without a sort: a filter only has to find the last token that it keeps.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/rows.h"

enum { BUCKETS = 1024, SCAN_CHUNK = 32, RACE_CHUNK = 128 };

typedef struct {
    const float *logits;
    int count;
    int32_t lowest, highest; // bounds on the ranks of the candidates' logits
    float *weights;
    int32_t *candidates;
} Distribution;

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

// Makes candidates of the tokens whose logit reaches `least`, and returns their number.
static int collect(Distribution *d, float least) {
    int count = 0;
    d->lowest = MAX(d->lowest, logit_rank(least));
    for (int first = 0; first < d->count; first += SCAN_CHUNK) {
        const float *logits = d->logits + first;
        int length = MIN(SCAN_CHUNK, d->count - first), wanted = 0;
        for (int i = 0; i < length; i++)
            wanted += logits[i] >= least;
        for (int i = 0, end = count + wanted; count < end; i++) {
            d->candidates[count] = first + i;
            count += logits[i] >= least;
        }
    }
    return count;
}

// A logit that at least `top_k` tokens reach: the least of the maxima of so many disjoint sets.
static float top_k_floor(Distribution d, int top_k) {
    float maxima[BUCKETS], least = INFINITY;
    int sets = ROUND_UP(top_k, SCAN_CHUNK);
    if (sets > BUCKETS || sets > d.count)
        return -INFINITY;
    memcpy(maxima, d.logits, sets * sizeof *maxima);
    for (int first = sets; first + sets <= d.count; first += sets)
        for (int i = 0; i < sets; i++)
            maxima[i] = larger(maxima[i], d.logits[first + i]);
    for (int i = 0; i < sets; i++)
        least = MIN(least, maxima[i]);
    return least;
}

// Returns the logit of the last token kept.
static float keep_top_k(Distribution d, int top_k) {
    int count = collect(&d, top_k_floor(d, top_k));
    int32_t last = last_kept(d, count, top_k, false);
    drop_after(d, last);
    return d.logits[last];
}

// The sum of weight_mass over all tokens, in two halves that fit 32-bit lanes.
static uint64_t total_mass(Distribution d) {
    uint64_t total = 0;
    for (int first = 0; first < d.count; first += SUM_BLOCK) {
        int32_t high = 0, low = 0;
        for (int id = first, end = MIN(first + SUM_BLOCK, d.count); id < end; id++) {
            float scaled = d.weights[id] * 0x1p20f;
            high += (int32_t)scaled;
            low += (int32_t)((scaled - (float)(int32_t)scaled) * 0x1p20f);
        }
        total += ((uint64_t)high << 20) + (uint64_t)low;
    }
    return total;
}

// No token below `least` has any weight.
static void keep_top_p(Distribution d, SampleRequest request, float least) {
    uint64_t total = total_mass(d), needed = nucleus_mass(total, request.top_p), found = 0;
    // Tokens under this weight cannot fill what top-p leaves out. Its logit is rounded, so it is
    // only a guess, and is checked.
    float negligible = (1 - request.top_p) * (float)total * 0x1p-40f / (float)d.count;
    float guess = value_of_rank(d.highest) + request.temperature * log_f32(negligible);
    Distribution likely = d;
    int count = collect(&likely, larger(least, guess));
    for (int i = 0; i < count; i++)
        found += amount(d, d.candidates[i], true);
    if (found >= needed)
        d = likely;
    else
        count = collect(&d, least);
    drop_after(d, last_kept(d, count, needed, true));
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
    float least = -INFINITY;
    if (request.top_k > 0 && request.top_k < d.count)
        least = keep_top_k(d, request.top_k);
    if (request.top_p < 1)
        keep_top_p(d, request, least);
    return race(d, request);
}

static SampleResult sample_row(Distribution d, SampleRequest request) {
    Extremes extremes = find_extremes(d.logits, d.count);
    if (!all_finite(extremes))
        return (SampleResult){NOT_FINITE, 0};
    d.lowest = extremes.lowest;
    d.highest = extremes.highest;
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
