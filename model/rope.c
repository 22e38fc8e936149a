#include "model/rope.h"

#include "base/numbers.h"
#include "model/double_math.h"

#include <limits.h>
#include <math.h>

static const char *const kind_names[] = {"default", "linear", "llama3", "yarn"};

static bool read_positive(const Value *table, const char *key, double *number, Error *error) {
    TRY(field_real(table, key, number, error));
    return (*number >= 1e-3 && *number <= 1e30) ||
           BAD_INPUT(error, "the RoPE setting %s must be a positive number", key);
}

static bool read_kind(const Value *settings, RopeKind *kind, Error *error) {
    Text name = text_of("default");
    TRY(field_text(settings, "type", &name, error) &&
        field_text(settings, "rope_type", &name, error));
    for (size_t i = 0; i < COUNT_OF(kind_names); i++)
        if (text_is(name, kind_names[i])) {
            *kind = (RopeKind)i;
            return true;
        }
    return BAD_INPUT(error,
                     "the RoPE type '%s' is not supported (default, linear, llama3 and yarn are)",
                     name.data);
}

// Settings for each kind of layer, or for images, would otherwise pass for the default.
static bool refuse_nested(const Value *settings, Error *error) {
    for (size_t i = 0; settings && i < settings->count; i++)
        if (settings->items[i].kind == VALUE_TABLE ||
            text_is(settings->items[i].key, "mrope_section"))
            return BAD_INPUT(error, "the RoPE setting %s is not supported",
                             settings->items[i].key.data);
    return true;
}

static bool read_llama3(const Value *settings, Rope *rope, Error *error) {
    TRY(read_positive(settings, "low_freq_factor", &rope->low_frequency_factor, error) &&
        read_positive(settings, "high_freq_factor", &rope->high_frequency_factor, error));
    return rope->high_frequency_factor > rope->low_frequency_factor ||
           BAD_INPUT(error, "high_freq_factor must be larger than low_freq_factor");
}

static double yarn_magnitude(double factor, double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * log_f64(factor) + 1;
}

static bool read_yarn(const Value *settings, Rope *rope, Error *error) {
    double weight = 0, divisor_weight = 0;
    rope->fast_turns = 32, rope->slow_turns = 1, rope->truncates = true;
    TRY(read_positive(settings, "beta_fast", &rope->fast_turns, error) &&
        read_positive(settings, "beta_slow", &rope->slow_turns, error) &&
        field_bool(settings, "truncate", &rope->truncates, error) &&
        field_real(settings, "mscale", &weight, error) &&
        field_real(settings, "mscale_all_dim", &divisor_weight, error));
    rope->magnitude = yarn_magnitude(rope->factor, 1);
    if (weight != 0 && divisor_weight != 0)
        rope->magnitude =
            yarn_magnitude(rope->factor, weight) / yarn_magnitude(rope->factor, divisor_weight);
    return read_positive(settings, "attention_factor", &rope->magnitude, error) &&
           (rope->theta > 1 || BAD_INPUT(error, "with yarn, rope_theta must be above 1"));
}

bool rope_from_config(const Value *config, int context, Rope *rope, Error *error) {
    const Value *settings = NULL, *scaling = NULL;
    TRY(field_of_kind(config, "rope_parameters", VALUE_TABLE, &settings, error) &&
        field_of_kind(config, "rope_scaling", VALUE_TABLE, &scaling, error));
    if (scaling && scaling->count > 0)
        settings = scaling;
    *rope = (Rope){.theta = 10000};
    double rotated_part = 1;
    TRY(field_real(config, "rope_theta", &rope->theta, error) &&
        read_positive(settings, "rope_theta", &rope->theta, error) &&
        field_real(config, "partial_rotary_factor", &rotated_part, error) &&
        field_real(settings, "partial_rotary_factor", &rotated_part, error) &&
        refuse_nested(settings, error) && read_kind(settings, &rope->kind, error));
    if (rotated_part != 1)
        return BAD_INPUT(error, "partial_rotary_factor is not supported");
    if (rope->theta < 1)
        return BAD_INPUT(error, "rope_theta must be at least 1");
    if (rope->kind == ROPE_DEFAULT || rope->kind == ROPE_LINEAR)
        return rope->kind == ROPE_DEFAULT ||
               read_positive(settings, "factor", &rope->factor, error);
    rope->original_context = context;
    const char *original = "original_max_position_embeddings";
    TRY(field_int(settings, original, 1, INT_MAX, &rope->original_context, error) &&
        field_int(config, original, 1, INT_MAX, &rope->original_context, error));
    if (rope->kind == ROPE_YARN)
        rope->factor = (double)context / rope->original_context;
    return read_positive(settings, "factor", &rope->factor, error) &&
           (rope->kind == ROPE_YARN ? read_yarn : read_llama3)(settings, rope, error);
}

