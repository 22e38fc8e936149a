#include "integration/verdict.h"

#include "integration/compare_write.h"
#include "integration/escape.h"
#include "integration/process.h"

// Anything wrong that a negative control may not count as the difference it wants.
static bool is_breakage(const StepResult *step) {
    return step->crashed || (!step_passed(step) && !step_differs(step));
}

// Of the runs that ended so, the first that did at the earliest step.
static const Run *first_run(const TestResult *result, bool (*ended_so)(const StepResult *)) {
    const Run *found = NULL;
    for (const Run *run = result->runs; run < result->runs + result->run_count; run++)
        if (ended_so(run_last_step(run)) && (!found || run->step_count < found->step_count))
            found = run;
    return found;
}

// The program's own message, from its colon on; empty unless the log ends with one.
static Text own_error(const StepResult *step) {
    static const char prefix[] = "lockstep: error";
    for (Text rest = step->log_tail; rest.size > 0;) {
        Text line = text_take_line(&rest);
        if (text_starts_with(line, prefix))
            return (Text){line.data + strlen(prefix), line.size - strlen(prefix)};
    }
    return text_of("");
}

// Such as that of `accuracy` or --max-gap. From a launcher or another program, exit 1 may be a
// crash.
static bool failed_own_check(const StepResult *step) {
    return step->exited_1 && own_error(step).size > 0 &&
           (step->step->kind != STEP_RUN || step_mentions(step->step, "{lockstep}"));
}

static void write_failure(Buffer *out, const Run *run, bool difference_counts) {
    const StepResult *step = run_last_step(run);
    bool by_trace = !step->trouble || (difference_counts && step_differs(step));
    if (!by_trace || step->counterpart == COUNTERPART_NONE)
        buffer_printf(out, "%s/%s: ", run->label, step->step->label);
    if (by_trace) {
        comparison_write_headline(out, &step->comparison);
    } else {
        escape_line(out, text_of(step->trouble));
        escape_line(out, own_error(step));
    }
}

static size_t count_records(const TestResult *result, bool *traced_or_waived) {
    size_t records = 0;
    bool waived = true;
    for (int i = 0; i < result->runs[0].step_count; i++) {
        const StepResult *step = &result->runs[0].steps[i];
        records += step->traced ? step->comparison.records : 0;
        waived &= step->step->trace == TRACE_IGNORED;
    }
    *traced_or_waived = records > 0 || waived;
    return records;
}

// Not so for a one-rank trace with no other run or golden beside it.
static bool was_compared(const TestResult *result, int step) {
    bool compared = false;
    for (int i = 0; i < result->run_count; i++)
        compared |= result->runs[i].steps[step].comparison.witness_count > 1;
    for (int i = 0; i < result->test->step_count; i++)
        compared |= result->test->steps[i].same_as == step;
    return compared;
}

// A `run` step that forgot {launcher} or {ranks} would otherwise seem to have tested that many.
static void note_missing_ranks(Buffer *out, const TestResult *result, int index) {
    for (const Run *run = result->runs; run < result->runs + result->run_count; run++) {
        const StepResult *step = &run->steps[index];
        int traced = step->comparison.folders[SUBJECT].world_size;
        if (traced < step->ranks) {
            buffer_printf(out, "; %s/%s traced only %d of %d ranks", run->label, step->step->label,
                          traced, step->ranks);
            return;
        }
    }
}

static Outcome judge_agreement(const TestResult *result, Buffer *out) {
    const Test *test = result->test;
    bool traced_or_waived;
    size_t records = count_records(result, &traced_or_waived);
    if (!traced_or_waived) {
        buffer_printf(out, "no step wrote a trace to LOCKSTEP_TRACE, so nothing was compared");
        return OUTCOME_FAIL;
    }
    if (test->expects_difference) {
        buffer_printf(out, "expected a difference, but all %zu records agree", records);
        return OUTCOME_FAIL;
    }
    buffer_printf(out, "%d run%s, %zu record%s%s", result->run_count,
                  result->run_count == 1 ? "" : "s", records, records == 1 ? "" : "s",
                  test->compares_runs ? "" : ", ranks only");
    for (int i = 0; i < result->runs[0].step_count; i++) {
        const StepResult *step = &result->runs[0].steps[i];
        if (!step->traced && step->step->trace != TRACE_IGNORED)
            buffer_printf(out, "; %s wrote no trace", step->step->label);
        if (step->traced && !was_compared(result, i))
            buffer_printf(out, "; %s has one rank and was compared with nothing",
                          step->step->label);
        else if (step->traced)
            note_missing_ranks(out, result, i);
    }
    return OUTCOME_PASS;
}

static Outcome judge(TestResult *result, Buffer *out) {
    const Run *differing = first_run(result, step_differs);
    const Run *broken = first_run(result, is_breakage);
    bool is_control = result->test->expects_difference;
    result->failed_run = !differing || (is_control && broken) ? broken : differing;
    if (!result->failed_run)
        return judge_agreement(result, out);
    bool by_difference = differing && !(is_control && broken);
    buffer_printf(out, "%s", is_control && by_difference ? "caught: " : "");
    write_failure(out, result->failed_run, by_difference);
    if (by_difference)
        return is_control ? OUTCOME_PASS : OUTCOME_FAIL;
    const StepResult *step = run_last_step(result->failed_run);
    return step->trouble && !failed_own_check(step) ? OUTCOME_ERROR : OUTCOME_FAIL;
}

bool verdict_reach(Arena *arena, TestResult *result, Error *error) {
    const char *xfail = result->test->xfail;
    Buffer *out = buffer_new(arena, error);
    TRY(out);
    result->outcome = judge(result, out);
    if (xfail && !process_interruption()) {
        bool passed = result->outcome == OUTCOME_PASS;
        result->outcome = passed ? OUTCOME_FAIL : OUTCOME_XFAIL;
        buffer_printf(out, passed ? "; it passed, so remove its xfail: " : "; known: ");
        escape_line(out, text_of(xfail));
    }
    result->message = buffer_text(out).data;
    return buffer_check(out, error);
}

bool verdict_set(Arena *arena, TestResult *result, Outcome outcome, const char *message,
                 Error *error) {
    Buffer *out = buffer_new(arena, error);
    TRY(out);
    escape_line(out, text_of(message));
    result->outcome = outcome;
    result->message = buffer_text(out).data;
    return buffer_check(out, error);
}
