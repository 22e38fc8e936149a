#include "integration/accuracy/report.h"

#include "integration/escape.h"

#include <math.h>

enum { MOST_FAILURES_SHOWN = 5, ANY_ROLE = -1 };

static const char *const role_titles[] = {[ROLE_LOGITS] = "logits",
                                          [ROLE_LOSS] = "loss",
                                          [ROLE_GRADIENT] = "gradients",
                                          [ROLE_OTHER] = "tensors"};

static double share_of_limit(const TensorFinding *finding) {
    if (finding->defect || isnan(finding->error))
        return INFINITY;
    return finding->error <= 0 ? 0 : finding->error / finding->limit;
}

static double severity(const TensorFinding *finding, int role) {
    double share = share_of_limit(finding);
    return role == ANY_ROLE || isinf(share) ? share : finding->error;
}

// Of one role, the largest error; of any, the checked tensor that is nearest to its limit.
static const TensorFinding *worst_of(const Judgement *judgement, int role) {
    const TensorFinding *worst = NULL;
    for (int i = 0; i < judgement->finding_count; i++) {
        const TensorFinding *finding = &judgement->findings[i];
        if ((role == ANY_ROLE ? role_is_checked(finding->role) : (int)finding->role == role) &&
            (!worst || severity(finding, role) > severity(worst, role)))
            worst = finding;
    }
    return worst;
}

static bool has_role(const AccuracyReport *report, int role) {
    for (int i = 0; i < report->count; i++)
        if (worst_of(&report->judgements[i], role))
            return true;
    return false;
}

static void write_table(const AccuracyReport *report, Buffer *out) {
    buffer_printf(out, "%-22s%-23s", "name", "status");
    for (int role = 0; role_is_checked(role); role++)
        if (has_role(report, role))
            buffer_printf(out, "%-11s", role_titles[role]);
    buffer_printf(out, "of limit\n");
    for (const Judgement *j = report->judgements; j < report->judgements + report->count; j++) {
        buffer_printf(out, "%-22s%-23s", j->name, accuracy_status_names[j->status]);
        for (int role = 0; role_is_checked(role); role++) {
            const TensorFinding *worst = worst_of(j, role);
            if (worst && !worst->defect)
                buffer_printf(out, report->rule.cosine ? "%-11.6f" : "%-11.2e",
                              report->rule.cosine ? 1 - worst->error : worst->error);
            else if (has_role(report, role))
                buffer_printf(out, "%-11s", "-");
        }
        const TensorFinding *worst = worst_of(j, ANY_ROLE);
        if (worst && isfinite(share_of_limit(worst)))
            buffer_printf(out, "%.3gx\n", share_of_limit(worst));
        else
            buffer_printf(out, "-\n");
    }
}

static void write_finding(Rule rule, const TensorFinding *finding, Buffer *out) {
    buffer_printf(out, "  ");
    escape_line(out, text_of(finding->name));
    buffer_printf(out, " (");
    escape_line(out, text_of(finding->layout));
    buffer_printf(out, "): ");
    if (finding->defect)
        escape_line(out, text_of(finding->defect));
    else if (rule.cosine)
        buffer_printf(out, "cosine %.6f, least %g", 1 - finding->error, LEAST_COSINE);
    else if (finding->multiplier > 0)
        buffer_printf(out,
                      "RMSE (res-fp64): %.3e, (ref-fp64): %.3e; multiplier %g, tolerance %g, "
                      "limit %.3e",
                      finding->error, finding->reference_error, finding->multiplier, rule.tolerance,
                      finding->limit);
    else
        buffer_printf(out, "RMSE against fp64: %.3e; bound %g", finding->error, finding->limit);
    buffer_printf(out, "\n");
}

