#include "integration/diagnose.h"

#include "integration/escape.h"
#include "integration/folders.h"
#include "integration/process.h"

#include <sys/stat.h>

// The step that differed, and the step of some run that it should have matched.
typedef struct {
    const Workbench *bench;
    const Run *bad, *good; // they may be one run; `good` is NULL if only ranks were compared
    int bad_step, good_step;
    int first_step; // of what the good step is compared by
    Diagnosis *diagnosis;
} Case;

typedef struct {
    Run *bad, *good;
    const StepResult *result; // the bad step's, with its comparison; NULL if the rerun broke
} Rerun;

static const Run *any_that_passed(const TestResult *result, int step) {
    for (int i = 0; i < result->run_count && result->test->compares_runs; i++)
        if (chain_passed(&result->runs[i], step))
            return &result->runs[i];
    return NULL;
}

// A golden has no operations, so a run that matches it stands in: one of the test's own, or else
// one on the reference kernels.
static bool find_stand_in(Case *c, const TestResult *result, Error *error) {
    c->good = any_that_passed(result, c->bad_step);
    if (c->good || run_last_step(c->bad)->step->kind == STEP_RUN)
        return true;
    Run *reference;
    TRY(ALLOC(c->bench->arena, reference, 1, error));
    *reference = (Run){"reference", c->bad->ranks, .as_reference = true};
    TRY(chain_run(c->bench, (Plan){c->bad_step, result->test->golden}, reference, error));
    if (chain_passed(reference, c->bad_step))
        c->good = reference;
    else if (step_differs(run_last_step(reference)))
        c->diagnosis->remark = "the CPU's reference kernels do not give the golden either: if the "
                               "test or the arithmetic was meant to change, use --update-golden";
    return true;
}

static bool choose_good(Case *c, const TestResult *result, Error *error) {
    const StepResult *failed = run_last_step(c->bad);
    if (failed->counterpart == COUNTERPART_SAME_AS) {
        c->good = c->bad;
        c->good_step = failed->step->same_as;
        c->first_step = failed->comparison.sources[REFERENCE].first_step;
    } else if (failed->counterpart >= 0) {
        c->good = &result->runs[failed->counterpart];
    } else if (failed->counterpart == COUNTERPART_GOLDEN) {
        return find_stand_in(c, result, error);
    } else {
        // Its ranks disagreed before any run had passed; a later one may have.
        c->good = any_that_passed(result, c->bad_step);
    }
    return true;
}

// The whole chain runs afresh, because a step may change the folder that it starts from.
static bool repeat_chain(const Case *c, const Run *original, const char *purpose,
                         const char *values, Run **out, Error *error) {
    const Workbench *bench = c->bench;
    Run *run;
    TRY(ALLOC(bench->arena, run, 1, error));
    *run = *original;
    *out = run;
    TRY((run->label = arena_printf(bench->arena, error, "%s.%s", original->label, purpose)) &&
        chain_begin(bench, run, error));
    for (int step = 0; step <= c->bad_step; step++) {
        bool wanted = step == c->bad_step || step == c->good_step;
        TRY(chain_launch(bench, run, wanted ? TRACE_OP : TRACE_STEP, wanted ? values : NULL,
                         error));
        if (run->steps[step].trouble)
            break;
    }
    return true;
}

static bool note_broken_rerun(const Case *c, const Run *run, Error *error) {
    const StepResult *last = run_last_step(run);
    c->diagnosis->remark =
        arena_printf(c->bench->arena, error, "the rerun %s/%s did not get that far: %s", run->label,
                     last->step->label, last->trouble ? last->trouble : "its trace is incomplete");
    return c->diagnosis->remark != NULL;
}

static bool run_again(const Case *c, const char *purpose, const char *values, Rerun *rerun,
                      Error *error) {
    *rerun = (Rerun){0};
    TRY(repeat_chain(c, c->bad, purpose, values, &rerun->bad, error));
    if (c->good == c->bad)
        rerun->good = rerun->bad;
    else if (c->good)
        TRY(repeat_chain(c, c->good, purpose, values, &rerun->good, error));
    if (rerun->bad->step_count <= c->bad_step || process_interruption())
        return note_broken_rerun(c, rerun->bad, error);
    if (rerun->good && rerun->good->step_count <= c->good_step)
        return note_broken_rerun(c, rerun->good, error);
    TraceSource subject = chain_source(c->bench, rerun->bad, c->bad_step, error), reference = {0};
    if (rerun->good)
        reference = chain_source(c->bench, rerun->good, c->good_step, error);
    reference.first_step = c->first_step;
    StepResult *result = &rerun->bad->steps[c->bad_step];
    TRY(subject.folder && (!rerun->good || reference.folder) &&
        compare_traces(c->bench->arena, subject, reference, &result->comparison, error));
    result->traced = true;
    if (!step_differs(result) && !step_passed(result))
        return note_broken_rerun(c, result->trouble || !rerun->good ? rerun->bad : rerun->good,
                                 error);
    rerun->result = result;
    return true;
}

static void write_fresh(Buffer *out, const char *folder) {
    buffer_printf(out, "fresh ");
    escape_shell(out, folder);
    buffer_printf(out, "\n");
}