// transformers wants a point in these numbers.
static void write_real(Buffer *out, const char *before, const char *key, double number) {
    buffer_printf(out, number == rint(number) ? "%s\"%s\": %.1f" : "%s\"%s\": %.17g", before, key,
                  number);
}

// The spelling of transformers 4, which version 5 reads too.
void rope_write_config(Rope rope, Buffer *out) {
    write_real(out, ",\n  ", "rope_theta", rope.theta);
    if (rope.kind == ROPE_DEFAULT)
        return;
    buffer_printf(out, ",\n  \"rope_scaling\": {\"rope_type\": \"%s\"", kind_names[rope.kind]);
    write_real(out, ", ", "factor", rope.factor);
    if (rope.kind == ROPE_LLAMA3) {
        write_real(out, ", ", "low_freq_factor", rope.low_frequency_factor);
        write_real(out, ", ", "high_freq_factor", rope.high_frequency_factor);
    }
    if (rope.kind == ROPE_YARN) {
        write_real(out, ", ", "beta_fast", rope.fast_turns);
        write_real(out, ", ", "beta_slow", rope.slow_turns);
        write_real(out, ", ", "attention_factor", rope.magnitude);
        buffer_printf(out, ", \"truncate\": %s", rope.truncates ? "true" : "false");
    }
    if (rope.original_context)
        buffer_printf(out, ", \"original_max_position_embeddings\": %d", rope.original_context);
    buffer_printf(out, "}");
}

// The pair that turns this often in the original context.
static double pair_with_turns(Rope rope, double turns, int head_size) {
    return head_size * log_f64(rope.original_context / (turns * 2 * PI)) /
           (2 * log_f64(rope.theta));
}

static double yarn_ramp(Rope rope, int pair, int head_size) {
    double low = pair_with_turns(rope, rope.fast_turns, head_size);
    double high = pair_with_turns(rope, rope.slow_turns, head_size);
    low = fmax(rope.truncates ? floor(low) : low, 0);
    high = fmin(rope.truncates ? ceil(high) : high, head_size - 1);
    return (pair - low) / (high == low ? 0.001 : high - low);
}

// Rounds to f32 where transformers does, so that far positions turn by the same angles.
static float frequency(Rope rope, int pair, int head_size) {
    float exponent = (float)(2 * pair) / (float)head_size;
    double plain = 1.0f / (float)exp_f64(exponent * log_f64(rope.theta));
    if (rope.kind == ROPE_DEFAULT)
        return (float)plain;
    double kept = 0;
    if (rope.kind == ROPE_LLAMA3)
        kept = (rope.original_context * plain / (2 * PI) - rope.low_frequency_factor) /
               (rope.high_frequency_factor - rope.low_frequency_factor);
    else if (rope.kind == ROPE_YARN)
        kept = 1 - yarn_ramp(rope, pair, head_size);
    kept = MIN(MAX(kept, 0), 1);
    return (float)((1 - kept) * plain / rope.factor + kept * plain);
}

void rope_fill_table(Rope rope, int head_size, int positions, float *table) {
    int half = head_size / 2;
    float magnitude = rope.kind == ROPE_YARN ? (float)rope.magnitude : 1;
    for (int pair = 0; pair < half; pair++) {
        float speed = frequency(rope, pair, head_size);
        for (int position = 0; position < positions; position++) {
            double sine, cosine;
            sincos_f64((float)position * speed, &sine, &cosine);
            table[(size_t)position * head_size + pair] = (float)cosine * magnitude;
            table[(size_t)position * head_size + half + pair] = (float)sine * magnitude;
        }
    }
}
