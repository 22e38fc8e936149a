#include "model/weight_list.h"

#include "base/digest.h"
#include "base/numbers.h"

#include <stdio.h>

#define THREE_DEVIATIONS 0.9973002f

// A bias has no name of its own.
static const char *const module_names[] = {
    [WEIGHT_EMBEDDING] = "model.embed_tokens",
    [WEIGHT_ATTENTION_NORM] = "input_layernorm",
    [WEIGHT_QUERY] = "self_attn.q_proj",
    [WEIGHT_KEY] = "self_attn.k_proj",
    [WEIGHT_VALUE] = "self_attn.v_proj",
    [WEIGHT_QUERY_NORM] = "self_attn.q_norm",
    [WEIGHT_KEY_NORM] = "self_attn.k_norm",
    [WEIGHT_OUTPUT] = "self_attn.o_proj",
    [WEIGHT_MLP_NORM] = "post_attention_layernorm",
    [WEIGHT_GATE] = "mlp.gate_proj",
    [WEIGHT_UP] = "mlp.up_proj",
    [WEIGHT_DOWN] = "mlp.down_proj",
    [WEIGHT_FINAL_NORM] = "model.norm",
    [WEIGHT_HEAD] = "lm_head",
};

WeightKind weight_without_bias(WeightKind kind) {
    return module_names[kind] ? kind : kind - 1;
}

bool weight_exists(const ModelConfig *config, WeightKind kind) {
    switch (kind) {
    case WEIGHT_QUERY_BIAS:
    case WEIGHT_KEY_BIAS:
    case WEIGHT_VALUE_BIAS:
        return config->family.qkv_bias;
    case WEIGHT_QUERY_NORM:
    case WEIGHT_KEY_NORM:
        return config->family.head_norms;
    case WEIGHT_OUTPUT_BIAS:
        return config->family.output_bias;
    case WEIGHT_GATE_BIAS:
    case WEIGHT_UP_BIAS:
    case WEIGHT_DOWN_BIAS:
        return config->family.mlp_bias;
    default:
        return kind != WEIGHT_HEAD || !config->tied;
    }
}

static int kinds_before(const ModelConfig *config, WeightKind end) {
    int count = 0;
    for (WeightKind kind = 0; kind < end; kind++)
        count += weight_exists(config, kind);
    return count;
}

static int weights_in_layer(const ModelConfig *config) {
    return kinds_before(config, WEIGHT_FINAL_NORM) - 1;
}

int weight_count(const ModelConfig *config) {
    return weight_index(config, WEIGHT_HEAD, 0) + !config->tied;
}

int weight_index(const ModelConfig *config, WeightKind kind, int layer) {
    if (kind == WEIGHT_EMBEDDING)
        return 0;
    return kinds_before(config, kind) +
           weights_in_layer(config) * (kind >= WEIGHT_FINAL_NORM ? config->layers - 1 : layer);
}

static void set_shape(ModelShape shape, WeightKind kind, WeightSpec *spec) {
    int queries = shape.heads * shape.head_size, keys = shape.kv_heads * shape.head_size;
    const struct {
        int rows, cols; // no rows for a norm
    } shapes[] = {
        [WEIGHT_EMBEDDING] = {shape.vocabulary, shape.hidden},
        [WEIGHT_ATTENTION_NORM] = {0, shape.hidden},
        [WEIGHT_QUERY] = {queries, shape.hidden},
        [WEIGHT_KEY] = {keys, shape.hidden},
        [WEIGHT_VALUE] = {keys, shape.hidden},
        [WEIGHT_QUERY_NORM] = {0, shape.head_size},
        [WEIGHT_KEY_NORM] = {0, shape.head_size},
        [WEIGHT_OUTPUT] = {shape.hidden, queries},
        [WEIGHT_MLP_NORM] = {0, shape.hidden},
        [WEIGHT_GATE] = {shape.ffn, shape.hidden},
        [WEIGHT_UP] = {shape.ffn, shape.hidden},
        [WEIGHT_DOWN] = {shape.hidden, shape.ffn},
        [WEIGHT_FINAL_NORM] = {0, shape.hidden},
        [WEIGHT_HEAD] = {shape.vocabulary, shape.hidden},
    };
    spec->is_vector = spec->is_bias || shapes[kind].rows == 0;
    spec->rows = MAX(shapes[kind].rows, 1);
    spec->cols = spec->is_bias ? 1 : shapes[kind].cols;
}

WeightSpec weight_spec(const ModelConfig *config, int index) {
    int per_layer = weights_in_layer(config);
    WeightSpec spec = {index, .layer = MIN(MAX(index - 1, 0) / per_layer, config->layers - 1)};
    for (int left = index - spec.layer * per_layer; left > 0 && spec.kind < WEIGHT_HEAD;)
        left -= weight_exists(config, ++spec.kind);
    WeightKind module = weight_without_bias(spec.kind);
    spec.is_bias = module != spec.kind;
    set_shape(config->shape, module, &spec);
    if (module == WEIGHT_EMBEDDING || module >= WEIGHT_FINAL_NORM)
        snprintf(spec.name, sizeof spec.name, "%s.weight", module_names[module]);
    else
        snprintf(spec.name, sizeof spec.name, "model.layers.%d.%s.%s", spec.layer,
                 module_names[module], spec.is_bias ? "bias" : "weight");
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
