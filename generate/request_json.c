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

static bool read_stops(Arena *arena, const Value *value, Stops *stops, Error *error) {
    const Value *items = value->kind == VALUE_LIST ? value->items : value;
    size_t count = value->kind == VALUE_LIST ? value->count : 1;
    Text *strings;
    TRY(ALLOC(arena, strings, count, error));
    for (size_t i = 0; i < count; i++) {
        if (items[i].kind != VALUE_STRING)
            return BAD_INPUT(error, "stop must be a string or a list of strings");
        strings[i] = items[i].text;
    }
    *stops = (Stops){strings, count};
    return stops_check(*stops, error);
}

bool sampling_from_json(Arena *arena, const Value *object, Sampling *sampling, Error *error) {
    const Value *seed = value_find(object, "seed"), *stop = value_find(object, "stop");
    TRY((!stop || read_stops(arena, stop, &sampling->stops, error)) &&
        (!seed || seed_from_value("seed", seed, &sampling->seed, error)) &&
        read_fraction(object, "temperature", HOTTEST_TEMPERATURE, &sampling->temperature, error) &&
        read_fraction(object, "top_p", 1, &sampling->top_p, error) &&
        field_int(object, "top_k", -1, INT32_MAX, &sampling->top_k, error) &&
        field_int(object, "max_new_tokens", 0, INT32_MAX, &sampling->max_new_tokens, error));
    sampling->top_k = MAX(sampling->top_k, 0);
    return true;
}

static bool read_message(const Value *object, Message *message, Error *error) {
    const Value *role = value_find(object, "role"), *content = value_find(object, "content");
    int index;
    TRY(value_expect(object, "a message", VALUE_TABLE, error) &&
        value_expect(role, "role", VALUE_STRING, error) &&
        choice_parse("role", role_names, role->text.data, &index, error) &&
        value_expect(content, "content", VALUE_STRING, error));
    *message = (Message){index, content->text};
    for (size_t i = 0; i < object->count; i++) {
        const Value *member = &object->items[i];
        if (member != role && member != content && member->kind != VALUE_NULL)
            return BAD_INPUT(error, "\"%s\" is not supported; a message has a role and content",
                             member->key.data);
    }
    return true;
}

bool messages_from_json(Arena *arena, const Value *list, Conversation *conversation, Error *error) {
    Message *messages;
    TRY(value_expect(list, "messages", VALUE_LIST, error) &&
        ALLOC(arena, messages, list->count, error));
    for (size_t i = 0; i < list->count; i++)
        if (!read_message(&list->items[i], &messages[i], error))
            return IN_CONTEXT(error, "messages[%zu]", i);
    *conversation = (Conversation){messages, list->count};
    return list->count > 0 || BAD_INPUT(error, "messages is empty");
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
