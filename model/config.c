#include "model/config.h"

#include "base/digest.h"
#include "base/json_write.h"
#include "base/numbers.h"

// Far above any real model, and low enough that sums of widths fit in an int.
enum { LARGEST_WIDTH = 1 << 20, LONGEST_CONTEXT = 1 << 24 };

static bool required_size(const Value *root, const char *key, int most, int *size, Error *error) {
    return value_to_int(value_find(root, key), key, 1, most, size, error);
}

static bool read_shape(const Value *root, const Family *family, ModelShape *shape, Error *error) {
    TRY(required_size(root, "vocab_size", LARGEST_VOCABULARY, &shape->vocabulary, error) &&
        required_size(root, "hidden_size", LARGEST_WIDTH, &shape->hidden, error) &&
        required_size(root, "intermediate_size", LARGEST_WIDTH, &shape->ffn, error) &&
        required_size(root, "num_attention_heads", LARGEST_WIDTH, &shape->heads, error));
    family_default_heads(family, root, shape);
    TRY(field_int(root, "num_key_value_heads", 1, shape->heads, &shape->kv_heads, error) &&
        field_int(root, "head_dim", 2, LARGEST_WIDTH, &shape->head_size, error));
    if (shape->heads % shape->kv_heads != 0)
        return BAD_INPUT(error,
                         "num_attention_heads (%d) is no multiple of num_key_value_heads (%d)",
                         shape->heads, shape->kv_heads);
    if (shape->head_size == 0 || shape->head_size % 2 != 0)
        return BAD_INPUT(error,
                         "the head size (head_dim) is %d, and RoPE needs a positive even one",
                         shape->head_size);
    if (shape->head_size > LARGEST_WIDTH / shape->heads)
        return BAD_INPUT(error, "num_attention_heads x head_dim is above the limit of %d",
                         LARGEST_WIDTH);
    return true;
}

bool config_is_end_token(const ModelConfig *config, int token) {
    for (int i = 0; i < config->end_token_count; i++)
        if (config->end_tokens[i] == token)
            return true;
    return false;
}

void config_adopt_tokens(ModelConfig *config, int begin_token, int end_token) {
    if (config->begin_token < 0)
        config->begin_token = begin_token;
    if (config->end_token_count == 0 && end_token >= 0)
        config->end_tokens[config->end_token_count++] = end_token;
}

bool config_add_end_tokens(const Value *root, ModelConfig *config, Error *error) {
    const Value *ids = value_find(root, "eos_token_id");
    bool is_list = ids && ids->kind == VALUE_LIST;
    for (size_t i = 0; ids && i < (is_list ? ids->count : 1); i++) {
        int token;
        TRY(value_to_int(is_list ? &ids->items[i] : ids, "eos_token_id", -1, INT32_MAX, &token,
                         error));
        if (token < 0 || config_is_end_token(config, token))
            continue;
        if (config->end_token_count == MOST_END_TOKENS)
            return BAD_INPUT(error, "eos_token_id lists more than %d ids", MOST_END_TOKENS);
        config->end_tokens[config->end_token_count++] = token;
    }
    return true;
}

bool config_from_json(const Value *root, ModelConfig *config, Error *error) {
    *config = (ModelConfig){.begin_token = -1};
    double epsilon = 1e-6;
    TRY(family_from_config(root, &config->family, error));
    config->context = family_default_context(&config->family);
    TRY(read_shape(root, &config->family, &config->shape, error) &&
        required_size(root, "num_hidden_layers", MOST_LAYERS, &config->layers, error) &&
        family_read_windows(root, config->layers, &config->family, error) &&
        field_int(root, "max_position_embeddings", 1, LONGEST_CONTEXT, &config->context, error) &&
        field_real(root, "rms_norm_eps", &epsilon, error) &&
        field_bool(root, "tie_word_embeddings", &config->tied, error) &&
        field_int(root, "bos_token_id", -1, INT32_MAX, &config->begin_token, error) &&
        config_add_end_tokens(root, config, error));
    if (epsilon < 0 || epsilon > 1)
        return BAD_INPUT(error, "rms_norm_eps must be from 0 to 1, not %g", epsilon);
    config->norm_epsilon = (float)epsilon;
    TRY(rope_from_config(root, config->context, &config->rope, error));
    // Those who switch YaRN on are told to leave max_position_embeddings as it was.
    if (config->rope.kind == ROPE_YARN)
        config->context =
            MAX(config->context,
                (int)MIN(config->rope.original_context * config->rope.factor, LONGEST_CONTEXT));
    return true;
}