static void write_first_jump(const Judgement *judgement, Buffer *out) {
    const TensorFinding *first = judgement->findings;
    while (finding_passes(first))
        first++;
    const char *name = first->name;
    if (!role_is_checked(first->role))
        name += strlen(ACTIVATION_PREFIX);
    bool creeps =
        first > judgement->findings && !first->defect && first->error < 2 * first[-1].error;
    buffer_printf(out, "  the error first %s at ", creeps ? "exceeds its limit" : "jumps");
    escape_line(out, text_of(name));
    if (first > judgement->findings && !first->defect)
        buffer_printf(out, ", from %.2e to %.2e", first[-1].error, first->error);
    buffer_printf(out, "\n");
}

static void write_details(Rule rule, const Judgement *judgement, bool verbose, Buffer *out) {
    buffer_printf(out, "\n%s: %s\n", judgement->name, accuracy_status_names[judgement->status]);
    if (judgement->cause) {
        buffer_printf(out, "  ");
        escape_line(out, text_of(judgement->cause));
        buffer_printf(out, "\n");
    }
    int checked = 0, failed = 0;
    for (int i = 0; i < judgement->finding_count; i++) {
        const TensorFinding *finding = &judgement->findings[i];
        bool fails = role_is_checked(finding->role) && !finding_passes(finding);
        checked += role_is_checked(finding->role);
        failed += fails;
        if (verbose || (fails && failed <= MOST_FAILURES_SHOWN))
            write_finding(rule, finding, out);
    }
    if (failed == 0)
        return;
    buffer_printf(out, "  %d of %d tensors failed%s\n", failed, checked,
                  failed > MOST_FAILURES_SHOWN && !verbose ? " (--verbose lists all)" : "");
    write_first_jump(judgement, out);
}

void accuracy_write_text(const AccuracyReport *report, bool verbose, Buffer *out) {
    buffer_printf(out, "%s\n", report->versions);
    escape_line(out, text_of(report->subject));
    buffer_printf(out, "\n%s\n\n",
                  report->rule.cosine
                      ? "Lowest cosine similarity to the reference; nothing is compared with fp64"
                      : "Largest RMS error against fp64, relative to each tensor's own RMS");
    write_table(report, out);
    const char *last_cause = NULL;
    for (const Judgement *j = report->judgements; j < report->judgements + report->count; j++) {
        if ((verbose || j->status != ACCURACY_PASS) && !(j->cause && j->cause == last_cause))
            write_details(report->rule, j, verbose, out);
        last_cause = j->cause;
    }
}

// Quoted, and on one line.
static void write_cell(Buffer *out, const char *text) {
    buffer_printf(out, ",\"");
    for (const char *at = text; at && *at; at++)
        if (*at == '\n')
            buffer_printf(out, "%s", at[1] ? "; " : "");
        else if (*at != ' ' || at[1] != ' ')
            buffer_printf(out, *at == '"' ? "\"%c" : "%c", *at);
    buffer_printf(out, "\"");
}

void accuracy_write_csv(const AccuracyReport *report, Buffer *out) {
    buffer_printf(out, "dev,name,batch_size,accuracy,method,error,reference_error,limit,tensor,"
                       "cause,subject,versions\n");
    for (const Judgement *j = report->judgements; j < report->judgements + report->count; j++) {
        const TensorFinding *worst = worst_of(j, ANY_ROLE);
        buffer_printf(out, "%s,%s,%d,%s,%s,", report->device, j->name, report->batch_size,
                      accuracy_status_names[j->status], report->rule.cosine ? "cosine" : "rmse");
        if (!worst || worst->defect)
            buffer_printf(out, ",,");
        else if (worst->multiplier > 0)
            buffer_printf(out, "%.6e,%.6e,%.6e", worst->error, worst->reference_error,
                          worst->limit);
        else
            buffer_printf(out, "%.6e,,%.6e", worst->error, worst->limit);
        write_cell(out, worst ? worst->name : NULL);
        write_cell(out, worst ? worst->defect : j->cause);
        write_cell(out, report->subject);
        write_cell(out, report->versions);
        buffer_printf(out, "\n");
    }
}
