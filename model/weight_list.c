#include "model/weight_list.h"

#include "base/digest.h"
#include "base/numbers.h"

#include <stdio.h>

enum { WEIGHTS_PER_LAYER = WEIGHT_DOWN - WEIGHT_EMBEDDING };

#define THREE_DEVIATIONS 0.9973002f

static const char *const module_names[] = {
    [WEIGHT_EMBEDDING] = "model.embed_tokens",
    [WEIGHT_ATTENTION_NORM] = "input_layernorm",
    [WEIGHT_QUERY] = "self_attn.q_proj",
    [WEIGHT_KEY] = "self_attn.k_proj",
    [WEIGHT_VALUE] = "self_attn.v_proj",
    [WEIGHT_OUTPUT] = "self_attn.o_proj",
    [WEIGHT_MLP_NORM] = "post_attention_layernorm",
    [WEIGHT_GATE] = "mlp.gate_proj",
    [WEIGHT_UP] = "mlp.up_proj",
    [WEIGHT_DOWN] = "mlp.down_proj",
    [WEIGHT_FINAL_NORM] = "model.norm",
    [WEIGHT_HEAD] = "lm_head",
};

int weight_count(const ModelConfig *config) {
    return weight_index(config, WEIGHT_HEAD, 0) + !config->tied;
}

int weight_index(const ModelConfig *config, WeightKind kind, int layer) {
    if (kind == WEIGHT_EMBEDDING)
        return 0;
    return (int)kind + WEIGHTS_PER_LAYER * (kind > WEIGHT_DOWN ? config->layers - 1 : layer);
}

WeightSpec weight_spec(const ModelConfig *config, int index) {
    int layer = MIN(MAX(index - 1, 0) / WEIGHTS_PER_LAYER, config->layers - 1);
    WeightKind kind = (WeightKind)(index - layer * WEIGHTS_PER_LAYER);
    ModelShape shape = config->shape;
    int queries = shape.heads * shape.head_size, keys = shape.kv_heads * shape.head_size;
    const int rows[WEIGHT_HEAD + 1] = {[WEIGHT_EMBEDDING] = shape.vocabulary,
                                       [WEIGHT_QUERY] = queries,
                                       [WEIGHT_KEY] = keys,
                                       [WEIGHT_VALUE] = keys,
                                       [WEIGHT_OUTPUT] = shape.hidden,
                                       [WEIGHT_GATE] = shape.ffn,
                                       [WEIGHT_UP] = shape.ffn,
                                       [WEIGHT_DOWN] = shape.hidden,
                                       [WEIGHT_HEAD] = shape.vocabulary};
    WeightSpec spec = {index,
                       kind,
                       layer,
                       .is_vector = rows[kind] == 0,
                       .rows = MAX(rows[kind], 1),
                       .cols = shape.hidden};
    if (kind == WEIGHT_OUTPUT || kind == WEIGHT_DOWN)
        spec.cols = kind == WEIGHT_OUTPUT ? queries : shape.ffn;
    if (kind == WEIGHT_EMBEDDING || kind > WEIGHT_DOWN)
        snprintf(spec.name, sizeof spec.name, "%s.weight", module_names[kind]);
    else
        snprintf(spec.name, sizeof spec.name, "model.layers.%d.%s.weight", layer,
                 module_names[kind]);
    return spec;
}

NormalFill weight_distribution(const ModelConfig *config, const WeightSpec *spec, uint64_t seed) {
    NormalFill fill = {.source = {seed, digest_bytes(spec->name, strlen(spec->name), 0)},
                       .stride = (uint64_t)spec->cols,
                       .deviation = 0.02f,
                       .coverage = 1};
    if (spec->kind == WEIGHT_HEAD) {
        fill.deviation = 1.0f / sqrtf((float)spec->cols);
        fill.coverage = THREE_DEVIATIONS;
    } else if (spec->kind == WEIGHT_EMBEDDING && !config->tied) {
        fill.deviation = 1; // tied, a token this large would mostly predict itself
    } else if (spec->kind == WEIGHT_OUTPUT || spec->kind == WEIGHT_UP ||
               spec->kind == WEIGHT_DOWN) {
        fill.deviation /= sqrtf(2.0f * (float)(spec->layer + 1));
    }
    return fill;
}
