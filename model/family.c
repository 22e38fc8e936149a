#include "model/family.h"

#include "base/digest.h"
#include "base/numbers.h"

#include <limits.h>

enum { USUAL_WINDOW = 4096, USUAL_FULL_LAYERS = 28 }; // transformers' defaults

static const struct {
    const char *model_type, *architecture;
    int context, kv_heads, head_size; // where config.json is silent; 0 if the shape gives them
} families[] = {
    [FAMILY_LLAMA] = {"llama", "LlamaForCausalLM", 2048},
    [FAMILY_MISTRAL] = {"mistral", "MistralForCausalLM", 131072, 8},
    [FAMILY_QWEN2] = {"qwen2", "Qwen2ForCausalLM", 32768, 32},
    [FAMILY_QWEN3] = {"qwen3", "Qwen3ForCausalLM", 32768, 32, 128},
};

static const char *const layer_types[] = {"full_attention", "sliding_attention"};

static bool read_kind(const Value *root, FamilyKind *kind, Error *error) {
    const Value *type = value_find(root, "model_type");
    TRY(value_expect(type, "model_type", VALUE_STRING, error));
    const Value *quantization = value_find(root, "quantization_config");
    Text method = text_of("unknown method");
    TRY(field_text(quantization, "quant_method", &method, error));
    if (quantization)
        return BAD_INPUT(error,
                         "this %s model is quantized (quantization_config: %s); use its bf16, f16 "
                         "or f32 weights",
                         type->text.data, method.data);
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (text_is(type->text, families[i].model_type)) {
            *kind = (FamilyKind)i;
            return true;
        }
    return BAD_INPUT(
        error,
        "the architecture '%s' is not supported; model_type must be llama, mistral, qwen2 or qwen3",
        type->text.data);
}

static bool refuse_variants(const Value *root, Error *error) {
    Text activation = text_of("silu");
    bool causal = true, multimodal = false;
    TRY(field_text(root, "hidden_act", &activation, error) &&
        field_bool(root, "is_causal", &causal, error) &&
        field_bool(root, "use_mrope", &multimodal, error));
    if (!text_is(activation, "silu") && !text_is(activation, "swish"))
        return BAD_INPUT(error, "hidden_act '%s' is not supported; it must be silu",
                         activation.data);
    if (!causal)
        return BAD_INPUT(error, "is_causal is false, and only causal attention is supported");
    if (value_find(root, "per_layer_config"))
        return BAD_INPUT(error, "per_layer_config is not supported");
    return !multimodal || BAD_INPUT(error, "use_mrope is not supported");
}

bool family_from_config(const Value *root, Family *family, Error *error) {
    *family = (Family){0};
    bool attention_bias = false, mlp_bias = false;
    double dropout = 0;
    TRY(read_kind(root, &family->kind, error) && refuse_variants(root, error) &&
        field_bool(root, "attention_bias", &attention_bias, error) &&
        field_bool(root, "mlp_bias", &mlp_bias, error) &&
        field_real(root, "attention_dropout", &dropout, error));
    FamilyKind kind = family->kind;
    family->output_bias = attention_bias && (kind == FAMILY_LLAMA || kind == FAMILY_QWEN3);
    family->qkv_bias = family->output_bias || kind == FAMILY_QWEN2;
    family->mlp_bias = mlp_bias && kind == FAMILY_LLAMA;
    family->head_norms = kind == FAMILY_QWEN3;
    family->drops_attention = dropout != 0;
    return true;
}

void family_default_heads(const Family *family, const Value *root, ModelShape *shape) {
    int kv_heads = families[family->kind].kv_heads, head_size = families[family->kind].head_size;
    shape->kv_heads =
        kv_heads && !field_is_null(root, "num_key_value_heads") ? kv_heads : shape->heads;
    shape->head_size = head_size ? head_size : shape->hidden / shape->heads;
}

int family_default_context(const Family *family) {
    return families[family->kind].context;
}

