#include "base/options.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool seed_parse(const char *label, const char *text, uint64_t *seed, Error *error) {
    errno = 0;
    *seed = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || errno)
        return BAD_INPUT(error, "%s must be an integer from 0 to 2^64-1, not '%s'", label, text);
    return true;
}

bool seed_from_value(const char *label, const Value *value, uint64_t *seed, Error *error) {
    if (value->kind == VALUE_STRING)
        return seed_parse(label, value->text.data, seed, error);
    // pandas writes 42.0 in a column that has gaps. From 2^53 on, that may have lost digits.
    if (value->kind == VALUE_REAL && value->real >= 0 && value->real < 0x1p53 &&
        (double)(*seed = (uint64_t)value->real) == value->real)
        return true;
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
    if (end != text && !*end && *number >= option->low && *number <= option->high)
        return true;
    return BAD_INPUT(error, "%s must be %s from %.10g to %.10g, not '%s'", label,
                     whole ? "an integer" : "a number", option->low, option->high, text);
}

static void join_choices(char *out, size_t capacity, const char *const *choices) {
    size_t used = 0;
    for (int i = 0; choices[i] && used < capacity; i++)
        used += (size_t)snprintf(out + used, capacity - used, "%s%s", i ? "|" : "", choices[i]);
}

bool choice_parse(const char *label, const char *const *choices, const char *text, int *index,
                  Error *error) {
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
        return choice_parse(label, option->choices, text, value, error);
    case OPTION_STRING:
        *(const char **)value = text;
        return true;
    default:
        return BAD_INPUT(error, "%s can only be given on the command line", label);
    }
}

bool option_names_equal(Text a, Text b) {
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
        if (option_names_equal(one, name))
            return true;
        alias += one.size;
    }
    return option_names_equal(text_of(option->name), name);
}

typedef struct {
    const Option *option;
    void *values;
} Match;

static Match find_option(const OptionGroup *groups, Text name) {
    for (const OptionGroup *group = groups; group->title; group++)
        for (const Option *option = group->options; option->name; option++)
            if (answers_to(option, name))
                return (Match){option, group->values};
    return (Match){0};
}

// NULL if there are no options.
static const char *nearest_option(const OptionGroup *groups, Text name) {
    Nearest nearest = {.wanted = name};
    for (const OptionGroup *group = groups; group->title; group++)
        for (const Option *option = group->options; option->name; option++)
            nearest_offer(&nearest, option->name);
    return nearest.best;
}

const Option *options_find(const OptionGroup *groups, Text name) {
    return find_option(groups, name).option;
}

static bool append_use(Arena *arena, OptionList *list, const char *name, const char *value,
                       Error *error) {
    if ((list->count & (list->count - 1)) == 0) { // full at each power of two
        struct OptionUse *uses;
        TRY(ALLOC(arena, uses, 2 * (size_t)list->count + 1, error));
        for (int i = 0; i < list->count; i++)
            uses[i] = list->uses[i];
        list->uses = uses;
    }
    list->uses[list->count++] = (struct OptionUse){name, value};
    return true;
}

static bool apply(Arena *arena, Match match, const char *label, const char *text, Error *error) {
    if (match.option->kind != OPTION_LIST)
        return option_set(match.option, match.values, label, text, error);
    return append_use(arena, (OptionList *)((char *)match.values + match.option->offset),
                      match.option->name, text, error);
}

static bool is_flag(const Option *option) {
    return option->kind == OPTION_FLAG || (option->kind == OPTION_LIST && !option->placeholder);
}

// torchtitan turns the flag --section.key off with --section.no_key.
static Match find_negated(const OptionGroup *groups, Text name) {
    const char *dot = memrchr(name.data, '.', name.size);
    int section = dot ? (int)(dot + 1 - name.data) : 0, key = (int)name.size - section - 3;
    if (!dot || key <= 0 || !option_names_equal((Text){dot + 1, 3}, text_of("no_")))
        return (Match){0};
    char plain[128];
    snprintf(plain, sizeof plain, "%.*s%.*s", section, name.data, key, dot + 4);
    Match match = find_option(groups, text_of(plain));
    return match.option && is_flag(match.option) ? match : (Match){0};
}

// Reads the flag at arguments[*index], and its value if that is the next argument.
static bool parse_flag(Arena *arena, const OptionGroup *groups, int count, char **arguments,
                       int *index, Error *error) {
    const char *argument = arguments[*index],
               *next = *index + 1 < count ? arguments[*index + 1] : "--";
    const char *start = argument + strspn(argument, "-");
    Text name = {start, strcspn(start, "=")};
    const char *text = start[name.size] ? start + name.size + 1 : NULL;
    const char *label = arena_printf(arena, error, "%.*s", (int)strcspn(argument, "="), argument);
    TRY(label);
    Match match = find_option(groups, name);
    if (!match.option && !text && (match = find_negated(groups, name)).option)
        text = "false";
    if (strcmp(label, "-n") == 0 || strcmp(label, "-np") == 0)
        return BAD_INPUT(error, "unknown flag %s; to set the ranks, start with mpirun -n N", label);
    if (strchr(label, ' '))
        return BAD_INPUT(error, "unknown flag '%s'; a flag and its value are two arguments", label);
    const char *nearest = match.option ? match.option->name : nearest_option(groups, name);
    if (!nearest)
        return BAD_INPUT(error, "unknown flag %s; this command takes none", label);
    if (!match.option || start != argument + 2)
        return BAD_INPUT(error, "unknown flag %s; the nearest is --%s", label, nearest);
    if (!text && is_flag(match.option) && strcasecmp(next, "true") != 0 &&
        strcasecmp(next, "false") != 0)
        text = "true";
    if (!text && strncmp(next, "--", 2) == 0)
        return BAD_INPUT(error, "%s needs a value (write %s=VALUE if it starts with --)", label,
                         label);
    return apply(arena, match, label, text ? text : arguments[++*index], error);
}

