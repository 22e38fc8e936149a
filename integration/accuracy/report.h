// What an accuracy check found, for people and as CSV, and how it compares with a list of known
// statuses.
#pragma once

#include "base/text.h"
#include "integration/accuracy/rule.h"

typedef struct {
    const char *versions; // the lines of `lockstep info`
    const char *subject;  // what was checked
    const char *device;
    int batch_size;
    Rule rule;
    Judgement *judgements; // the reference's comes first
    int count;
} AccuracyReport;

// `verbose` lists every tensor.
void accuracy_write_text(const AccuracyReport *report, bool verbose, Buffer *out);
void accuracy_write_csv(const AccuracyReport *report, Buffer *out);

typedef struct {
    struct Expectation {
        const char *name, *status;
    } * rows;
    int count;
} Expected;

// Reads the columns `name` and `accuracy` of a CSV file. Errors name the file and the line.
bool expected_read(Arena *arena, const char *path, Expected *expected, Error *error);
bool expected_parse(Arena *arena, Text text, Expected *expected, Error *error);

// Appends a verdict for each name, and returns how many are neither PASS nor XFAIL. Unless
// `partial`, a row that was not run is one of those.
int expected_compare(const Expected *expected, const AccuracyReport *report, bool partial,
                     Buffer *out);
