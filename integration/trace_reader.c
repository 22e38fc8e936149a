#include "integration/trace_reader.h"

#include "base/digest.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/trace.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { READ_SIZE = 1 << 16, LONGEST_LINE = 1 << 24 };

void flaw_note(char flaw[FLAW_SIZE], const char *format, ...) {
    if (flaw[0])
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(flaw, FLAW_SIZE, format, arguments);
    va_end(arguments);
}

// Bad input is the file's flaw. Anything else, such as a lack of memory, stays an error.
static bool blame(RankFile *file, const Error *error) {
    flaw_note(file->flaw, "%s", error->message);
    return error->status == STATUS_BAD_INPUT;
}

typedef struct {
    File *file;
    Buffer *window;
    uint64_t offset; // in the file, of the first byte not yet in the window
    size_t start;    // in the window, of the next line
    size_t number;   // of the last line taken
} Lines;

static bool lines_open(Arena *arena, const char *path, Lines *lines, Error *error) {
    *lines = (Lines){.window = buffer_new(arena, error)};
    return lines->window && file_open_text(arena, path, &lines->file, error);
}

static bool lines_refill(Lines *lines, Error *error) {
    Buffer *window = lines->window;
    size_t kept = window->size - lines->start;
    if (kept > LONGEST_LINE)
        return BAD_INPUT(error, "line %zu is longer than 16 MiB", lines->number + 1);
    size_t more = MIN(MAX(kept, (size_t)READ_SIZE), lines->file->size - lines->offset);
    buffer_reserve(window, more);
    TRY(buffer_check(window, error));
    memmove(window->data, window->data + lines->start, kept);
    TRY(file_read_at(lines->file, lines->offset, window->data + kept, more, error));
    lines->offset += more;
    lines->start = 0;
    window->size = kept + more;
    return true;
}

// The next line that is not blank; its data is NULL at the end of the file.
static bool lines_next(Lines *lines, Text *line, Error *error) {
    for (;;) {
        Text all = buffer_text(lines->window);
        Text rest = {all.data + lines->start, all.size - lines->start};
        bool all_read = lines->offset == lines->file->size;
        if (all_read && rest.size == 0) {
            *line = (Text){0};
            return true;
        }
        size_t available = rest.size;
        *line = text_take_line(&rest);
        if (line->size == available && !all_read) {
            TRY(lines_refill(lines, error));
            continue;
        }
        lines->start = all.size - rest.size;
        lines->number++;
        if (!text_is_blank(*line))
            return true;
    }
}

static bool parse_object(Arena *arena, Text line, const Value **object, Error *error) {
    return json_parse(arena, line, object, error) &&
           value_expect(*object, "a line", VALUE_TABLE, error);
}

static bool required_int(const Value *object, const char *key, int low, int high, int *out,
                         Error *error) {
    return value_to_int(value_find(object, key), key, low, high, out, error);
}

static const char *optional_string(const Value *object, const char *key) {
    const Value *value = value_find(object, key);
    return value && value->kind == VALUE_STRING ? value->text.data : "";
}

static const char *describe_place(Arena *arena, const Value *header, Error *error) {
    const char *host = optional_string(header, "host"), *gpu = optional_string(header, "gpu_uuid");
    if (*gpu)
        return arena_printf(arena, error, "host %.80s, %.80s at %.80s", host, gpu,
                            optional_string(header, "gpu_pci"));
    return *host ? arena_printf(arena, error, "host %.80s", host) : "";
}

static bool parse_header(Arena *arena, Arena *scratch, RankFile *file, int *world_size,
                         Error *error) {
    Lines lines;
    Text line;
    const Value *header;
    int format, rank;
    TRY(lines_open(scratch, file->path, &lines, error) && lines_next(&lines, &line, error));
    if (!line.data)
        return BAD_INPUT(error, "the file is empty");
    if (!parse_object(scratch, line, &header, error) ||
        !required_int(header, "format", 0, INT_MAX, &format, error) ||
        !required_int(header, "world_size", 1, MOST_RANKS, world_size, error) ||
        !required_int(header, "rank", 0, *world_size - 1, &rank, error))
        return IN_CONTEXT(error, "the first line");
    if (format != TRACE_FORMAT)
        return BAD_INPUT(error, "its format is %d, and this version reads %d", format,
                         TRACE_FORMAT);
    if (rank != file->rank)
        return BAD_INPUT(error, "it is a duplicate: its first line says rank %d", rank);
    file->op_level = strcmp(optional_string(header, "level"), "op") == 0;
    return (file->place = describe_place(arena, header, error)) != NULL;
}

