#include "integration/gaps.h"

#include "base/json_write.h"

#include <math.h>

static void add_gap(Gaps *gaps, Gap gap) {
    double log_ratio = (double)gap.ours - gap.theirs;
    gap.size = fabs(log_ratio);
    gaps->tokens++;
    if (gap.size == 0)
        return;
    if (gaps->differing++ == 0)
        gaps->first = gap;
    if (gap.size > gaps->largest.size)
        gaps->largest = gap;
    gaps->size_sum += gap.size;
    // k3: never negative, and for tokens drawn from theirs its mean is KL(theirs || ours).
    gaps->kl_sum += expm1(log_ratio) - log_ratio;
}

static double mean(double sum, const Gaps *gaps) {
    return gaps->tokens > 0 ? sum / (double)gaps->tokens : NAN;
}

static void write_gap(const char *key, Gap gap, Buffer *out) {
    buffer_printf(out, ", \"%s\": %s", key, gap.size > 0 ? "" : "null");
    if (gap.size == 0)
        return;
    buffer_printf(out, "{\"response\": %d, \"step\": %d, \"token\": %d, \"theirs\": ", gap.response,
                  gap.step, gap.token);
    json_write_float(out, gap.theirs);
    buffer_printf(out, ", \"ours\": ");
    json_write_float(out, gap.ours);
    buffer_printf(out, ", \"gap\": ");
    json_write_double(out, gap.size);
    buffer_printf(out, "}");
}

static void write_gaps(const Gaps *gaps, Buffer *out) {
    buffer_printf(out, "\"tokens\": %" PRId64 ", \"differing_tokens\": %" PRId64, gaps->tokens,
                  gaps->differing);
    write_gap("first_gap", gaps->first, out);
    write_gap("largest_gap", gaps->largest, out);
    buffer_printf(out, ", \"mean_gap\": ");
    json_write_double(out, mean(gaps->size_sum, gaps));
    buffer_printf(out, ", \"kl\": ");
    json_write_double(out, mean(gaps->kl_sum, gaps));
}

static void write_response(ForeignEntry entry, const Engine *engine, int index, Gaps *overall,
                           Buffer *out) {
    const Response *response = &engine->responses[index];
    Text id = engine->workload->requests[index].id;
    int first = response->count - entry.count;
    Gaps gaps = {0};
    for (int i = first; i < response->count; i++) {
        Gap gap = {index, i + 1, response->ids[i], entry.logprobs[i - first],
                   response->logprobs[i]};
        add_gap(&gaps, gap);
        add_gap(overall, gap);
    }
    buffer_printf(out, "%s\n  {\"response_idx\": %d, ", index ? "," : "", index);
    if (id.size > 0)
        buffer_printf(out, "\"id\": %s, ", id.data);
    write_gaps(&gaps, out);
    buffer_printf(out, ", \"logprobs\": ");
    json_write_floats(out, response->logprobs + first, (size_t)entry.count);
    buffer_printf(out, "}");
}

Gaps gaps_write_report(const ForeignLogprobs *foreign, const Engine *engine, Buffer *out) {
    Gaps overall = {0};
    buffer_printf(out, "{\"responses\": [");
    for (int i = 0; i < engine->workload->count; i++)
        write_response(foreign->entries[i], engine, i, &overall, out);
    buffer_printf(out, "],\n \"overall\": {");
    write_gaps(&overall, out);
    buffer_printf(out,
                  "},\n \"kl_estimator\": \"k3\", \"theirs_processed\": %s,\n \"scored_with\": {",
                  foreign->processed ? "true" : "false");
    result_write_settings(engine, out);
    buffer_printf(out, "}}\n");
    return overall;
}

static void describe_gap(const char *label, Gap gap, Buffer *out) {
    buffer_printf(out, "%s gap: %.3g at response %d, step %d, token %d (theirs %.9g, ours %.9g)\n",
                  label, gap.size, gap.response, gap.step, gap.token, gap.theirs, gap.ours);
}

void gaps_write_summary(const Gaps *gaps, Buffer *out) {
    buffer_printf(out, "%" PRId64 " of %" PRId64 " log-probabilities differ", gaps->differing,
                  gaps->tokens);
    if (gaps->differing == 0)
        return;
    buffer_printf(out, "\n");
    describe_gap("first", gaps->first, out);
    describe_gap("largest", gaps->largest, out);
    buffer_printf(out, "mean gap: %.3g; KL(theirs || ours) by the k3 estimator: %.3g nats a token",
                  mean(gaps->size_sum, gaps), mean(gaps->kl_sum, gaps));
}
