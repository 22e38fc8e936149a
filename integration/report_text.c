#include "integration/report.h"

#include "integration/compare_write.h"
#include "integration/escape.h"

#include <inttypes.h>

const char *const outcome_names[] = {"PASS", "XFAIL", "SKIP", "FAIL", "ERROR"};

// The element's rank is the better answer: every rank holds a wrong shard once it is gathered.
static void write_operation(Buffer *out, const Diagnosis *diagnosis) {
    const Comparison *operation = &diagnosis->rerun->comparison;
    int others = diagnosis->element.wrong_ranks - 1;
    if (others < 0) {
        comparison_write_headline(out, operation);
        return;
    }
    escape_line(out, operation->name);
    buffer_printf(out, " at step %d, seq %d, on rank %d", operation->step, operation->sequence,
                  diagnosis->element.found.rank);
    if (others > 0)
        buffer_printf(out, " and %d other%s", others, others == 1 ? "" : "s");
}

void report_write_summary(Buffer *out, const TestResult *result) {
    const Diagnosis *diagnosis = &result->diagnosis;
    buffer_printf(out, "%s%s%s", diagnosis->intermittent ? "intermittent: " : "", result->message,
                  result->wrote_golden ? "; golden written" : "");
    if (diagnosis->element.finding == ELEMENTS_DIFFER) {
        buffer_printf(out, "; traced to ");
        write_operation(out, diagnosis);
    }
}

void report_write_line(Buffer *out, const TestResult *result, int name_width) {
    buffer_printf(out, "%*s", 6 - (int)strlen(outcome_names[result->outcome]), "");
    size_t start = out->size;
    escape_line(out, text_of(result->test->name));
    int padding = name_width - (int)(out->size - start);
    buffer_printf(out, "%*s %6.1f s  ", padding > 0 ? padding : 0, "", result->seconds);
    report_write_summary(out, result);
    buffer_printf(out, "\n");
}

static void write_field(Buffer *out, const char *label, const char *text) {
    buffer_printf(out, "%s: ", label);
    escape_line(out, text_of(text));
    buffer_printf(out, "\n");
}

static void write_comparison(Buffer *out, const char *label, const Comparison *comparison) {
    buffer_printf(out, "%s: ", label);
    comparison_write_headline(out, comparison);
    buffer_printf(out, "\n");
    comparison_write_details(out, comparison);
}

static void write_element_value(Buffer *out, const ElementValue *value, Format format) {
    buffer_printf(out, "  %.9g (0x%0*x) computed by rank %d of %s", (double)value->value,
                  2 * (int)format_size(format), value->bits, value->rank, value->trace);
    buffer_printf(out, "%s", *value->place ? " (" : "");
    escape_line(out, text_of(value->place));
    buffer_printf(out, "%s\n", *value->place ? ")" : "");
}

static void write_element(Buffer *out, const WrongElement *element) {
    if (element->finding == ELEMENTS_ALIKE)
        buffer_printf(out, "each rank computed its own part of it right, so it was damaged "
                           "afterwards, as in an exchange between ranks\n");
    if (element->finding != ELEMENTS_DIFFER)
        return;
    buffer_printf(out, "first wrong element: row %d, column %d, ", element->row, element->col);
    if (element->ulps < 0)
        buffer_printf(out, "a NaN");
    else
        buffer_printf(out, "%" PRId64 " ULP%s off", element->ulps, element->ulps == 1 ? "" : "s");
    buffer_printf(out, " in %s (%zu of %zu differ between these two ranks)\n",
                  element->format == FORMAT_F32 ? "f32" : "bf16", element->differing,
                  element->compared);
    write_element_value(out, &element->found, element->format);
    write_element_value(out, &element->expected, element->format);
}

static void write_diagnosis(Buffer *out, const Diagnosis *diagnosis) {
    if (diagnosis->rerun) {
        buffer_printf(out, "first wrong operation: ");
        write_operation(out, diagnosis);
        buffer_printf(out, "\n");
    } else if (diagnosis->intermittent) {
        buffer_printf(out, "intermittent: the rerun at op level passed\n");
    }
    write_element(out, &diagnosis->element);
    if (diagnosis->remark)
        write_field(out, "note", diagnosis->remark);
}

// The usual reasons why two sound runs differ. `train` may have both settings in its job config.
static void write_missing_flags(Buffer *out, const StepResult *step) {
    StepKind kind = step->step->kind;
    if (!step_differs(step) || comparison_ranks_disagree(&step->comparison))
        return;
    if (kind == STEP_GENERATE && !strstr(step->command, "--seed"))
        write_field(out, "note", "the step has no --seed, so each run draws its own");
    if ((kind == STEP_GENERATE || kind == STEP_SCORE) && !strstr(step->command, "--deterministic"))
        write_field(out, "note",
                    "the step has no --deterministic, so its bits depend on the layout");
}

static void write_log(Buffer *out, const StepResult *step) {
    write_field(out, "the step ended with", step->trouble);
    for (Text rest = step->log_tail; rest.size > 0 && step->crashed;) {
        buffer_printf(out, "  | ");
        escape_line(out, text_take_line(&rest));
        buffer_printf(out, "\n");
    }
}

void report_write_findings(Buffer *out, const TestResult *result) {
    if (!result->failed_run)
        return;
    const StepResult *step = run_last_step(result->failed_run);
    if (step_differs(step))
        write_comparison(out, "first difference", &step->comparison);
    else if (!step->trouble)
        write_comparison(out, "no value differs", &step->comparison);
    write_diagnosis(out, &result->diagnosis);
    write_missing_flags(out, step);
    if (step->trouble)
        write_log(out, step);
    write_field(out, "command", step->command);
    write_field(out, "log", step->log_path);
    if (result->diagnosis.script)
        write_field(out, "reproduce", result->diagnosis.script);
}

void report_write_markup(Buffer *out, void (*write)(Buffer *, const TestResult *),
                         const TestResult *result) {
    Buffer plain = {0};
    write(&plain, result);
    escape_markup(out, buffer_text(&plain));
    out->out_of_memory |= plain.out_of_memory;
    buffer_free(&plain);
}

void report_write_totals(Buffer *out, const SuiteResult *suite) {
    static const char *const words[] = {"passed", "failed as known", "skipped", "failed",
                                        "could not run"};
    for (Outcome outcome = OUTCOME_PASS; outcome < OUTCOME_COUNT; outcome++)
        if (outcome == OUTCOME_PASS || suite->counts[outcome] > 0)
            buffer_printf(out, "%s%d %s", outcome == OUTCOME_PASS ? "" : ", ",
                          suite->counts[outcome], words[outcome]);
    buffer_printf(out, " in %.1f s", suite->seconds);
}