static bool read_header(Arena *arena, RankFile *file, int *world_size, Error *error) {
    Arena scratch = {0};
    file->readable = parse_header(arena, &scratch, file, world_size, error);
    arena_release(&scratch);
    return file->readable || blame(file, error);
}

static int is_rank_file(const struct dirent *entry) {
    return fnmatch("rank-*.jsonl", entry->d_name, 0) == 0;
}

// -1 unless the name is exactly what that rank writes.
static int rank_in_name(const char *name) {
    long rank = strtol(name + strlen("rank-"), NULL, 10);
    char proper[48];
    snprintf(proper, sizeof proper, "rank-%ld.jsonl", rank);
    return rank >= 0 && rank < MOST_RANKS && strcmp(name, proper) == 0 ? (int)rank : -1;
}

// Marks the ranks that have a file, and returns one more than the highest.
static int list_ranks(TraceFolder *folder, bool *present) {
    struct dirent **entries;
    int count = scandir(folder->path, &entries, is_rank_file, alphasort), end = 0;
    if (count < 0) {
        flaw_note(folder->flaw, "cannot read the folder: %s", strerror(errno));
        return 0;
    }
    for (int i = 0; i < count; i++) {
        int rank = rank_in_name(entries[i]->d_name);
        if (rank < 0)
            flaw_note(folder->flaw, "%s is a duplicate or a stray file", entries[i]->d_name);
        else
            present[rank] = true;
        end = MAX(end, rank + 1);
        free(entries[i]);
    }
    free(entries);
    if (count == 0)
        flaw_note(folder->flaw, "the folder holds no rank-R.jsonl");
    return end;
}

static bool name_file(Arena *arena, const TraceFolder *folder, int rank, RankFile *file,
                      Error *error) {
    char name[32];
    snprintf(name, sizeof name, "rank-%d.jsonl", rank);
    *file = (RankFile){path_join(arena, folder->path, name, error), rank, .place = ""};
    return file->path != NULL;
}

// The lowest rank with a sound first line says how many there are.
static bool find_world_size(Arena *arena, TraceFolder *folder, const bool *present, int end,
                            Error *error) {
    RankFile file = {0};
    for (int rank = 0; rank < end && !file.readable; rank++)
        TRY(!present[rank] || (name_file(arena, folder, rank, &file, error) &&
                               read_header(arena, &file, &folder->world_size, error)));
    if (!file.readable)
        folder->world_size = end;
    if (end > folder->world_size)
        flaw_note(folder->flaw, "rank-%d.jsonl is a stray file: the world size is %d", end - 1,
                  folder->world_size);
    return true;
}

bool trace_folder_open(Arena *arena, const char *path, TraceFolder *folder, Error *error) {
    *folder = (TraceFolder){path};
    bool present[MOST_RANKS] = {0};
    TRY(find_world_size(arena, folder, present, list_ranks(folder, present), error) &&
        ALLOC(arena, folder->ranks, folder->world_size, error));
    for (int rank = 0; rank < folder->world_size; rank++) {
        RankFile *file = &folder->ranks[rank];
        int world_size = 0;
        TRY(name_file(arena, folder, rank, file, error));
        if (!present[rank])
            flaw_note(file->flaw, "the file is missing");
        TRY(!present[rank] || read_header(arena, file, &world_size, error));
        if (file->readable && world_size != folder->world_size) {
            flaw_note(file->flaw, "it is from another job: its world size is %d, not %d",
                      world_size, folder->world_size);
            file->readable = false;
        }
    }
    return true;
}

bool trace_folder_is_used(const char *path) {
    TraceFolder folder = {path};
    bool present[MOST_RANKS];
    return list_ranks(&folder, present) > 0;
}

static uint64_t fingerprint_word(ValueKind kind, uint64_t word, uint64_t seed) {
    const uint64_t words[] = {kind, word};
    return digest_bytes(words, sizeof words, seed);
}

