#include "integration/runner.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "integration/diagnose.h"
#include "integration/folders.h"
#include "integration/golden.h"
#include "integration/needs.h"
#include "integration/process.h"
#include "integration/verdict.h"

#include <fnmatch.h>
#include <unistd.h>

enum { MOST_RUNS = 1000000 };

static bool mark_matches(const Suite *suite, const char *pattern, bool *chosen, Error *error) {
    Nearest nearest = {.wanted = text_of(pattern)};
    bool any = false;
    for (int i = 0; i < suite->test_count; i++) {
        const char *name = suite->tests[i].name;
        bool matches = strcmp(pattern, "all") == 0 || strcmp(pattern, name) == 0 ||
                       fnmatch(pattern, name, 0) == 0;
        chosen[i] |= matches;
        any |= matches;
        nearest_offer(&nearest, name);
    }
    return any ||
           BAD_INPUT(error, "no test is named '%s'; the nearest is %s", pattern, nearest.best);
}

bool suite_select(Arena *arena, const char *patterns, Suite *suite, Error *error) {
    bool *chosen;
    char *rest = arena_printf(arena, error, "%s", patterns);
    TRY(rest && ALLOC(arena, chosen, suite->test_count, error));
    while (rest)
        TRY(mark_matches(suite, strsep(&rest, ","), chosen, error));
    int kept = 0;
    for (int i = 0; i < suite->test_count; i++)
        if (chosen[i])
            suite->tests[kept++] = suite->tests[i];
    suite->test_count = kept;
    return true;
}

// A round is one run for each rank count, then one for each variation on the last of them.
static bool plan_run(const Workbench *bench, const TestResult *result, Run *run, Error *error) {
    const Test *test = bench->test;
    int index = result->run_count % (test->rank_count + test->variation_count);
    int variation = index - test->rank_count;
    int ranks = test->ranks[MIN(index, test->rank_count - 1)], repeat = 1;
    *run = (Run){.ranks = ranks == RANKS_OF_GPUS ? bench->gpu_ranks : ranks,
                 .variation = variation >= 0 ? test->variations[variation] : (Words){0}};
    for (const Run *other = result->runs; other < run; other++)
        repeat += other->ranks == run->ranks && other->variation.items == run->variation.items;
    Buffer *label = buffer_new(bench->arena, error);
    TRY(label);
    buffer_printf(label, "ranks-%d", run->ranks);
    if (variation >= 0)
        buffer_printf(label, "-vary-%d", variation + 1);
    if (repeat > 1)
        buffer_printf(label, "-repeat-%d", repeat);
    run->label = buffer_text(label).data;
    return buffer_check(label, error);
}

// A long soak would otherwise fill the disk with equal traces.
static bool discard_files(const Workbench *bench, const Run *run, Error *error) {
    const char *folder = path_join(bench->arena, bench->test_folder, run->label, error);
    return folder && folder_empty(folder, error);
}

// After a difference the round is finished, and a third run made if one is due, since the others
// show which one is right. After a crash or a time-out they would only repeat it.
static bool run_chains(const Workbench *bench, int repeats, const char *golden, TestResult *result,
                       Error *error) {
    const Test *test = bench->test;
    int round = test->rank_count + test->variation_count, evidence = MAX(round, 3);
    int64_t total = (int64_t)round * test->repeats * repeats;
    if (total > MOST_RUNS)
        return BAD_INPUT(error, "it would make more than %d runs", MOST_RUNS);
    TRY(ALLOC(bench->arena, result->runs, total, error));
    for (bool failed = false; result->run_count < total;) {
        Run *run = &result->runs[result->run_count];
        Plan plan = {test->step_count - 1, golden, result->runs,
                     test->compares_runs ? result->run_count : 0};
        TRY(plan_run(bench, result, run, error) && chain_run(bench, plan, run, error));
        result->run_count++;
        const StepResult *last = run_last_step(run);
        failed |= !step_passed(last);
        if ((last->crashed && !step_differs(last)) || process_interruption() ||
            (failed && result->run_count >= evidence))
            break;
        TRY(result->run_count <= evidence || discard_files(bench, run, error));
    }
    return true;
}

static bool left_first_run(const Run *run) {
    const StepResult *step = run_last_step(run);
    return step_differs(step) && step->counterpart == 0 && !step->trouble &&
           !comparison_ranks_disagree(&step->comparison);
}

static bool left_it_alike(const Run *a, const Run *b) {
    const Comparison *x = &run_last_step(a)->comparison, *y = &run_last_step(b)->comparison;
    return left_first_run(a) && left_first_run(b) && a->step_count == b->step_count &&
           comparison_same_place(x, y) &&
           comparison_subject(x, 0)->fingerprint == comparison_subject(y, 0)->fingerprint;
}