// Few digits where those are exact, so that an error quotes 1.1 as 1.1.
static void write_real(Buffer *out, double number) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.15g", number);
    bool suffices = strtod(digits, NULL) == number && number < 1e15; // a seed takes no exponent
    buffer_printf(out, "%.*g", suffices ? 15 : 17, number);
}

static void write_value(Buffer *out, const Value *value) {
    if (value->kind == VALUE_BOOL)
        buffer_printf(out, value->flag ? "true" : "false");
    if (value->kind == VALUE_INTEGER)
        buffer_printf(out, "%s%" PRIu64, value->negative ? "-" : "", value->magnitude);
    if (value->kind == VALUE_REAL)
        write_real(out, value->real);
    if (value->kind == VALUE_STRING)
        buffer_append(out, value->text.data, value->text.size);
    for (size_t i = 0; i < value->count; i++) {
        buffer_printf(out, "%s", i ? "," : "");
        write_value(out, &value->items[i]);
    }
}

static bool apply_tree(Arena *arena, const OptionGroup *groups, const char *name,
                       const Value *value, Error *error) {
    for (size_t i = 0; value->kind == VALUE_TABLE && i < value->count; i++) {
        const Value *member = &value->items[i];
        const char *joined =
            arena_printf(arena, error, "%s%s%s", name, *name ? "." : "", member->key.data);
        TRY(joined && apply_tree(arena, groups, joined, member, error));
    }
    if (value->kind == VALUE_TABLE)
        return true;
    Match match = find_option(groups, text_of(name));
    if (!match.option)
        return BAD_INPUT(error, "unknown key %s; the nearest is %s", name,
                         nearest_option(groups, text_of(name)));
    Buffer *text = buffer_new(arena, error);
    TRY(text);
    write_value(text, value);
    return buffer_check(text, error) && apply(arena, match, name, buffer_text(text).data, error);
}

bool options_apply_tree(Arena *arena, const OptionGroup *groups, const Value *root, Error *error) {
    return apply_tree(arena, groups, "", root, error);
}

bool options_parse(Arena *arena, const OptionGroup *groups, int count, char **arguments,
                   OptionList *operands, Error *error) {
    for (int index = 0; index < count; index++) {
        if (arguments[index][0] == '-')
            TRY(parse_flag(arena, groups, count, arguments, &index, error));
        else if (operands)
            TRY(append_use(arena, operands, "", arguments[index], error));
        else
            return BAD_INPUT(error, "unexpected argument '%s'; quote a value that has spaces",
                             arguments[index]);
    }
    return true;
}

void option_format(const Option *option, const void *values, char *out, size_t capacity) {
    const void *value = (const char *)values + option->offset;
    *out = '\0';
    if (option->kind == OPTION_FLAG)
        snprintf(out, capacity, *(const bool *)value ? "true" : "false");
    if (option->kind == OPTION_INT && *(const int *)value >= option->low)
        snprintf(out, capacity, "%d", *(const int *)value);
    if (option->kind == OPTION_REAL && *(const double *)value >= option->low)
        snprintf(out, capacity, "%.15g", *(const double *)value);
    if (option->kind == OPTION_SEED && ((const OptionalSeed *)value)->given)
        snprintf(out, capacity, "%" PRIu64, ((const OptionalSeed *)value)->value);
    if (option->kind == OPTION_CHOICE && *(const int *)value >= 0)
        snprintf(out, capacity, "%s", option->choices[*(const int *)value]);
    if (option->kind == OPTION_STRING && *(const char *const *)value)
        snprintf(out, capacity, "%s", *(const char *const *)value);
}

void options_write_values(Buffer *out, const OptionGroup *group) {
    for (const Option *option = group->options; option->name; option++) {
        char value[1024];
        option_format(option, group->values, value, sizeof value);
        if (*value && option->help)
            buffer_printf(out, "%s = %s\n", option->name, value);
    }
}

void options_write_help(Buffer *out, const OptionGroup *groups) {
    enum { HELP_COLUMN = 28 };
    for (const OptionGroup *group = groups; group->title; group++) {
        if (*group->title)
            buffer_printf(out, "\n%s:\n", group->title);
        for (const Option *option = group->options; option->name; option++) {
            if (!option->help)
                continue;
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
            option_format(option, group->values, value, sizeof value);
            if (*value && strcmp(value, "false") != 0)
                buffer_printf(out, " (default %s)", value);
            buffer_printf(out, "\n");
        }
    }
}
