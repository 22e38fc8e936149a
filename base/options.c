#include "base/options.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool seed_parse(const char *label, const char *text, uint64_t *seed, Error *error) {
    errno = 0;
    *seed = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || errno)
        return BAD_INPUT(error, "%s must be an integer from 0 to 2^64-1, not '%s'", label, text);
    return true;
}

bool seed_from_value(const char *label, const Value *value, uint64_t *seed, Error *error) {
    if (value->kind == VALUE_STRING)
        return seed_parse(label, value->text.data, seed, error);
    if (value->kind != VALUE_INTEGER || value->negative)
        return BAD_INPUT(error, "%s must be an integer from 0 to 2^64-1", label);
    *seed = value->magnitude;
    return true;
}

static bool parse_number(const Option *option, const char *label, const char *text, double *number,
                         Error *error) {
    bool whole = option->kind == OPTION_INT;
    char *end;
    *number = whole ? (double)strtoll(text, &end, 10) : strtod(text, &end);
    if (end != text && !*end && isfinite(*number) && *number >= option->low &&
        *number <= option->high)
        return true;
    return BAD_INPUT(error, "%s must be %s from %.10g to %.10g, not '%s'", label,
                     whole ? "an integer" : "a number", option->low, option->high, text);
}

static void join_choices(char *out, size_t capacity, const char *const *choices) {
    size_t used = 0;
    for (int i = 0; choices[i] && used < capacity; i++)
        used += (size_t)snprintf(out + used, capacity - used, "%s%s", i ? "|" : "", choices[i]);
}

static bool parse_choice(const char *const *choices, const char *label, const char *text,
                         int *index, Error *error) {
    for (int i = 0; choices[i]; i++)
        if (strcmp(choices[i], text) == 0) {
            *index = i;
            return true;
        }
    char known[256] = "";
    join_choices(known, sizeof known, choices);
    return BAD_INPUT(error, "%s must be one of %s, not '%s'", label, known, text);
}

bool option_set(const Option *option, void *values, const char *label, const char *text,
                Error *error) {
    void *value = (char *)values + option->offset;
    double number;
    switch (option->kind) {
    case OPTION_FLAG:
        *(bool *)value = strcasecmp(text, "true") == 0;
        return *(bool *)value || strcasecmp(text, "false") == 0 ||
               BAD_INPUT(error, "%s must be true or false, not '%s'", label, text);
    case OPTION_INT:
        TRY(parse_number(option, label, text, &number, error));
        *(int *)value = (int)number;
        return true;
    case OPTION_REAL:
        return parse_number(option, label, text, value, error);
    case OPTION_SEED:
        ((OptionalSeed *)value)->given = true;
        return seed_parse(label, text, &((OptionalSeed *)value)->value, error);
    case OPTION_CHOICE:
        return parse_choice(option->choices, label, text, value, error);
    case OPTION_STRING:
        *(const char **)value = text;
        return true;
    default:
        return BAD_INPUT(error, "%s can only be given on the command line", label);
    }
}

static bool same_name(Text a, Text b) {
    if (a.size != b.size)
        return false;
    for (size_t i = 0; i < a.size; i++)
        if (a.data[i] != b.data[i] && !(strchr("-_", a.data[i]) && strchr("-_", b.data[i])))
            return false;
    return true;
}

static bool answers_to(const Option *option, Text name) {
    for (const char *alias = option->aliases; alias && *alias; alias += *alias == ' ') {
        Text one = {alias, strcspn(alias, " ")};
        if (same_name(one, name))
            return true;
        alias += one.size;
    }
    return same_name(text_of(option->name), name);
}

typedef struct {
    const Option *option;
    void *values;
} Match;

static Match find_option(const OptionGroup *groups, Text name, Nearest *nearest) {
    for (const OptionGroup *group = groups; group->title; group++)
        for (const Option *option = group->options; option->name; option++) {
            if (answers_to(option, name))
                return (Match){option, group->values};
            nearest_offer(nearest, option->name);
        }
    return (Match){0};
}