bool family_is_qwen(const Family *family) {
    return family->kind == FAMILY_QWEN2 || family->kind == FAMILY_QWEN3;
}

static bool read_layer_type(const Value *type, int window, bool *windowed, Error *error) {
    TRY(value_expect(type, "layer_types", VALUE_STRING, error));
    *windowed = text_is(type->text, layer_types[true]);
    if (!*windowed && !text_is(type->text, layer_types[false]))
        return BAD_INPUT(error, "the layer type '%s' is not supported", type->text.data);
    return !*windowed || window > 0 ||
           BAD_INPUT(error, "layer_types has sliding_attention, but sliding_window is off");
}

bool family_read_windows(const Value *root, int layers, Family *family, Error *error) {
    if (family->kind == FAMILY_LLAMA)
        return true;
    bool is_qwen = family_is_qwen(family), used = !is_qwen;
    int window = 0, first = is_qwen ? USUAL_FULL_LAYERS : 0;
    const Value *types = NULL;
    TRY(field_of_kind(root, "layer_types", VALUE_LIST, &types, error) &&
        (!is_qwen || field_bool(root, "use_sliding_window", &used, error)));
    if (used && !field_is_null(root, "sliding_window")) {
        window = USUAL_WINDOW;
        TRY(field_int(root, "sliding_window", 1, INT_MAX / 2, &window, error) &&
            (!is_qwen || field_int(root, "max_window_layers", 0, INT_MAX, &first, error)));
    }
    if (types && types->count != (size_t)layers)
        return BAD_INPUT(error, "layer_types lists %zu layers, and num_hidden_layers is %d",
                         types->count, layers);
    for (int layer = 0; layer < layers; layer++) {
        bool windowed = window > 0 && layer >= first;
        TRY(!types || read_layer_type(&types->items[layer], window, &windowed, error));
        family->windowed[layer / 8] |= windowed << layer % 8;
        family->window = windowed ? window : family->window;
    }
    return true;
}

int family_window(const Family *family, int layer) {
    return family->windowed[layer / 8] >> layer % 8 & 1 ? family->window : 0;
}

static void write_windows(const Family *family, int layers, Buffer *out) {
    bool is_qwen = family_is_qwen(family), mixed = false;
    buffer_printf(out, ",\n  \"sliding_window\": ");
    buffer_printf(out, family->window ? "%d" : "null", family->window);
    if (is_qwen && family->window)
        buffer_printf(out, ",\n  \"use_sliding_window\": true,\n  \"max_window_layers\": 0");
    for (int layer = 0; layer < layers; layer++)
        mixed |= family_window(family, layer) != family->window;
    for (int layer = 0; layer < layers && mixed; layer++)
        buffer_printf(out, "%s\"%s\"%s", layer ? ", " : ",\n  \"layer_types\": [",
                      layer_types[family_window(family, layer) > 0], layer + 1 < layers ? "" : "]");
}

void family_write_config(const Family *family, int layers, Buffer *out) {
    buffer_printf(out, "\"architectures\": [\"%s\"],\n  \"model_type\": \"%s\"",
                  families[family->kind].architecture, families[family->kind].model_type);
    if (family->output_bias)
        buffer_printf(out, ",\n  \"attention_bias\": true");
    if (family->mlp_bias)
        buffer_printf(out, ",\n  \"mlp_bias\": true");
    if (family->kind != FAMILY_LLAMA)
        write_windows(family, layers, out);
}

uint64_t family_digest(const Family *family, uint64_t digest) {
    const int32_t switches[] = {family->qkv_bias, family->output_bias, family->mlp_bias,
                                family->head_norms, family->window};
    if (memcmp(switches, (int32_t[COUNT_OF(switches)]){0}, sizeof switches) == 0)
        return digest;
    return digest_bytes(family->windowed, sizeof family->windowed,
                        digest_bytes(switches, sizeof switches, digest));
}