// Runs are held against the first. If all the others differ from it alike, it is the odd one, and
// the second takes its place.
static bool overrule_first_run(const Workbench *bench, TestResult *result, Error *error) {
    Run *runs = result->runs;
    bool outvoted = result->run_count >= 3;
    for (int i = 2; i < result->run_count; i++)
        outvoted = outvoted && left_it_alike(&runs[1], &runs[i]);
    if (!outvoted)
        return true;
    Plan plan = {runs[1].step_count - 1, NULL, runs, 0, .first_earlier = 1};
    TRY(chain_recheck(bench, plan, &runs[1], error));
    plan.earlier_count = 2;
    for (int i = 0; i < result->run_count; i++)
        TRY(i == 1 || chain_recheck(bench, plan, &runs[i], error));
    return true;
}

// Tests may share a golden: the first writes it, and the others are held to that.
static bool writes_golden(const RunnerOptions *options, const SuiteResult *suite,
                          const Test *test) {
    bool writes =
        options->updates_goldens && test->golden && !test->expects_difference && !test->xfail;
    for (const TestResult *other = suite->tests; other < suite->tests + suite->test_count; other++)
        writes = writes && !(other->wrote_golden && strcmp(other->test->golden, test->golden) == 0);
    return writes;
}

static bool run_and_judge(const Workbench *bench, const RunnerOptions *options, bool updates,
                          TestResult *result, Error *error) {
    const Test *test = bench->test;
    const char *golden = updates ? NULL : test->golden;
    if (golden && !path_is_folder(golden))
        return BAD_INPUT(error, "there is no golden at %s; --update-golden writes it", golden);
    TRY(run_chains(bench, options->repeats, golden, result, error) &&
        overrule_first_run(bench, result, error) && verdict_reach(bench->arena, result, error));
    if (updates && result->outcome == OUTCOME_PASS) {
        TRY(golden_write(bench->arena, test, result->runs, error));
        result->wrote_golden = true;
    }
    bool differs = result->failed_run && step_differs(run_last_step(result->failed_run));
    if (!differs || result->outcome != OUTCOME_FAIL || test->xfail || !options->reruns ||
        process_interruption())
        return true;
    // The difference stands, whatever keeps it from being traced.
    Error problem;
    return diagnose(bench, result, &problem) ||
           (result->diagnosis.remark = arena_printf(bench->arena, error, "%s", problem.message));
}

static bool run_test(Arena *arena, const RunnerOptions *options, Machine *machine, bool updates,
                     TestResult *result, Error *error) {
    const char *lack;
    TRY(machine_lacks(arena, machine, result->test, &lack, error));
    if (lack && options->forbids_skips)
        return BAD_INPUT(error, "%s (--no-skip)", lack);
    if (lack)
        return verdict_set(arena, result, OUTCOME_SKIP, lack, error);
    Workbench bench = {
        arena,        &options->launcher, options->progress, machine_gpu_ranks(machine),
        result->test, result->folder};
    return run_and_judge(&bench, options, updates, result, error);
}

static bool spare_goldens(Arena *arena, const Suite *suite, const char *folder, Error *error) {
    size_t size = strlen(folder);
    for (const Test *test = suite->tests; test < suite->tests + suite->test_count; test++) {
        const char *golden = test->golden;
        TRY(!golden || !path_exists(golden) || path_resolve(arena, golden, &golden, error));
        if (golden && strncmp(golden, folder, size) == 0 && strchr("/", golden[size]))
            return BAD_INPUT(error,
                             "the golden %s lies in %s, which the suite empties; move it or choose "
                             "another output folder",
                             golden, folder);
    }
    return true;
}

// Done for all tests first, so that nothing stale is left to be taken for this run's.
static bool prepare(Arena *arena, const Suite *suite, const char *output_folder,
                    SuiteResult *result, Error *error) {
    *result = (SuiteResult){suite->name};
    time_t now = time(NULL);
    strftime(result->started, sizeof result->started, "%Y-%m-%dT%H:%M:%S", gmtime(&now));
    gethostname(result->host, sizeof result->host - 1);
    TRY(ALLOC(arena, result->tests, suite->test_count, error));
    for (int i = 0; i < suite->test_count; i++) {
        const Test *test = &suite->tests[i];
        result->tests[i] = (TestResult){test, path_join(arena, output_folder, test->label, error)};
        const char *folder = result->tests[i].folder;
        TRY(folder && spare_goldens(arena, suite, folder, error) && folder_renew(folder, error));
    }
    return true;
}

bool suite_run(Arena *arena, const Suite *suite, const RunnerOptions *options, SuiteResult *result,
               Error *error) {
    Machine machine = {&options->launcher, options->most_ranks};
    TRY(prepare(arena, suite, options->output_folder, result, error));
    while (result->test_count < suite->test_count) {
        TestResult *test = &result->tests[result->test_count];
        double start = clock_seconds();
        Error problem;
        if (process_interruption())
            TRY(verdict_set(arena, test, OUTCOME_SKIP, "the suite was interrupted", error));
        else if (!run_test(arena, options, &machine, writes_golden(options, result, test->test),
                           test, &problem))
            TRY(verdict_set(arena, test, OUTCOME_ERROR, problem.message, error));
        test->seconds = clock_seconds() - start;
        result->seconds += test->seconds;
        result->counts[test->outcome]++;
        result->test_count++;
        TRY(options->on_result(options->progress.context, test, error));
    }
    return true;
}
