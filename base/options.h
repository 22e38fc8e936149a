// Option tables. One table drives parsing, help and, for a job config, TOML keys.
#pragma once

#include "base/value.h"

typedef struct {
    bool given;
    uint64_t value;
} OptionalSeed;

// Repeated options in the order given. Several options may share one list.
typedef struct {
    struct OptionUse {
        const char *name, *value;
    } * uses;
    int count;
} OptionList;

typedef enum {
    OPTION_FLAG,   // bool
    OPTION_INT,    // int, from `low` to `high`
    OPTION_REAL,   // double, the same
    OPTION_SEED,   // OptionalSeed
    OPTION_STRING, // const char *
    OPTION_CHOICE, // int: an index into `choices`
    OPTION_LIST,   // OptionList; without a placeholder it is a flag, listed as "true" or "false"
} OptionKind;

typedef struct {
    const char *name; // without dashes; `-` and `_` are alike
    OptionKind kind;
    size_t offset;           // of the value in its group's struct
    const char *placeholder; // for the value, in help
    const char *help;        // NULL hides the option
    double low, high;
    const char *const *choices; // ends with NULL
    const char *aliases;        // other names, separated by spaces
} Option;

typedef struct {
    const char *title;
    const Option *options; // ends with a NULL name
    void *values;          // holds the defaults on entry
} OptionGroup;

// `groups` ends with a NULL title. Arguments that are no flags go to `operands`, or are an error if
// that is NULL. Values point into `arguments`.
bool options_parse(Arena *arena, const OptionGroup *groups, int count, char **arguments,
                   OptionList *operands, Error *error);

bool option_names_equal(Text a, Text b);

// The option with this name or alias, or NULL.
const Option *options_find(const OptionGroup *groups, Text name);

// Sets options from a tree whose nested keys, joined by dots, are their names. A list becomes its
// items joined by commas.
bool options_apply_tree(Arena *arena, const OptionGroup *groups, const Value *root, Error *error);

// Appends a line `name = value` for each visible option of a group that has a value.
void options_write_values(Buffer *out, const OptionGroup *group);

// Sets one option from its text; `label` names it in errors.
bool option_set(const Option *option, void *values, const char *label, const char *text,
                Error *error);

// Empty for a value that is not set: a NULL string, or a number below the option's range.
void option_format(const Option *option, const void *values, char *out, size_t capacity);

void options_write_help(Buffer *out, const OptionGroup *groups);

// Finds `text` among `choices`, which end with NULL.
bool choice_parse(const char *label, const char *const *choices, const char *text, int *index,
                  Error *error);

// Reads 0 to 2^64-1, from a number or a string of decimal digits.
bool seed_from_value(const char *label, const Value *value, uint64_t *seed, Error *error);
