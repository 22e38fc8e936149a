#include "generate/request_json.h"

#include "base/json_write.h"
#include "base/numbers.h"
#include "base/options.h"

#include <inttypes.h>

bool token_ids_from_json(Arena *arena, const Value *list, const char *name, TokenIds *ids,
                         Error *error) {
    TRY(value_expect(list, name, VALUE_LIST, error) && ALLOC(arena, ids->ids, list->count, error));
    ids->count = list->count;
    for (size_t i = 0; i < list->count; i++)
        if (!value_to_int(&list->items[i], "a token id", 0, INT32_MAX, &ids->ids[i], error))
            return IN_CONTEXT(error, "%s[%zu]", name, i);
    return true;
}

static bool read_fraction(const Value *object, const char *key, double most, float *setting,
                          Error *error) {
    double number = *setting;
    TRY(field_real(object, key, &number, error));
    // In fp32, since a result holds the limit itself rounded up.
    if (value_find(object, key) && (number < 0 || (float)number > (float)most))
        return BAD_INPUT(error, "%s must be from 0 to %g, not %g", key, most, number);
    *setting = (float)number + 0.0f;
    return true;
}

bool sampling_from_json(const Value *object, Sampling *sampling, Error *error) {
    const Value *seed = value_find(object, "seed");
    TRY((!seed || seed_from_value("seed", seed, &sampling->seed, error)) &&
        read_fraction(object, "temperature", HOTTEST_TEMPERATURE, &sampling->temperature, error) &&
        read_fraction(object, "top_p", 1, &sampling->top_p, error) &&
        field_int(object, "top_k", -1, INT32_MAX, &sampling->top_k, error) &&
        field_int(object, "max_new_tokens", 0, INT32_MAX, &sampling->max_new_tokens, error));
    sampling->top_k = MAX(sampling->top_k, 0);
    return true;
}

bool request_id_from_json(Arena *arena, const Value *object, Text *json, Error *error) {
    const Value *id = value_find(object, "id");
    if (!id)
        return true;
    Buffer *out = buffer_new(arena, error);
    TRY(out);
    if (id->kind == VALUE_STRING)
        json_write_string(out, id->text);
    else if (id->kind == VALUE_INTEGER)
        buffer_printf(out, "%s%" PRIu64, id->negative ? "-" : "", id->magnitude);
    else
        return BAD_INPUT(error, "id must be a string or an integer");
    *json = buffer_text(out);
    return buffer_check(out, error);
}