static bool write_chain(Buffer *out, const Case *c, const Run *run, Error *error) {
    const char *dir = chain_dir(c->bench, run, error);
    TRY(dir);
    buffer_printf(out, "\n");
    write_fresh(out, dir);
    for (int i = 0; i < run->step_count; i++) {
        write_fresh(out, run->steps[i].trace_folder);
        buffer_printf(out, "%s\n", run->steps[i].command);
    }
    return true;
}

static bool write_script(const Case *c, Rerun rerun, Error *error) {
    Arena *arena = c->bench->arena;
    Buffer *out = buffer_new(arena, error);
    const char *path = path_join(arena, c->bench->test_folder, "reproduce.sh", error), *here;
    TRY(out && path && path_resolve(arena, ".", &here, error));
    buffer_printf(out, "#!/bin/sh\n# Repeats the op-level runs, and exits 1 if they still differ.\n"
                       "fresh() { rm -rf \"$1\" && mkdir -p \"$1\"; }\ncd ");
    escape_shell(out, here);
    buffer_printf(out, " || exit 2\n");
    TRY((!rerun.good || rerun.good == rerun.bad || write_chain(out, c, rerun.good, error)) &&
        write_chain(out, c, rerun.bad, error));
    buffer_printf(out, "\n");
    escape_shell(out, c->bench->launcher->program);
    buffer_printf(out, " diff --from-step=%d", c->first_step);
    for (int side = rerun.good ? REFERENCE : SUBJECT; side >= SUBJECT; side--) {
        buffer_printf(out, " ");
        escape_shell(out, rerun.result->comparison.sources[side].folder);
    }
    buffer_printf(out, "\n");
    TRY(buffer_check(out, error) && file_replace(path, buffer_text(out), error));
    chmod(path, 0755);
    c->diagnosis->script = path;
    return true;
}

static bool sides_with_a_rank(const Comparison *comparison) {
    bool any = false;
    for (int rank = 0; rank < comparison->folders[SUBJECT].world_size; rank++)
        any |= comparison_subject(comparison, rank)->value &&
               !comparison_subject(comparison, rank)->odd;
    return any && comparison->has_majority;
}

// Two ranks cannot outvote each other. A run on the reference kernels decides, provided that it has
// their bits up to that record, and there those of one of them.
static bool break_tie(Case *c, Rerun *rerun, Error *error) {
    const Step *step = rerun->result->step;
    bool repeatable =
        c->bench->test->compares_runs || launch_flag(step, c->bad->variation, "--seed");
    if (c->good || rerun->result->comparison.has_majority || step->kind == STEP_RUN || !repeatable)
        return true;
    Run *reference;
    TRY(ALLOC(c->bench->arena, reference, 1, error));
    *reference = (Run){"reference", c->bad->ranks, c->bad->variation, .as_reference = true};
    Case refereed = *c;
    refereed.good = reference;
    Rerun second;
    TRY(run_again(&refereed, "tie", NULL, &second, error));
    if (second.result && sides_with_a_rank(&second.result->comparison) &&
        comparison_same_place(&second.result->comparison, &rerun->result->comparison)) {
        *c = refereed;
        *rerun = second;
    }
    return true;
}

// A token and a digest of many tensors have no elements to show.
static bool has_elements(const Comparison *comparison) {
    return !text_is(comparison->name, "token") && !text_is(comparison->name, "weights") &&
           comparison_subject(comparison, 0)->file->op_level;
}

static bool find_element(const Case *c, const Comparison *operation, Error *error) {
    const char *values = arena_printf(c->bench->arena, error, "%d,%d,%s", operation->sequence,
                                      operation->step, operation->name.data);
    Rerun rerun;
    TRY(values && run_again(c, "values", values, &rerun, error));
    if (!rerun.result)
        return true;
    if (!comparison_same_place(operation, &rerun.result->comparison)) {
        c->diagnosis->intermittent = true;
        c->diagnosis->remark =
            "the second rerun, for that operation's values, did not differ there";
        return true;
    }
    // Values that cannot be read must not hide the difference that was found.
    Error problem;
    return elements_compare(&rerun.result->comparison, &c->diagnosis->element, &problem) ||
           (c->diagnosis->remark = arena_printf(c->bench->arena, error, "%s", problem.message));
}

bool diagnose(const Workbench *bench, TestResult *result, Error *error) {
    Diagnosis *diagnosis = &result->diagnosis;
    const StepResult *failed = run_last_step(result->failed_run);
    int step = result->failed_run->step_count - 1;
    Case c = {bench, result->failed_run, NULL, step, step, .diagnosis = diagnosis};
    TRY(choose_good(&c, result, error));
    if (!c.good && failed->counterpart == COUNTERPART_GOLDEN &&
        !comparison_ranks_disagree(&failed->comparison)) {
        if (!diagnosis->remark)
            diagnosis->remark = "no run matches the golden, so none can show the right operations";
        return true;
    }
    Rerun rerun;
    TRY(run_again(&c, "op", NULL, &rerun, error));
    if (!rerun.result)
        return true;
    diagnosis->intermittent = !step_differs(rerun.result);
    if (diagnosis->intermittent)
        return true;
    TRY(break_tie(&c, &rerun, error));
    diagnosis->rerun = rerun.result;
    return write_script(&c, rerun, error) && (!has_elements(&rerun.result->comparison) ||
                                              find_element(&c, &rerun.result->comparison, error));
}
