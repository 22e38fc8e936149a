// The list of known statuses, as PyTorch's check_accuracy.py reads it.
#include "base/files.h"
#include "integration/accuracy/report.h"
#include "integration/escape.h"

#include <strings.h>

enum { MOST_EXPECTATIONS = 10000, NAME_COLUMNS = 34 };

typedef struct {
    Arena *arena;
    Text rest;
    int line;
    char separator;
    Buffer *cell;
    Error *error;
} Reader;

static bool take(Reader *reader, char wanted) {
    if (reader->rest.size == 0 || reader->rest.data[0] != wanted)
        return false;
    reader->rest = (Text){reader->rest.data + 1, reader->rest.size - 1};
    return true;
}

static bool take_line_end(Reader *reader) {
    bool carriage_return = take(reader, '\r'), ended = take(reader, '\n') || carriage_return;
    reader->line += ended;
    return ended;
}

// Leaves the next cell in `cell`, without quotes and outer spaces.
static bool read_cell(Reader *reader, bool *ends_row) {
    Buffer *cell = reader->cell;
    bool quoted = false;
    buffer_clear(cell);
    for (*ends_row = true; reader->rest.size > 0;) {
        char next = reader->rest.data[0];
        if (next == '\0')
            return BAD_INPUT(reader->error, "it holds a NUL character");
        if (take_line_end(reader)) {
            if (!quoted)
                break;
            next = ' ';
        } else {
            take(reader, next);
        }
        if (next == reader->separator && !quoted) {
            *ends_row = false;
            break;
        }
        if (next == '"' && (quoted || cell->size == 0) && !(quoted && take(reader, '"')))
            quoted = !quoted;
        else if (cell->size > 0 || (next != ' ' && next != '\t'))
            buffer_append(cell, &next, 1);
    }
    while (cell->size > 0 && strchr(" \t", cell->data[cell->size - 1]))
        cell->data[--cell->size] = '\0';
    return buffer_check(cell, reader->error) &&
           (!quoted || BAD_INPUT(reader->error, "a quote is never closed"));
}

typedef struct {
    int name, status;
} Columns;

static bool read_header(Reader *reader, Columns *columns) {
    // Spreadsheets separate with semicolons where the comma is the decimal mark, and may say so.
    if (text_starts_with(reader->rest, "sep=")) {
        text_take_line(&reader->rest);
        reader->line++;
    }
    Text header = text_take_line(&(Text){reader->rest.data, reader->rest.size});
    for (const char *mark = "\t;,"; *mark; mark++)
        if (memchr(header.data, *mark, header.size))
            reader->separator = *mark;
    bool ended = false;
    for (int column = 0; !ended; column++) {
        TRY(read_cell(reader, &ended));
        const char *title = buffer_text(reader->cell).data;
        int *found = strcasecmp(title, "name") == 0       ? &columns->name
                     : strcasecmp(title, "accuracy") == 0 ? &columns->status
                                                          : NULL;
        if (found && *found >= 0)
            return BAD_INPUT(reader->error, "two columns are called '%s'", title);
        if (found)
            *found = column;
    }
    return (columns->name >= 0 && columns->status >= 0) ||
           BAD_INPUT(reader->error, "the header has no column '%s'; it needs name,accuracy",
                     columns->name < 0 ? "name" : "accuracy");
}

static const char *status_for(const Expected *expected, const char *name) {
    for (int i = 0; i < expected->count; i++)
        if (strcmp(expected->rows[i].name, name) == 0)
            return expected->rows[i].status;
    return NULL;
}

static bool read_row(Reader *reader, Columns columns, Expected *expected) {
    struct Expectation row = {"", ""};
    bool ended = false, blank = true;
    for (int column = 0; !ended; column++) {
        TRY(read_cell(reader, &ended));
        blank &= reader->cell->size == 0;
        if (reader->cell->size > 0 && (column == columns.name || column == columns.status))
            TRY(*(column == columns.name ? &row.name : &row.status) =
                    arena_printf(reader->arena, reader->error, "%s", reader->cell->data));
    }
    if (blank)
        return true;
    if (!*row.name)
        return BAD_INPUT(reader->error, "the name is missing");
    if (status_for(expected, row.name))
        return BAD_INPUT(reader->error, "'%s' is listed twice", row.name);
    if (expected->count == MOST_EXPECTATIONS)
        return BAD_INPUT(reader->error, "it is above the limit of %d rows", MOST_EXPECTATIONS);
    expected->rows[expected->count++] = row;
    return true;
}

bool expected_parse(Arena *arena, Text text, Expected *expected, Error *error) {
    Reader reader = {arena, text, 1, ',', buffer_new(arena, error), error};
    Columns columns = {-1, -1};
    *expected = (Expected){0};
    TRY(reader.cell && ALLOC(arena, expected->rows, MOST_EXPECTATIONS, error));
    while (take_line_end(&reader) || take(&reader, ' ') || take(&reader, '\t'))
        continue;
    if (reader.rest.size == 0)
        return BAD_INPUT(error, "it is empty; it needs the header name,accuracy");
    for (bool first = true; reader.rest.size > 0; first = false) {
        int line = reader.line;
        if (!(first ? read_header(&reader, &columns) : read_row(&reader, columns, expected)))
            return IN_CONTEXT(error, "line %d", line);
    }
    return true;
}

bool expected_read(Arena *arena, const char *path, Expected *expected, Error *error) {
    Text text;
    TRY(file_read_text(arena, path, &text, error));
    return expected_parse(arena, text, expected, error) || IN_CONTEXT(error, "%s", path);
}

// Either status may be NULL. Says whether the verdict fails the check.
static bool write_verdict(Buffer *out, const char *name, const char *actual, const char *known) {
    const char *pass = accuracy_status_names[ACCURACY_PASS];
    bool passed = actual && strcmp(actual, pass) == 0;
    bool same = actual && known && strcasecmp(actual, known) == 0;
    const char *verdict = !actual             ? "MISSING_ACCURACY:"
                          : !known || !*known ? "MISSING_EXPECTED:"
                          : same              ? (passed ? "PASS" : "XFAIL")
                          : passed            ? "IMPROVED:"
                                              : "FAIL:";
    escape_line(out, text_of(name));
    int padding = NAME_COLUMNS - (int)strnlen(name, NAME_COLUMNS);
    buffer_printf(out, "%*s  %s", padding, "", verdict);
    if (!same) {
        buffer_printf(out, " accuracy=%s, expected=", actual ? actual : "none");
        escape_line(out, text_of(known && *known ? known : "none"));
    }
    buffer_printf(out, "\n");
    return !same;
}

int expected_compare(const Expected *expected, const AccuracyReport *report, bool partial,
                     Buffer *out) {
    const Judgement *end = report->judgements + report->count;
    int surprises = 0;
    for (const Judgement *j = report->judgements; j < end; j++)
        surprises += write_verdict(out, j->name, accuracy_status_names[j->status],
                                   status_for(expected, j->name));
    for (int i = 0; i < expected->count && !partial; i++) {
        const Judgement *j = report->judgements;
        while (j < end && strcmp(j->name, expected->rows[i].name) != 0)
            j++;
        if (j == end)
            surprises += write_verdict(out, expected->rows[i].name, NULL, expected->rows[i].status);
    }
    return surprises;
}
