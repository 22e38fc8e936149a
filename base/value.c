#include "base/value.h"

#include "base/files.h"

#include <inttypes.h>

static const char *const kind_names[] = {
    [VALUE_NULL] = "null",          [VALUE_BOOL] = "true or false",
    [VALUE_INTEGER] = "an integer", [VALUE_REAL] = "a decimal number",
    [VALUE_STRING] = "a string",    [VALUE_LIST] = "a list",
    [VALUE_TABLE] = "an object",
};

bool json_read_object(Arena *arena, const char *path, const Value **root, Error *error) {
    Text text;
    TRY(file_read_text(arena, path, &text, error));
    return (json_parse(arena, text, root, error) &&
            value_expect(*root, "the top level", VALUE_TABLE, error)) ||
           IN_CONTEXT(error, "%s", path);
}

// The last of equal keys wins, as in Python.
static const Value *find_member(const Value *table, const char *key) {
    if (!table || table->kind != VALUE_TABLE)
        return NULL;
    for (size_t i = table->count; i-- > 0;)
        if (text_is(table->items[i].key, key))
            return &table->items[i];
    return NULL;
}

const Value *value_find(const Value *table, const char *key) {
    const Value *member = find_member(table, key);
    return member && member->kind != VALUE_NULL ? member : NULL;
}

bool field_is_null(const Value *table, const char *key) {
    const Value *member = find_member(table, key);
    return member && member->kind == VALUE_NULL;
}

bool value_expect(const Value *value, const char *name, ValueKind kind, Error *error) {
    if (!value)
        return BAD_INPUT(error, "%s is missing", name);
    return value->kind == kind || BAD_INPUT(error, "%s must be %s, not %s", name, kind_names[kind],
                                            kind_names[value->kind]);
}

bool value_to_int(const Value *value, const char *name, int low, int high, int *out, Error *error) {
    // pandas writes 2.0 for an integer in a column that has gaps.
    if (value && value->kind == VALUE_REAL && value->real >= low && value->real <= high &&
        value->real == (int)value->real) {
        *out = (int)value->real;
        return true;
    }
    TRY(value_expect(value, name, VALUE_INTEGER, error));
    double number = value->negative ? -(double)value->magnitude : (double)value->magnitude;
    if (number < low || number > high)
        return BAD_INPUT(error, "%s must be from %d to %d, not %s%" PRIu64, name, low, high,
                         value->negative ? "-" : "", value->magnitude);
    *out = (int)number;
    return true;
}

bool value_to_real(const Value *value, const char *name, double *out, Error *error) {
    if (value->kind == VALUE_INTEGER)
        *out = value->negative ? -(double)value->magnitude : (double)value->magnitude;
    else if (value->kind == VALUE_REAL)
        *out = value->real;
    else
        return BAD_INPUT(error, "%s must be a number, not %s", name, kind_names[value->kind]);
    return true;
}

bool field_of_kind(const Value *table, const char *key, ValueKind kind, const Value **out,
                   Error *error) {
    const Value *value = value_find(table, key);
    if (value) {
        TRY(value_expect(value, key, kind, error));
        *out = value;
    }
    return true;
}

bool field_bool(const Value *table, const char *key, bool *out, Error *error) {
    const Value *value = NULL;
    TRY(field_of_kind(table, key, VALUE_BOOL, &value, error));
    if (value)
        *out = value->flag;
    return true;
}

bool field_int(const Value *table, const char *key, int low, int high, int *out, Error *error) {
    const Value *value = value_find(table, key);
    return !value || value_to_int(value, key, low, high, out, error);
}

bool field_real(const Value *table, const char *key, double *out, Error *error) {
    const Value *value = value_find(table, key);
    return !value || value_to_real(value, key, out, error);
}

bool field_text(const Value *table, const char *key, Text *out, Error *error) {
    const Value *value = NULL;
    TRY(field_of_kind(table, key, VALUE_STRING, &value, error));
    if (value)
        *out = value->text;
    return true;
}
