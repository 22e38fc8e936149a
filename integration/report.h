// A suite's results, for people and for programs.
#pragma once

#include "integration/results.h"

extern const char *const outcome_names[];

// One line without its line feed.
void report_write_summary(Buffer *out, const TestResult *result);

// A test's line after the name of its outcome, with the names padded to `name_width`.
void report_write_line(Buffer *out, const TestResult *result, int name_width);

// Lines on what went wrong, or on what a negative control caught; none if there is nothing to say.
void report_write_findings(Buffer *out, const TestResult *result);

// Such as "9 passed, 1 failed in 41.2 s".
void report_write_totals(Buffer *out, const SuiteResult *suite);

void report_write_junit(Buffer *out, const SuiteResult *suite);
#define JSON_REPORT_START "{\"format\": 1, \"suite\": "
void report_write_json(Buffer *out, const SuiteResult *suite);
void report_write_html(Buffer *out, const SuiteResult *suite);

// The summary or the findings, escaped for XML or HTML.
void report_write_markup(Buffer *out, void (*write)(Buffer *, const TestResult *),
                         const TestResult *result);
