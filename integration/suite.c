#include "integration/suite.h"

#include "base/files.h"
#include "base/numbers.h"
#include "integration/folders.h"
#include "integration/trace_reader.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <search.h>

enum { DEFAULT_RANKS = 2, DEFAULT_TIMEOUT = 300, MOST_REPEATS = 10000, LONGEST_NAME = 200 };

const char *const step_kind_names[] = {"train", "generate", "score", "run", NULL};

static const char *const suite_keys[] = {"test", NULL};
static const char *const test_keys[] = {"name",   "description", "ranks",       "vary",   "repeat",
                                        "golden", "timeout",     "compare",     "expect", "xfail",
                                        "skip",   "needs",       "trace_level", "step",   NULL};
static const char *const step_keys[] = {"train",   "generate",  "score", "run",     "name", "ranks",
                                        "same_as", "from_step", "trace", "timeout", NULL};

static int index_in(const char *const *names, Text text, Nearest *nearest) {
    for (int i = 0; names[i]; i++) {
        if (text_is(text, names[i]))
            return i;
        nearest_offer(nearest, names[i]);
    }
    return -1;
}

static bool check_keys(const Value *table, const char *const *known, Error *error) {
    for (size_t i = 0; i < table->count; i++) {
        Text key = table->items[i].key;
        Nearest nearest = {.wanted = key}, elsewhere = nearest;
        if (index_in(known, key, &nearest) >= 0)
            continue;
        if (index_in(test_keys, key, &elsewhere) >= 0)
            return BAD_INPUT(error, "'%s' belongs under [[test]], before its first [[test.step]]",
                             key.data);
        if (index_in(step_keys, key, &elsewhere) >= 0)
            return BAD_INPUT(error, "'%s' belongs under [[test.step]]", key.data);
        return BAD_INPUT(error, "unknown key '%s'; the nearest is '%s'", key.data, nearest.best);
    }
    return true;
}

static bool to_string(const Value *value, const char *name, const char **out, Error *error) {
    TRY(value_expect(value, name, VALUE_STRING, error));
    *out = value->text.data;
    return strlen(*out) == value->text.size || BAD_INPUT(error, "%s holds a NUL character", name);
}

static bool field_string(const Value *table, const char *key, const char **out, Error *error) {
    const Value *value = value_find(table, key);
    return !value ||
           (to_string(value, key, out, error) && (**out || BAD_INPUT(error, "%s is empty", key)));
}

// Sets `is_second` to whether the member is the second of the two words that it may be.
static bool field_either(const Value *table, const char *key, const char *first, const char *second,
                         bool *is_second, Error *error) {
    const char *word = first;
    TRY(field_string(table, key, &word, error));
    *is_second = strcmp(word, second) == 0;
    return *is_second || strcmp(word, first) == 0 ||
           BAD_INPUT(error, "%s must be \"%s\" or \"%s\", not \"%s\"", key, first, second, word);
}

static bool field_timeout(const Value *table, double *seconds, Error *error) {
    return field_real(table, "timeout", seconds, error) &&
           ((*seconds > 0 && *seconds <= 1e7) ||
            BAD_INPUT(error, "timeout must be above 0 and at most 1e7 seconds, not %g", *seconds));
}

static bool read_words(Arena *arena, const Value *list, const char *name, Words *words,
                       Error *error) {
    TRY(value_expect(list, name, VALUE_LIST, error) &&
        ALLOC(arena, words->items, list->count, error));
    for (size_t i = 0; i < list->count; i++)
        if (!to_string(&list->items[i], "each word", &words->items[words->count++], error))
            return IN_CONTEXT(error, "%s", name);
    return true;
}

static bool to_rank_count(const Value *value, int *ranks, Error *error) {
    *ranks = RANKS_OF_GPUS;
    return (value->kind == VALUE_STRING && text_is(value->text, "gpus")) ||
           value_to_int(value, "ranks", 1, MOST_RANKS, ranks, error);
}

