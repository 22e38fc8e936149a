#include "tokenizer/json_parts.h"

#include "tokenizer/utf8.h"

bool part_text(const Value *part, const char *key, Text *text, Error *error) {
    const Value *value = value_find(part, key);
    TRY(value_expect(value, key, VALUE_STRING, error));
    *text = value->text;
    return true;
}

bool part_replacement(const Value *part, Text *from, Text *to, Error *error) {
    const Value *pattern = value_find(part, "pattern");
    if (value_find(pattern, "Regex"))
        return BAD_INPUT(error, "a Regex pattern is not supported");
    TRY(part_text(pattern, "String", from, error) && part_text(part, "content", to, error));
    return from->size > 0 || BAD_INPUT(error, "the pattern is empty");
}

bool part_metaspace(const Value *part, Text *mark, Prepend *prepend, Error *error) {
    Text scheme = text_of("always");
    bool add_prefix_space = true;
    TRY(part_text(part, "replacement", mark, error) &&
        field_text(part, "prepend_scheme", &scheme, error) &&
        field_bool(part, "add_prefix_space", &add_prefix_space, error));
    if (mark->size != utf8_size(mark->data[0]))
        return BAD_INPUT(error, "replacement must be one character");
    if (!add_prefix_space || text_is(scheme, "never"))
        *prepend = PREPEND_NEVER;
    else if (text_is(scheme, "always"))
        *prepend = PREPEND_IF_ABSENT;
    else if (text_is(scheme, "first"))
        *prepend = PREPEND_IF_OPENING;
    else
        return BAD_INPUT(error, "prepend_scheme \"%.*s\" is not supported", SHOWN(scheme));
    return true;
}

static bool read_part(const Value *part, const char *list_key, PartReader *read, void *context,
                      Error *error) {
    Text type;
    TRY(value_expect(part, "a part", VALUE_TABLE, error) && part_text(part, "type", &type, error));
    if (!text_is(type, "Sequence"))
        return read(context, part, type, error) || IN_CONTEXT(error, "%.*s", SHOWN(type));
    const Value *list = value_find(part, list_key);
    TRY(value_expect(list, list_key, VALUE_LIST, error));
    for (size_t i = 0; i < list->count; i++)
        TRY(read_part(&list->items[i], list_key, read, context, error));
    return true;
}

bool parts_read(const Value *root, const char *key, const char *list_key, PartReader *read,
                void *context, Error *error) {
    const Value *part = value_find(root, key);
    return !part || read_part(part, list_key, read, context, error) || IN_CONTEXT(error, "%s", key);
}
