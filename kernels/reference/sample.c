#include "kernels/reference/reference.h"

#include <stdlib.h>

static int descending(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a < b) - (a > b);
}

// How many tokens of `order` survive top-k and then top-p.
static int count_kept(const uint64_t *order, const float *weights, int count,
                      SampleRequest request) {
    if (request.top_k > 0 && request.top_k < count)
        count = request.top_k;
    if (request.top_p >= 1)
        return count;
    uint64_t total = 0, so_far = 0;
    for (int i = 0; i < count; i++)
        total += weight_mass(weights[order_key_id(order[i])]);
    int kept = 0;
    while (so_far < nucleus_mass(total, request.top_p))
        so_far += weight_mass(weights[order_key_id(order[kept++])]);
    return kept;
}

static SampleResult draw(const ReferenceWorkspace *work, const float *logits, int count, float top,
                         SampleRequest request) {
    float *weights = work->row;
    for (int id = 0; id < count; id++)
        weights[id] = exp_f32(tempered(logits[id], top, request.temperature));
    for (int i = count_kept(work->order, weights, count, request); i < count; i++)
        weights[order_key_id(work->order[i])] = 0;
    int32_t winner = 0;
    float best = -1;
    for (int32_t id = 0; id < count; id++) {
        uint32_t word = random_block(request.source, draw_block(request.position, id)).word[id % 4];
        if (race_score(weights[id], word) > best) {
            best = race_score(weights[id], word);
            winner = id;
        }
    }
    return (SampleResult){winner, tempered(logits[winner], top, request.temperature) -
                                      log_f32(reference_sum(weights, count))};
}

static SampleResult sample_row(const ReferenceWorkspace *work, const float *logits, int count,
                               SampleRequest request) {
    for (int32_t id = 0; id < count; id++) {
        if (!isfinite(logits[id]))
            return (SampleResult){NOT_FINITE, 0};
        work->order[id] = order_key(logits[id], id);
    }
    qsort(work->order, (size_t)count, sizeof *work->order, descending);
    SampleResult result = {order_key_id(work->order[0]), 0};
    float top = logits[result.token] + 0.0f;
    if (request.given_token != CHOOSE_TOKEN)
        result.token = request.given_token;
    else if (request.temperature > 0)
        result = draw(work, logits, count, top, request);
    if (request.given_token != CHOOSE_TOKEN || !request.processed) {
        for (int id = 0; id < count; id++)
            work->row[id] = exp_f32(logits[id] - top);
        result.logprob = logits[result.token] - top - log_f32(reference_sum(work->row, count));
    }
    return result;
}

void reference_sample(const Kernels *k, SampleResult *results, Tensor logits,
                      const SampleRequest *requests) {
    for (int row = 0; row < logits.rows; row++, progress_note())
        results[row] =
            sample_row(k->workspace, tensor_at(logits, row, 0), logits.cols, requests[row]);
}