static bool make_label(Arena *arena, const char *prefix, const char *name, const char **out,
                       Error *error) {
    if (strlen(name) > LONGEST_NAME)
        return BAD_INPUT(error, "name is longer than %d bytes", LONGEST_NAME);
    char *label = arena_printf(arena, error, "%s%s", prefix, name);
    TRY(label);
    for (char *at = label; *at; at++)
        if (!isalnum((unsigned char)*at) && (at == label || !strchr("+-.", *at)))
            *at = '_';
    *out = label;
    return true;
}

static bool read_command(Arena *arena, const Value *table, Step *step, Error *error) {
    const Value *command = NULL;
    int found = 0;
    for (StepKind kind = STEP_TRAIN; kind <= STEP_RUN; kind++)
        if (value_find(table, step_kind_names[kind])) {
            command = value_find(table, step_kind_names[kind]);
            step->kind = kind;
            found++;
        }
    if (found != 1)
        return BAD_INPUT(error, "a step needs exactly one of train, generate, score and run");
    if (step->kind == STEP_RUN && command->kind == VALUE_STRING) {
        TRY(ALLOC(arena, step->words.items, 3, error));
        step->words.items[0] = "sh";
        step->words.items[1] = "-c";
        step->words.count = 3;
        return to_string(command, "run", &step->words.items[2], error);
    }
    return read_words(arena, command, step_kind_names[step->kind], &step->words, error) &&
           (step->kind != STEP_RUN || step->words.count > 0 ||
            BAD_INPUT(error, "run names no command"));
}

// Among the steps read so far; -1 if there is none.
static int find_step(const Test *test, const char *name, Nearest *nearest) {
    for (int i = 0; i < test->step_count; i++) {
        if (!test->steps[i].name)
            continue;
        if (strcmp(test->steps[i].name, name) == 0)
            return i;
        nearest_offer(nearest, test->steps[i].name);
    }
    return -1;
}

static bool read_same_as(const Value *table, Test *test, Step *step, Error *error) {
    const char *name = NULL;
    TRY(field_string(table, "same_as", &name, error) &&
        field_int(table, "from_step", 0, INT_MAX, &step->first_step, error));
    if (!name)
        return step->first_step < 0 || BAD_INPUT(error, "from_step needs same_as");
    Nearest nearest = {.wanted = text_of(name)};
    step->same_as = find_step(test, name, &nearest);
    if (step->same_as < 0)
        return BAD_INPUT(error, "same_as: no earlier step is named '%s'%s%s", name,
                         nearest.best ? "; the nearest is " : "", nearest.best ? nearest.best : "");
    Step *other = &test->steps[step->same_as];
    if (step->trace == TRACE_IGNORED || other->trace == TRACE_IGNORED)
        return BAD_INPUT(error, "same_as compares traces, so neither step may have trace = false");
    step->trace = other->trace = TRACE_REQUIRED;
    return true;
}

// Such a job takes no training step, so it has no records.
static bool only_makes_seed_checkpoint(const Step *step) {
    for (int i = 0; i < step->words.count && step->kind == STEP_TRAIN; i++)
        if (fnmatch("--checkpoint.create[-_]seed[-_]checkpoint", step->words.items[i], 0) == 0)
            return true;
    return false;
}

static bool read_trace_demand(const Value *table, Step *step, Error *error) {
    bool traced = !only_makes_seed_checkpoint(step);
    TRY(field_bool(table, "trace", &traced, error));
    bool stated = step->kind != STEP_RUN || value_find(table, "trace");
    step->trace = !traced ? TRACE_IGNORED : stated ? TRACE_REQUIRED : TRACE_IF_WRITTEN;
    return true;
}

