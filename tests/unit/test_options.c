#include "tests/unit/scratch.h"

#include "base/options.h"

typedef struct {
    bool loud;
    int count, colour;
    double share;
    OptionalSeed seed;
    const char *name;
    OptionList inputs;
} Settings;

static const char *const colours[] = {"red", "green", NULL};

#define AT(field) offsetof(Settings, field)

static const Option table[] = {
    {"loud", OPTION_FLAG, AT(loud), NULL, "shout"},
    {"item-count", OPTION_INT, AT(count), "N", "how many", -1, 100},
    {"colour", OPTION_CHOICE, AT(colour), NULL, "which", .choices = colours},
    {"share", OPTION_REAL, AT(share), "P", "how much", 0, 1},
    {"seed", OPTION_SEED, AT(seed), "N", "where to start"},
    {"name", OPTION_STRING, AT(name), "TEXT", "who", .aliases = "title nick-name"},
    {"text", OPTION_LIST, AT(inputs), "TEXT", "an input"},
    {"file", OPTION_LIST, AT(inputs), "FILE", "another"},
    {0},
};

static Settings settings;
static const OptionGroup groups[] = {{"All", table, &settings}, {0}};

static bool parse(Scratch *s, const char *line, OptionList *operands) {
    char *words[16], *rest = arena_printf(&s->arena, &s->error, "%s", line);
    int count = 0;
    while (rest)
        words[count++] = strsep(&rest, " ");
    settings = (Settings){0};
    return options_parse(&s->arena, groups, count, words, operands, &s->error);
}

static void every_kind_is_read(void **state) {
    Scratch *s = *state;
    const char *line = "--loud --item_count -1 --colour=green --share 2.5e-1 "
                       "--seed 18446744073709551615 --nick_name=--a=b";
    assert_ok(parse(s, line, NULL), s->error);
    assert_true(settings.loud && settings.seed.given && settings.share == 0.25);
    assert_int_equal(settings.count, -1);
    assert_int_equal(settings.colour, 1);
    assert_int_equal(settings.seed.value, UINT64_MAX);
    assert_string_equal(settings.name, "--a=b");
}

static void the_last_use_wins(void **state) {
    Scratch *s = *state;
    assert_ok(parse(s, "--loud --name a --loud=False --title=", NULL), s->error);
    assert_false(settings.loud || settings.seed.given);
    assert_string_equal(settings.name, "");
}

static void lists_and_operands_keep_their_order(void **state) {
    Scratch *s = *state;
    OptionList operands = {0};
    assert_ok(parse(s, "first --text a --file b --loud second --text=c", &operands), s->error);
    assert_int_equal(settings.inputs.count, 3);
    assert_string_equal(settings.inputs.uses[1].name, "file");
    assert_string_equal(settings.inputs.uses[2].value, "c");
    assert_int_equal(operands.count, 2);
    assert_string_equal(operands.uses[1].value, "second");
}

static void bad_lines_are_refused(void **state) {
    Scratch *s = *state;
    static const char *const cases[][2] = {
        {"--color red", "nearest is --colour"},
        {"--count 1", "nearest is --item-count"},
        {"---loud", "nearest is --loud"},
        {"--colour blue", "red|green"},
        {"--item-count 101", "from -1 to 100"},
        {"--item-count 4294967297", "from -1 to 100"},
        {"--item-count=", "an integer"},
        {"--share inf", "a number"},
        {"--seed 18446744073709551616", "2^64-1"},
        {"--name", "needs a value"},
        {"stray", "'stray'"},
        {NULL},
    };
    for (int i = 0; cases[i][0]; i++)
        assert_refused(parse(s, cases[i][0], NULL), s->error, cases[i][1]);
}

static bool apply_toml(Scratch *s, const char *text) {
    const Value *root;
    return toml_parse(&s->arena, text_of(text), &root, &s->error) &&
           options_apply_tree(&s->arena, groups, root, &s->error);
}

static void a_number_in_a_file_keeps_its_digits(void **state) {
    Scratch *s = *state;
    assert_ok(apply_toml(s, "share = 0.30000000000000004"), s->error);
    assert_true(settings.share == 0.30000000000000004);
    assert_refused(apply_toml(s, "share = 1.1"), s->error, "not '1.1'");
}

static void help_shows_choices_and_defaults_in_range(void **state) {
    Scratch *s = *state;
    Buffer *help = buffer_new(&s->arena, &s->error);
    assert_ok(help, s->error);
    settings = (Settings){.count = 7, .share = -1};
    options_write_help(help, groups);
    assert_non_null(strstr(help->data, "--colour red|green"));
    assert_non_null(strstr(help->data, "how many (default 7)\n"));
    assert_non_null(strstr(help->data, "how much\n"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_kind_is_read),
        scratch_test(the_last_use_wins),
        scratch_test(lists_and_operands_keep_their_order),
        scratch_test(bad_lines_are_refused),
        scratch_test(a_number_in_a_file_keeps_its_digits),
        scratch_test(help_shows_choices_and_defaults_in_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