static bool append_use(Arena *arena, OptionList *list, int capacity, const char *name,
                       const char *value, Error *error) {
    TRY(list->uses || ALLOC(arena, list->uses, capacity, error));
    list->uses[list->count++] = (struct OptionUse){name, value};
    return true;
}

// Reads the flag at arguments[*index], and its value if that is the next argument.
static bool parse_flag(Arena *arena, const OptionGroup *groups, int count, char **arguments,
                       int *index, Error *error) {
    const char *argument = arguments[*index];
    const char *start = argument + strspn(argument, "-");
    Text name = {start, strcspn(start, "=")};
    const char *text = start[name.size] ? start + name.size + 1 : NULL;
    const char *label = arena_printf(arena, error, "%.*s", (int)strcspn(argument, "="), argument);
    TRY(label);
    Nearest nearest = {.wanted = name};
    Match match = find_option(groups, name, &nearest);
    if (!match.option && !nearest.best)
        return BAD_INPUT(error, "unknown flag %s; this command takes none", label);
    if (!match.option || start != argument + 2)
        return BAD_INPUT(error, "unknown flag %s; the nearest is --%s", label,
                         match.option ? match.option->name : nearest.best);
    if (!text && match.option->kind == OPTION_FLAG)
        text = "true";
    if (!text) {
        if (*index + 1 == count || strncmp(arguments[*index + 1], "--", 2) == 0)
            return BAD_INPUT(error, "%s needs a value (write %s=VALUE if it starts with --)", label,
                             label);
        text = arguments[++*index];
    }
    if (match.option->kind == OPTION_LIST)
        return append_use(arena, (OptionList *)((char *)match.values + match.option->offset), count,
                          match.option->name, text, error);
    return option_set(match.option, match.values, label, text, error);
}

bool options_parse(Arena *arena, const OptionGroup *groups, int count, char **arguments,
                   OptionList *operands, Error *error) {
    for (int index = 0; index < count; index++) {
        if (arguments[index][0] == '-')
            TRY(parse_flag(arena, groups, count, arguments, &index, error));
        else if (operands)
            TRY(append_use(arena, operands, count, "", arguments[index], error));
        else
            return BAD_INPUT(error, "unexpected argument '%s'; quote a value that has spaces",
                             arguments[index]);
    }
    return true;
}

// A default outside the option's range means "not set", which its help explains.
static void write_default(Buffer *out, const Option *option, const void *value) {
    if (option->kind == OPTION_INT && *(const int *)value >= option->low)
        buffer_printf(out, " (default %d)", *(const int *)value);
    if (option->kind == OPTION_REAL && *(const double *)value >= option->low)
        buffer_printf(out, " (default %g)", *(const double *)value);
    if (option->kind == OPTION_CHOICE && *(const int *)value >= 0)
        buffer_printf(out, " (default %s)", option->choices[*(const int *)value]);
    if (option->kind == OPTION_STRING && *(const char *const *)value)
        buffer_printf(out, " (default %s)", *(const char *const *)value);
}

void options_write_help(Buffer *out, const OptionGroup *groups) {
    enum { HELP_COLUMN = 28 };
    for (const OptionGroup *group = groups; group->title; group++) {
        buffer_printf(out, "\n%s:\n", group->title);
        for (const Option *option = group->options; option->name; option++) {
            char value[256];
            snprintf(value, sizeof value, "%s", option->placeholder ? option->placeholder : "");
            if (option->kind == OPTION_CHOICE)
                join_choices(value, sizeof value, option->choices);
            size_t start = out->size;
            buffer_printf(out, "  --%s%s%s", option->name, *value ? " " : "", value);
            int used = (int)(out->size - start);
            bool wraps = used >= HELP_COLUMN - 1;
            buffer_printf(out, "%s%*s%s", wraps ? "\n" : "", HELP_COLUMN - (wraps ? 0 : used), "",
                          option->help);
            write_default(out, option, (const char *)group->values + option->offset);
            buffer_printf(out, "\n");
        }
    }
}