static bool read_step(Arena *arena, const Value *table, double timeout, Test *test, Error *error) {
    Step *step = &test->steps[test->step_count];
    *step = (Step){.same_as = -1, .first_step = -1, .timeout_seconds = timeout};
    const Value *ranks = value_find(table, "ranks");
    if (ranks && ranks->kind == VALUE_LIST && ranks->count == 1)
        ranks = ranks->items;
    TRY(value_expect(table, "a step", VALUE_TABLE, error) && check_keys(table, step_keys, error) &&
        read_command(arena, table, step, error) &&
        field_string(table, "name", &step->name, error) &&
        (!ranks || to_rank_count(ranks, &step->ranks, error)) &&
        field_timeout(table, &step->timeout_seconds, error) &&
        read_trace_demand(table, step, error) && read_same_as(table, test, step, error));
    if (step->name && find_step(test, step->name, &(Nearest){text_of(step->name)}) >= 0)
        return BAD_INPUT(error, "an earlier step is also named '%s'", step->name);
    const char *prefix = arena_printf(arena, error, "%d-", test->step_count + 1);
    return prefix &&
           make_label(arena, prefix, step->name ? step->name : step_kind_names[step->kind],
                      &step->label, error);
}

static bool read_steps(Arena *arena, const Value *table, Test *test, Error *error) {
    const Value *steps = value_find(table, "step");
    double timeout = DEFAULT_TIMEOUT;
    if (!steps || steps->kind != VALUE_LIST || steps->count == 0)
        return BAD_INPUT(error, "it needs at least one [[test.step]]");
    TRY(field_timeout(table, &timeout, error) && ALLOC(arena, test->steps, steps->count, error));
    for (; (size_t)test->step_count < steps->count; test->step_count++)
        if (!read_step(arena, &steps->items[test->step_count], timeout, test, error))
            return IN_CONTEXT(error, "step %d", test->step_count + 1);
    return true;
}

static bool read_ranks(Arena *arena, const Value *ranks, Test *test, Error *error) {
    bool is_list = ranks && ranks->kind == VALUE_LIST;
    test->rank_count = is_list ? (int)ranks->count : 1;
    if (test->rank_count == 0)
        return BAD_INPUT(error, "ranks is empty");
    TRY(ALLOC(arena, test->ranks, test->rank_count, error));
    test->ranks[0] = DEFAULT_RANKS;
    for (int i = 0; ranks && i < test->rank_count; i++)
        TRY(to_rank_count(is_list ? &ranks->items[i] : ranks, &test->ranks[i], error));
    return true;
}

static bool read_variations(Arena *arena, const Value *table, Test *test, Error *error) {
    const Value *list = NULL;
    TRY(field_of_kind(table, "vary", VALUE_LIST, &list, error) &&
        (!list || ALLOC(arena, test->variations, list->count, error)));
    for (size_t i = 0; list && i < list->count; i++)
        TRY(read_words(arena, &list->items[i], "each item of vary",
                       &test->variations[test->variation_count++], error));
    return true;
}

static bool read_checks(Arena *arena, const Value *table, const char *folder, Test *test,
                        Error *error) {
    bool only_ranks, op_level;
    TRY(field_either(table, "compare", "runs", "ranks", &only_ranks, error) &&
        field_either(table, "expect", "same", "differ", &test->expects_difference, error) &&
        field_either(table, "trace_level", "step", "op", &op_level, error) &&
        field_either(table, "needs", "cpu", "cuda", &test->needs_gpu, error) &&
        field_string(table, "golden", &test->golden, error) &&
        field_string(table, "xfail", &test->xfail, error) &&
        field_string(table, "skip", &test->skip, error));
    test->compares_runs = !only_ranks;
    test->trace_level = op_level ? TRACE_OP : TRACE_STEP;
    if (test->golden && only_ranks)
        return BAD_INPUT(error, "a golden is another run, which compare = \"ranks\" leaves out");
    return !test->golden || test->golden[0] == '/' ||
           (test->golden = path_join(arena, folder, test->golden, error));
}

bool step_mentions(const Step *step, const char *placeholder) {
    for (int i = 0; i < step->words.count; i++)
        if (strstr(step->words.items[i], placeholder))
            return true;
    return false;
}

// Runs that no step can tell apart would match for no reason.
static bool check_variations_are_used(const Test *test, Error *error) {
    bool used = test->variation_count == 0;
    for (const Step *step = test->steps; step < test->steps + test->step_count; step++)
        used |= step->kind != STEP_RUN || step_mentions(step, "{vary}");
    return used || BAD_INPUT(error, "no step takes vary; put {vary} in a run step's command");
}