void config_write_json(const ModelConfig *config, const char *dtype, Buffer *out) {
    ModelShape shape = config->shape;
    const struct {
        const char *key;
        int value;
    } sizes[] = {
        {"vocab_size", shape.vocabulary},     {"hidden_size", shape.hidden},
        {"intermediate_size", shape.ffn},     {"num_hidden_layers", config->layers},
        {"num_attention_heads", shape.heads}, {"num_key_value_heads", shape.kv_heads},
        {"head_dim", shape.head_size},        {"max_position_embeddings", config->context}};
    buffer_printf(out, "{\n  ");
    family_write_config(&config->family, config->layers, out);
    buffer_printf(out, ",\n  \"torch_dtype\": \"%s\",\n  \"hidden_act\": \"silu\"", dtype);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        buffer_printf(out, ",\n  \"%s\": %d", sizes[i].key, sizes[i].value);
    buffer_printf(out, ",\n  \"tie_word_embeddings\": %s", config->tied ? "true" : "false");
    buffer_printf(out, ",\n  \"rms_norm_eps\": ");
    json_write_float(out, config->norm_epsilon);
    rope_write_config(config->rope, out);
    buffer_printf(
        out, config->begin_token < 0 ? ",\n  \"bos_token_id\": null" : ",\n  \"bos_token_id\": %d",
        config->begin_token);
    buffer_printf(out, ",\n  \"eos_token_id\": ");
    if (config->end_token_count > 1)
        json_write_ints(out, config->end_tokens, (size_t)config->end_token_count);
    else
        buffer_printf(out, config->end_token_count ? "%d" : "null", config->end_tokens[0]);
    buffer_printf(out, "\n}\n");
}

bool config_from_preset(const char *name, ModelConfig *config) {
#define LLAMA3_ROPE(factor)                                                                        \
    { ROPE_LLAMA3, 500000, factor, 1, 4, 8192 }
    static const struct {
        const char *name;
        ModelShape shape;
        int layers, context;
        bool tied;
        Rope rope;
    } presets[] = {
        {"tiny", {1024, 128, 384, 8, 4, 16}, 4, 256, true, {ROPE_DEFAULT, 10000}},
        {"debugmodel", {2048, 256, 768, 16, 16, 16}, 6, 131072, false, LLAMA3_ROPE(8)},
        {"135M", {49152, 576, 1536, 9, 3, 64}, 30, 8192, true, {ROPE_DEFAULT, 100000}},
        {"1B", {128256, 2048, 8192, 32, 8, 64}, 16, 131072, true, LLAMA3_ROPE(32)},
        {"8B", {128256, 4096, 14336, 32, 8, 128}, 32, 131072, false, LLAMA3_ROPE(8)},
        {"70B", {128256, 8192, 28672, 64, 8, 128}, 80, 131072, false, LLAMA3_ROPE(8)},
    };
    for (size_t i = 0; i < COUNT_OF(presets); i++)
        if (strcasecmp(name, presets[i].name) == 0) {
            *config = (ModelConfig){.shape = presets[i].shape,
                                    .layers = presets[i].layers,
                                    .context = presets[i].context,
                                    .norm_epsilon = 1e-5f,
                                    .tied = presets[i].tied,
                                    .rope = presets[i].rope,
                                    .begin_token = -1};
            return true;
        }
    return false;
}

// Results store this digest: a new field may enter it only when it differs from today's behaviour.
uint64_t config_digest(const ModelConfig *config) {
    ModelShape shape = config->shape;
    Rope rope = config->rope;
    const double fields[] = {shape.vocabulary,
                             shape.hidden,
                             shape.ffn,
                             shape.heads,
                             shape.kv_heads,
                             shape.head_size,
                             config->layers,
                             config->norm_epsilon,
                             config->tied,
                             rope.kind,
                             rope.theta,
                             rope.factor,
                             rope.low_frequency_factor,
                             rope.high_frequency_factor,
                             rope.original_context};
    uint64_t digest = digest_bytes(fields, sizeof fields, 0);
    const double yarn[] = {rope.fast_turns, rope.slow_turns, rope.magnitude, rope.truncates};
    if (rope.kind == ROPE_YARN)
        digest = digest_bytes(yarn, sizeof yarn, digest);
    return family_digest(&config->family, digest);
}
