// lockstep suite
#include "base/numbers.h"
#include "cli/command.h"
#include "integration/built_in.h"
#include "integration/escape.h"
#include "integration/folders.h"
#include "integration/process.h"
#include "integration/report.h"
#include "integration/runner.h"
#include "parallel/runtime.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    const char *suite, *launcher;
    OptionList test_names;
    int most_ranks, device, repeats;
    bool list, update_golden, no_skip, no_rerun, bisect;
} SuiteOptions;

#define AT(field) offsetof(SuiteOptions, field)

static const Option suite_option_table[] = {
    {"suite", OPTION_STRING, AT(suite), "FILE", "a TOML file, or builtin or soak",
     .aliases = "test-suite"},
    {"test-name", OPTION_LIST, AT(test_names), "NAME", "only these; commas and * are allowed",
     .aliases = "test"},
    {"list", OPTION_FLAG, AT(list), NULL, "print the tests and run none"},
    {"ngpu", OPTION_INT, AT(most_ranks), "N", "skip tests that need more ranks", 1, MOST_RANKS},
    {"device", OPTION_CHOICE, AT(device), NULL, "for steps that name none",
     .choices = device_names},
    {"launcher", OPTION_STRING, AT(launcher), "COMMAND",
     "instead of mpirun, such as \"srun --mpi=pmix -n {ranks}\""},
    {"repeat", OPTION_INT, AT(repeats), "N", "make every run N times; all must match", 1, 100000},
    {"no-skip", OPTION_FLAG, AT(no_skip), NULL, "a test that cannot run here fails the suite"},
    {"no-rerun", OPTION_FLAG, AT(no_rerun), NULL, "do not rerun a failure at op level"},
    {"update-golden", OPTION_FLAG, AT(update_golden), NULL,
     "store the traces of tests whose runs agree"},
    {"bisect", OPTION_FLAG, AT(bisect), NULL, "exit 125 for could not run, for git bisect run"},
    {0},
};

typedef struct {
    Invocation *invocation;
    Buffer *out;
    int name_width;
    bool on_terminal;
} Display;

static bool flush(const Display *display, Error *error) {
    bool printed = buffer_check(display->out, error) &&
                   print_result(display->invocation, buffer_text(display->out), error);
    buffer_clear(display->out);
    return printed;
}

// On a terminal, a line that the next one overwrites. Labels are plain ASCII.
static void show_step(void *context, const Test *test, const Run *run, const Step *step) {
    const Display *display = context;
    char line[80];
    snprintf(line, sizeof line, "...   %s  %s/%s", test->label, run->label, step->label);
    if (display->on_terminal)
        fprintf(stderr, "\r\033[K%s", line);
}

static bool show_result(void *context, const TestResult *result, Error *error) {
    const Display *display = context;
    if (display->on_terminal)
        fprintf(stderr, "\r\033[K");
    Outcome outcome = result->outcome;
    const char *colour = outcome == OUTCOME_PASS  ? COLOUR_GREEN
                         : outcome < OUTCOME_FAIL ? COLOUR_YELLOW
                                                  : COLOUR_RED;
    write_coloured(display->out, STDOUT_FILENO, colour, text_of(outcome_names[outcome]));
    report_write_line(display->out, result, display->name_width);
    Buffer *findings = buffer_new(display->invocation->arena, error);
    TRY(findings);
    if (result->outcome >= OUTCOME_FAIL)
        report_write_findings(findings, result);
    for (Text rest = buffer_text(findings); rest.size > 0;) {
        Text line = text_take_line(&rest);
        buffer_printf(display->out, "      %.*s\n", (int)line.size, line.data);
    }
    return buffer_check(findings, error) && flush(display, error);
}

static bool list_tests(const Display *display, const Suite *suite, Error *error) {
    for (const Test *test = suite->tests; test < suite->tests + suite->test_count; test++) {
        escape_line(display->out, text_of(test->name));
        if (*test->description)
            buffer_printf(display->out, "%*s  ", display->name_width - (int)strlen(test->name), "");
        escape_line(display->out, text_of(test->description));
        buffer_printf(display->out, "\n");
    }
    return flush(display, error);
}

static bool is_built_in(const SuiteOptions *options) {
    return built_in_suite(options->suite).data != NULL;
}

static bool load_suite(Arena *arena, const SuiteOptions *options, const char *output, Suite *suite,
                       Error *error) {
    if (!is_built_in(options))
        return suite_read(arena, options->suite, suite, error);
    if (options->update_golden)
        return BAD_INPUT(error,
                         "a built-in suite's goldens are part of the program; update them with "
                         "--suite integration/suites/%s.toml, and rebuild",
                         options->suite);
    *suite = (Suite){options->suite, path_join(arena, output, BUILT_IN_FOLDER, error)};
    return suite->folder && suite_parse(arena, built_in_suite(options->suite), suite, error);
}

static bool select_tests(Arena *arena, OptionList names, Suite *suite, Error *error) {
    Buffer *patterns = buffer_new(arena, error);
    TRY(patterns);
    for (int i = 0; i < names.count; i++)
        buffer_printf(patterns, "%s%s", i ? "," : "", names.uses[i].value);
    return buffer_check(patterns, error) &&
           (names.count == 0 || suite_select(arena, buffer_text(patterns).data, suite, error));
}

static const struct {
    const char *name;
    void (*write)(Buffer *out, const SuiteResult *suite);
} reports[] = {{JUNIT_FILE, report_write_junit},
               {JSON_FILE, report_write_json},
               {HTML_FILE, report_write_html}};