// Search trees of the tests so far.
typedef struct {
    void *names, *labels;
} Seen;

static int by_text(const void *left, const void *right) {
    return strcmp(left, right);
}

static bool remember(void **tree, const char *text, bool *is_new, Error *error) {
    *is_new = !tfind(text, tree, by_text);
    return tsearch(text, tree, by_text) || BROKEN(error, "out of memory for the tests' names");
}

static void keep_text(void *text) {
    (void)text; // the arena's
}

static void forget(void *seen) {
    tdestroy(((Seen *)seen)->names, keep_text);
    tdestroy(((Seen *)seen)->labels, keep_text);
}

// Names that differ only in what a label leaves out are told apart by the test's number.
static bool settle_label(Arena *arena, Seen *seen, int number, Test *test, Error *error) {
    static const char *const taken[] = {JUNIT_FILE, HTML_FILE, JSON_FILE, BUILT_IN_FOLDER, NULL};
    if (index_in(taken, text_of(test->label), &(Nearest){text_of("")}) >= 0 ||
        strcmp(test->name, "all") == 0)
        return BAD_INPUT(error, "that name is reserved");
    bool is_new;
    TRY(remember(&seen->names, test->name, &is_new, error));
    if (!is_new)
        return BAD_INPUT(error, "an earlier test has the same name");
    return remember(&seen->labels, test->label, &is_new, error) &&
           (is_new || (test->label = arena_printf(arena, error, "%s@%d", test->label, number)));
}

static bool read_test(Arena *arena, const Value *table, const Suite *suite, Seen *seen, Test *test,
                      Error *error) {
    *test = (Test){.description = "", .repeats = 1};
    TRY(value_expect(table, "a test", VALUE_TABLE, error) &&
        field_string(table, "name", &test->name, error) && check_keys(table, test_keys, error));
    if (!test->name)
        return BAD_INPUT(error, "name is missing");
    return make_label(arena, "", test->name, &test->label, error) &&
           settle_label(arena, seen, suite->test_count, test, error) &&
           field_string(table, "description", &test->description, error) &&
           field_int(table, "repeat", 1, MOST_REPEATS, &test->repeats, error) &&
           read_ranks(arena, value_find(table, "ranks"), test, error) &&
           read_variations(arena, table, test, error) &&
           read_checks(arena, table, suite->folder, test, error) &&
           read_steps(arena, table, test, error) && check_variations_are_used(test, error);
}

bool suite_parse(Arena *arena, Text text, Suite *suite, Error *error) {
    const Value *root;
    TRY(toml_parse(arena, text, &root, error) && check_keys(root, suite_keys, error));
    const Value *tests = value_find(root, "test");
    if (!tests || tests->kind != VALUE_LIST || tests->count == 0)
        return BAD_INPUT(error, "it holds no [[test]]");
    Seen *seen;
    TRY(ALLOC(arena, suite->tests, tests->count, error) && ALLOC(arena, seen, 1, error) &&
        arena_own(arena, forget, seen, error));
    for (size_t i = 0; i < tests->count; i++) {
        Test *test = &suite->tests[suite->test_count++];
        if (!read_test(arena, &tests->items[i], suite, seen, test, error))
            return test->name && *test->name ? IN_CONTEXT(error, "test '%s'", test->name)
                                             : IN_CONTEXT(error, "test %zu", i + 1);
    }
    return true;
}

bool suite_read(Arena *arena, const char *path, Suite *suite, Error *error) {
    const char *name = basename(path);
    Text text;
    *suite = (Suite){arena_printf(arena, error, "%.*s", (int)strcspn(name, "."), name)};
    const char *folder = arena_printf(arena, error, "%.*s.", (int)(name - path), path);
    TRY(suite->name && folder && file_read_text(arena, path, &text, error) &&
        path_resolve(arena, folder, &suite->folder, error));
    return suite_parse(arena, text, suite, error) || IN_CONTEXT(error, "%s", path);
}
