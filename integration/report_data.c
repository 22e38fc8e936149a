// junit.xml and results.json.
#include "integration/report.h"

#include "base/json_write.h"
#include "integration/compare_write.h"
#include "integration/escape.h"

#include <inttypes.h>

static void write_attribute(Buffer *out, const char *name, const char *value) {
    buffer_printf(out, " %s=\"", name);
    escape_markup(out, text_of(value));
    buffer_printf(out, "\"");
}

// JUnit has no known failure; like pytest, this calls it skipped.
static void write_case(Buffer *out, const SuiteResult *suite, const TestResult *result) {
    static const char *const tags[] = {NULL, "skipped", "skipped", "failure", "error"};
    static const char *const types[] = {NULL, "xfail", "skip", "check", "run"};
    const char *tag = tags[result->outcome];
    buffer_printf(out, "    <testcase");
    write_attribute(out, "classname", suite->name);
    write_attribute(out, "name", result->test->name);
    buffer_printf(out, " time=\"%.3f\">", result->seconds);
    if (tag) {
        buffer_printf(out, "\n      <%s type=\"%s\" message=\"", tag,
                      result->diagnosis.intermittent ? "intermittent" : types[result->outcome]);
        report_write_markup(out, report_write_summary, result);
        buffer_printf(out, "\">");
        report_write_markup(out, report_write_findings, result);
        buffer_printf(out, "</%s>\n    ", tag);
    }
    buffer_printf(out, "</testcase>\n");
}

static void write_counts(Buffer *out, const SuiteResult *suite) {
    write_attribute(out, "name", suite->name);
    buffer_printf(out, " tests=\"%d\" failures=\"%d\" errors=\"%d\" skipped=\"%d\" time=\"%.3f\"",
                  suite->test_count, suite->counts[OUTCOME_FAIL], suite->counts[OUTCOME_ERROR],
                  suite->counts[OUTCOME_SKIP] + suite->counts[OUTCOME_XFAIL], suite->seconds);
}

void report_write_junit(Buffer *out, const SuiteResult *suite) {
    buffer_printf(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites");
    write_counts(out, suite);
    buffer_printf(out, ">\n  <testsuite");
    write_counts(out, suite);
    write_attribute(out, "timestamp", suite->started);
    write_attribute(out, "hostname", suite->host);
    buffer_printf(out, ">\n");
    for (int i = 0; i < suite->test_count; i++)
        write_case(out, suite, &suite->tests[i]);
    buffer_printf(out, "  </testsuite>\n</testsuites>\n");
}

static void write_member(Buffer *out, const char *key, const char *value) {
    buffer_printf(out, ", \"%s\": ", key);
    json_write_string(out, text_of(value));
}

static void write_comparison(Buffer *out, const char *key, const Comparison *comparison) {
    buffer_printf(out, ",\n   \"%s\": {", key);
    comparison_write_json(out, comparison);
    buffer_printf(out, "}");
}

static void write_element_value(Buffer *out, const char *key, const ElementValue *value) {
    buffer_printf(out, ", \"%s\": {\"rank\": %d, \"bits\": %u, \"value\": ", key, value->rank,
                  value->bits);
    json_write_float(out, value->value);
    write_member(out, "trace", value->trace);
    buffer_printf(out, "}");
}

static void write_element(Buffer *out, const WrongElement *element) {
    buffer_printf(out, ",\n   \"element\": {\"row\": %d, \"col\": %d, \"differing\": %zu",
                  element->row, element->col, element->differing);
    buffer_printf(out, ", \"wrong_ranks\": %d", element->wrong_ranks);
    write_member(out, "dtype", element->format == FORMAT_F32 ? "f32" : "bf16");
    if (element->ulps >= 0)
        buffer_printf(out, ", \"ulps\": %" PRId64, element->ulps);
    write_element_value(out, "found", &element->found);
    write_element_value(out, "expected", &element->expected);
    buffer_printf(out, "}");
}

static void write_test(Buffer *out, const TestResult *result) {
    const Diagnosis *diagnosis = &result->diagnosis;
    buffer_printf(out, "\n  {\"name\": ");
    json_write_string(out, text_of(result->test->name));
    write_member(out, "outcome", outcome_names[result->outcome]);
    write_member(out, "message", result->message);
    buffer_printf(out, ", \"seconds\": %.3f, \"intermittent\": %s, \"runs\": [", result->seconds,
                  diagnosis->intermittent ? "true" : "false");
    for (int i = 0; i < result->run_count; i++)
        buffer_printf(out, "%s\"%s\"", i ? ", " : "", result->runs[i].label);
    buffer_printf(out, "]");
    if (result->failed_run && run_last_step(result->failed_run)->traced)
        write_comparison(out, "difference", &run_last_step(result->failed_run)->comparison);
    if (diagnosis->rerun)
        write_comparison(out, "operation", &diagnosis->rerun->comparison);
    if (diagnosis->element.finding == ELEMENTS_DIFFER)
        write_element(out, &diagnosis->element);
    if (diagnosis->script)
        write_member(out, "reproduce", diagnosis->script);
    buffer_printf(out, "}");
}

void report_write_json(Buffer *out, const SuiteResult *suite) {
    buffer_printf(out, JSON_REPORT_START);
    json_write_string(out, text_of(suite->name));
    buffer_printf(out, ", \"seconds\": %.3f, \"tests\": [", suite->seconds);
    for (int i = 0; i < suite->test_count; i++) {
        buffer_printf(out, "%s", i ? "," : "");
        write_test(out, &suite->tests[i]);
    }
    buffer_printf(out, "\n]}\n");
}