// 1 and 1.0 are one number, since not every writer can tell them apart. 0 and -0.0 are two.
static uint64_t fingerprint_number(const Value *value, uint64_t seed) {
    if (value->kind == VALUE_INTEGER)
        return fingerprint_word(VALUE_INTEGER, value->magnitude, seed + value->negative);
    double size = fabs(value->real);
    if (size < 0x1p64 && size == floor(size))
        return fingerprint_word(VALUE_INTEGER, (uint64_t)size, seed + !!signbit(value->real));
    return fingerprint_word(VALUE_REAL, value->magnitude, seed);
}

static uint64_t fingerprint(const Value *value, uint64_t seed) {
    ValueKind kind = value ? value->kind : VALUE_NULL;
    if (kind == VALUE_INTEGER || kind == VALUE_REAL)
        return fingerprint_number(value, seed);
    if (kind == VALUE_STRING)
        return digest_bytes(value->text.data, value->text.size, fingerprint_word(kind, 0, seed));
    if (kind != VALUE_LIST && kind != VALUE_TABLE)
        return fingerprint_word(kind, kind == VALUE_BOOL && value->flag, seed);
    uint64_t sum = 0; // of members, whose order does not matter
    for (size_t i = 0; i < value->count; i++) {
        const Value *item = &value->items[i];
        sum +=
            fingerprint(item, kind == VALUE_LIST ? fingerprint_word(kind, i, 0)
                                                 : digest_bytes(item->key.data, item->key.size, 0));
    }
    return fingerprint_word(kind, sum, seed);
}

static bool parse_record(const Value *object, Record *record, Error *error) {
    const Value *name = value_find(object, "name");
    TRY(required_int(object, "step", 0, INT_MAX, &record->step, error) &&
        field_int(object, "seq", 0, INT_MAX, &record->sequence, error) &&
        value_expect(name, "name", VALUE_STRING, error) &&
        field_text(object, "text", &record->text, error) &&
        field_of_kind(object, "digest", VALUE_STRING, &record->digest, error));
    record->name = name->text;
    record->value = value_find(object, "value");
    if (!record->digest && !record->value)
        return BAD_INPUT(error, "a record needs a digest or a value");
    record->fingerprint = fingerprint(record->value, fingerprint(record->digest, 0));
    return true;
}

typedef struct {
    RankFile *file;
    RecordVisitor visit;
    void *context;
    Lines lines;
    bool ended, has_records;
} Reading;

static bool take_line(Arena *arena, Reading *reading, Text line, Error *error) {
    const Value *object;
    Record record = {.line = line};
    if (reading->ended) {
        flaw_note(reading->file->flaw, "line %zu follows the end line", reading->lines.number);
        return true;
    }
    if (!parse_object(arena, line, &object, error) ||
        !field_bool(object, "end", &reading->ended, error) ||
        !(reading->ended || parse_record(object, &record, error))) {
        bool unfinished =
            line.data + line.size == reading->lines.window->data + reading->lines.window->size;
        error_prefix(error, "line %zu%s", reading->lines.number, unfinished ? " is cut off" : "");
        return blame(reading->file, error);
    }
    reading->has_records |= !reading->ended;
    return reading->ended || reading->visit(reading->context, &record, error);
}

static bool read_records(Arena *arena, Reading *reading, Error *error) {
    RankFile *file = reading->file;
    Text line;
    if (!lines_open(arena, file->path, &reading->lines, error) ||
        !lines_next(&reading->lines, &line, error))
        return blame(file, error);
    for (;;) {
        if (!lines_next(&reading->lines, &line, error))
            return blame(file, error);
        if (!line.data)
            break;
        Arena scratch = {0};
        bool taken = take_line(&scratch, reading, line, error);
        arena_release(&scratch);
        TRY(taken);
    }
    if (!reading->ended)
        flaw_note(file->flaw, "no end line: the run failed, or the file is cut off");
    if (!reading->has_records)
        flaw_note(file->flaw, "no records");
    return true;
}

bool rank_file_read(RankFile *file, RecordVisitor visit, void *context, Error *error) {
    Arena arena = {0};
    bool read = !file->readable || read_records(&arena, &(Reading){file, visit, context}, error);
    arena_release(&arena);
    return read;
}