// Without a result, removes an earlier run's reports, which a failure would leave looking current.
static bool replace_reports(Arena *arena, const char *output, const SuiteResult *result,
                            Error *error) {
    for (size_t i = 0; i < COUNT_OF(reports); i++) {
        const char *path = path_join(arena, output, reports[i].name, error);
        Buffer *out = buffer_new(arena, error);
        TRY(path && out);
        unlink(path);
        if (!result)
            continue;
        reports[i].write(out, result);
        TRY(buffer_check(out, error) && file_replace(path, buffer_text(out), error));
    }
    return true;
}

// Other programs use this name too, and the user did not ask for the file.
static bool spare_foreign_results(Arena *arena, const char *output, Error *error) {
    const char *path = path_join(arena, output, JSON_FILE, error);
    Text text = {0};
    TRY(path && (!path_exists(path) || file_read(arena, path, &text, error)));
    return text.size == 0 || text_starts_with(text, JSON_REPORT_START) || in_the_way(path, error);
}

static bool check_operands(OptionList operands, bool lists, Error *error) {
    for (int i = 0; i < operands.count; i++) {
        const char *path = operands.uses[i].value;
        if (path_exists(path) && !path_is_folder(path))
            return BAD_INPUT(error, "%s is no output folder; for a suite file, write --suite %s",
                             path, path);
    }
    return lists || operands.count == 1 ||
           BAD_INPUT(error, "suite takes one output folder, not %d, as in `lockstep suite out`",
                     operands.count);
}

static bool open_output(Arena *arena, const char *folder, const char **output, Error *error) {
    return folder_create(folder, error) && path_resolve(arena, folder, output, error) &&
           folder_lock(arena, *output, error) && spare_foreign_results(arena, *output, error) &&
           replace_reports(arena, *output, NULL, error);
}

static bool conclude(const Display *display, const char *output, const SuiteResult *result,
                     bool *found_failure, Error *error) {
    TRY(replace_reports(display->invocation->arena, output, result, error));
    report_write_totals(display->out, result);
    buffer_printf(display->out, "; see ");
    escape_line(display->out, text_of(output));
    buffer_printf(display->out, "/" HTML_FILE "\n");
    TRY(flush(display, error));
    // Dying of the signal tells a calling shell to stop too.
    if (process_interruption()) {
        signal(process_interruption(), SIG_DFL);
        raise(process_interruption());
    }
    int failed = result->counts[OUTCOME_FAIL] + result->counts[OUTCOME_ERROR];
    *found_failure = result->counts[OUTCOME_FAIL] > 0;
    if (result->counts[OUTCOME_SKIP] == result->test_count)
        return BAD_INPUT(error, "no test ran: every one was skipped");
    return failed == 0 ||
           MISMATCH(error, "%d of %d tests did not pass", failed, result->test_count);
}

static bool run_tests(Invocation *invocation, const SuiteOptions *options, OptionList operands,
                      bool *found_failure, Error *error) {
    Arena *arena = invocation->arena;
    const char *output = ".";
    Suite suite;
    Display display = {invocation, buffer_new(arena, error), .on_terminal = isatty(STDERR_FILENO)};
    TRY(display.out && check_operands(operands, options->list, error) &&
        (options->list || open_output(arena, operands.uses[0].value, &output, error)) &&
        load_suite(arena, options, output, &suite, error) &&
        select_tests(arena, options->test_names, &suite, error));
    for (int i = 0; i < suite.test_count; i++)
        display.name_width = MAX(display.name_width, (int)strlen(suite.tests[i].name));
    if (options->list)
        return list_tests(&display, &suite, error);
    RunnerOptions runner = {
        .launcher = {.launcher = options->launcher,
                     .device = options->device ? device_names[options->device] : NULL,
                     .suite_folder = suite.folder},
        .output_folder = output,
        .most_ranks = options->most_ranks,
        .repeats = options->repeats,
        .updates_goldens = options->update_golden,
        .forbids_skips = options->no_skip,
        .reruns = !options->no_rerun,
        .progress = {show_step, &display},
        .on_result = show_result};
    TRY(path_resolve(arena, "/proc/self/exe", &runner.launcher.program, error) &&
        launcher_check(&runner.launcher, error) &&
        (!is_built_in(options) || built_in_unpack(arena, suite.folder, error)));
    process_catch_interruptions();
    SuiteResult result;
    return suite_run(arena, &suite, &runner, &result, error) &&
           conclude(&display, output, &result, found_failure, error);
}

static bool run_suite(Invocation *invocation, Error *error) {
    SuiteOptions options = {.suite = DEFAULT_SUITE, .repeats = 1};
    OptionList operands = {0};
    const OptionGroup groups[] = {{"Flags", suite_option_table, &options}, {0}};
    bool found_failure = false;
    if (parse_arguments(invocation, groups, &operands, error) &&
        run_tests(invocation, &options, operands, &found_failure, error))
        return true;
    // A flag that this commit does not know may have stopped the parser before --bisect.
    for (int i = 0; i < invocation->argument_count; i++)
        options.bisect |= strcmp(invocation->arguments[i], "--bisect") == 0;
    if (options.bisect && !found_failure)
        error->status = STATUS_UNTESTABLE;
    return false;
}

const Command suite_command = {
    "suite", "Run integration tests, comparing ranks, layouts and stored traces",
    "OUTPUT_DIR [flags]",
    "  lockstep suite out\n"
    "  lockstep suite out --device cuda --no-skip\n"
    "  lockstep suite out --suite my_tests.toml --test_name 'train_*' --repeat 3\n",
    run_suite};
