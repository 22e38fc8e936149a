// report.html: one file with no script, which fetches nothing.
#include "integration/report.h"

#include "integration/charts.h"
#include "integration/escape.h"

Text report_style(void);

// A long soak would otherwise fill the page with equal grids.
enum { MOST_RUNS_SHOWN = 12 };

static void write_text(Buffer *out, const char *text) {
    escape_markup(out, text_of(text));
}

static void write_chip(Buffer *out, Outcome outcome) {
    buffer_printf(out, "<span class=\"chip %s\">%s</span>", outcome_names[outcome],
                  outcome_names[outcome]);
}

static const char *step_state(const StepResult *step) {
    if (step_differs(step))
        return "differs";
    if (step->trouble)
        return step->trouble;
    return !step->traced ? "no trace" : step_passed(step) ? "agrees" : "incomplete";
}

static void write_step(Buffer *out, const StepResult *step) {
    const char *against = step->traced ? step->comparison.sources[REFERENCE].label : NULL;
    buffer_printf(out, "<figure><figcaption title=\"");
    write_text(out, step->command);
    buffer_printf(out, "\"><b>%s</b> <span class=\"%s\">", step->step->label,
                  step_passed(step) ? "good" : "bad");
    write_text(out, step_state(step));
    buffer_printf(out, "</span><br><small>%.1f s, against %s</small></figcaption>", step->seconds,
                  against ? against : "its own ranks");
    if (step->traced && step->comparison.records > 0)
        chart_write_grid(out, &step->comparison);
    buffer_printf(out, "</figure>\n");
}

static void write_run(Buffer *out, const Run *run) {
    buffer_printf(out, "<div class=\"run\"><h3>%s<code>", run->label);
    for (int i = 0; i < run->variation.count; i++) {
        buffer_printf(out, " ");
        write_text(out, run->variation.items[i]);
    }
    buffer_printf(out, "</code></h3><div class=\"figures\">\n");
    for (int i = 0; i < run->step_count; i++)
        write_step(out, &run->steps[i]);
    buffer_printf(out, "</div></div>\n");
}

static void write_runs(Buffer *out, const TestResult *result) {
    int hidden = 0;
    buffer_printf(out, "<div class=\"figures\">");
    for (int i = 0; i < result->run_count; i++) {
        if (i < MOST_RUNS_SHOWN || !step_passed(run_last_step(&result->runs[i])))
            write_run(out, &result->runs[i]);
        else
            hidden++;
    }
    buffer_printf(out, "</div>");
    if (hidden > 0)
        buffer_printf(out, "<p>%d more runs agreed.</p>\n", hidden);
}

static void write_test(Buffer *out, const TestResult *result) {
    buffer_printf(out, "<details id=\"%s\"%s><summary>", result->test->label,
                  result->outcome >= OUTCOME_FAIL ? " open" : "");
    write_chip(out, result->outcome);
    buffer_printf(out, "<b>");
    write_text(out, result->test->name);
    buffer_printf(out, "</b><span>");
    report_write_markup(out, report_write_summary, result);
    buffer_printf(out, "</span><small>%.1f s</small></summary>\n<div class=\"body\"><p>",
                  result->seconds);
    write_text(out, result->test->description);
    buffer_printf(out, "</p>\n");
    if (result->failed_run) {
        buffer_printf(out, "<pre>");
        report_write_markup(out, report_write_findings, result);
        buffer_printf(out, "</pre>\n");
    }
    chart_write_losses(out, result);
    write_runs(out, result);
    buffer_printf(out, "</div></details>\n");
}

static Outcome overall(const SuiteResult *suite) {
    if (suite->counts[OUTCOME_FAIL] > 0)
        return OUTCOME_FAIL;
    if (suite->counts[OUTCOME_ERROR] > 0)
        return OUTCOME_ERROR;
    return suite->counts[OUTCOME_SKIP] == suite->test_count ? OUTCOME_SKIP : OUTCOME_PASS;
}

void report_write_html(Buffer *out, const SuiteResult *suite) {
    buffer_printf(out,
                  "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
                  "<meta http-equiv=\"Content-Security-Policy\" "
                  "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
                  "<meta name=\"viewport\" content=\"width=device-width\">\n<title>%s: ",
                  outcome_names[overall(suite)]);
    write_text(out, suite->name);
    buffer_printf(out, "</title>\n<style>\n%s</style></head><body>\n<h1>", report_style().data);
    write_chip(out, overall(suite));
    buffer_printf(out, " lockstep suite ");
    write_text(out, suite->name);
    buffer_printf(out, "</h1>\n<p>");
    report_write_totals(out, suite);
    buffer_printf(out, ". Started %s UTC on ", suite->started);
    write_text(out, suite->host);
    buffer_printf(out, ", lockstep " LOCKSTEP_VERSION ".</p>\n<p class=\"key\">"
                       "A grid has a row for each rank, and steps from left to right: "
                       "<i class=\"agrees\"></i>agrees <i class=\"differs\"></i>differs "
                       "<i class=\"missing\"></i>records missing</p>\n");
    // Failures come first.
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < suite->test_count; i++)
            if ((suite->tests[i].outcome >= OUTCOME_FAIL) == (pass == 0))
                write_test(out, &suite->tests[i]);
    buffer_printf(out, "</body></html>\n");
}
