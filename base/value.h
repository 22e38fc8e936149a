// The tree that JSON and TOML are read into, and typed access to its fields.
#pragma once

#include "base/text.h"

#include <stdint.h>

typedef enum {
    VALUE_NULL,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TABLE,
} ValueKind;

typedef struct Value {
    ValueKind kind;
    bool negative; // of an integer
    Text key;      // of a table's member; a NUL follows it
    union {
        bool flag;
        uint64_t magnitude;
        double real;
        Text text; // a NUL follows it
        struct Value *items;
    };
    size_t count; // of `items`, which TOML sorts by key; 0 for other kinds
} Value;

// Both skip a byte-order mark. The tree does not refer to `text`.
bool json_parse(Arena *arena, Text text, const Value **root, Error *error);
bool toml_parse(Arena *arena, Text text, const Value **root, Error *error);

// Fails with the line, column and cause of the first flaw. json_parse words its errors with this.
bool json_check_syntax(Text text, Error *error);

// Reads a file that holds one JSON object. Errors name the file.
bool json_read_object(Arena *arena, const char *path, const Value **root, Error *error);

// The member named `key`; NULL if it is absent or null, or if `table` is NULL or no table.
const Value *value_find(const Value *table, const char *key);

// For a key whose null means something other than its absence.
bool field_is_null(const Value *table, const char *key);

// Each of these checks a value, calling it `name` in the error.
bool value_expect(const Value *value, const char *name, ValueKind kind, Error *error);
bool value_to_int(const Value *value, const char *name, int low, int high, int *out, Error *error);
bool value_to_real(const Value *value, const char *name, double *out, Error *error);

// Each of these reads a member, and leaves *out alone if it is absent or null.
bool field_bool(const Value *table, const char *key, bool *out, Error *error);
bool field_int(const Value *table, const char *key, int low, int high, int *out, Error *error);
bool field_real(const Value *table, const char *key, double *out, Error *error);
bool field_text(const Value *table, const char *key, Text *out, Error *error);
bool field_of_kind(const Value *table, const char *key, ValueKind kind, const Value **out,
                   Error *error);
