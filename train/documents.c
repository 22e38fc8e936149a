#include "train/documents.h"

#include "base/digest.h"
#include "base/numbers.h"
#include "base/value.h"

#define WINDOW_BYTES ((size_t)1 << 16)
#define LONGEST_PARAGRAPH ((size_t)1 << 16) // a longer one ends with its next line
#define LONGEST_LINE ((size_t)1 << 28)
enum { DIGEST_SAMPLES = 64 };

static bool load_window(Documents *documents, uint64_t offset, size_t bytes, Error *error) {
    Buffer *window = documents->window;
    bytes = MIN(bytes, documents->file->size - offset);
    buffer_clear(window);
    buffer_reserve(window, bytes);
    TRY(buffer_check(window, error) &&
        file_read_at(documents->file, offset, window->data, bytes, error));
    window->size = bytes;
    documents->window_offset = offset;
    return true;
}

// The line at *offset, without its end. It lasts until the next call.
static bool read_line(Documents *documents, uint64_t *offset, Text *line, Error *error) {
    const Buffer *window = documents->window;
    for (size_t bytes = WINDOW_BYTES; bytes <= LONGEST_LINE; bytes *= 2) {
        uint64_t end = documents->window_offset + window->size;
        if (*offset >= documents->window_offset && *offset < end) {
            Text rest = {window->data + (*offset - documents->window_offset), end - *offset};
            size_t available = rest.size;
            *line = text_take_line(&rest);
            if (line->size < available || end == documents->file->size) {
                *offset += available - rest.size;
                line->size -= line->size > 0 && line->data[line->size - 1] == '\r';
                return true;
            }
        }
        TRY(load_window(documents, *offset, bytes, error));
    }
    return BAD_INPUT(error, "the line is longer than the limit of 128 MiB");
}

// Lines are counted only when there is an error to place.
static bool fail_at(Documents *documents, uint64_t line_offset, Error *error) {
    uint64_t number = 1;
    Error ignored;
    Text line;
    for (uint64_t offset = documents->first;
         offset < line_offset && read_line(documents, &offset, &line, &ignored);)
        number++;
    return IN_CONTEXT(error, "%s, line %" PRIu64, documents->file->path, number);
}

static bool take_json(Arena *arena, Text line, Text *text, Error *error) {
    const Value *record;
    TRY(json_parse(arena, line, &record, error) &&
        value_expect(record, "a record", VALUE_TABLE, error) &&
        value_expect(value_find(record, "text"), "\"text\"", VALUE_STRING, error));
    *text = value_find(record, "text")->text;
    return true;
}

static bool take_text(Buffer *paragraph, Text line, Error *error) {
    if (text_valid_utf8_size(line) < line.size)
        return BAD_INPUT(error, "not valid UTF-8 at byte %zu of the line",
                         text_valid_utf8_size(line) + 1);
    buffer_append(paragraph, "\n", paragraph->size > 0);
    buffer_append(paragraph, line.data, line.size);
    return buffer_check(paragraph, error);
}

bool documents_read(Arena *arena, Documents *documents, uint64_t *offset, Text *text,
                    Error *error) {
    Buffer *paragraph = documents->paragraph;
    buffer_clear(paragraph);
    *text = (Text){0};
    *offset = MAX(*offset, documents->first);
    while (*offset < documents->file->size && paragraph->size < LONGEST_PARAGRAPH) {
        uint64_t start = *offset;
        Text line;
        if (!read_line(documents, offset, &line, error))
            return fail_at(documents, start, error);
        if (text_is_blank(line) && paragraph->size > 0)
            break;
        if (text_is_blank(line))
            continue;
        if (documents->is_json)
            return take_json(arena, line, text, error) || fail_at(documents, start, error);
        TRY(take_text(paragraph, line, error) || fail_at(documents, start, error));
        *text = buffer_text(paragraph);
    }
    return true;
}

static bool find_in_folder(Arena *arena, const char *folder, const char **path, Error *error) {
    static const char *const names[] = {"data.json", "data.jsonl", "data.txt"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        TRY(*path = path_join(arena, folder, names[i], error));
        if (path_exists(*path))
            return true;
    }
    return BAD_INPUT(error, "%s is a folder without a data.json; name the text or JSON Lines file",
                     folder);
}

static bool recognize(Documents *documents, Error *error) {
    static const struct {
        const char *start, *kind;
    } refused[] = {{"\x1f\x8b", "gzip"},
                   {"PAR1", "Parquet"},
                   {"ARROW1", "Arrow"},
                   {"\xff\xff\xff\xff", "Arrow"},
                   {"PK\x03\x04", "a zip archive"},
                   {"\x28\xb5\x2f\xfd", "Zstandard"}};
    const char *path = documents->file->path;
    TRY(load_window(documents, 0, WINDOW_BYTES, error));
    Text start = buffer_text(documents->window);
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (text_starts_with(start, refused[i].start))
            return BAD_INPUT(error, "%s is %s; convert it to UTF-8 text or JSON Lines", path,
                             refused[i].kind);
    start = text_without_byte_order_mark(start);
    documents->first = documents->window->size - start.size;
    const char *dot = strrchr(basename(path), '.'), *ending = dot ? dot : "";
    documents->is_json = strcasestr(ending, "json") ||
                         (strcasecmp(ending, ".txt") != 0 && text_starts_with(start, "{\""));
    return true;
}

// Samples keep this quick for any size, and cover up to 4 MiB whole.
bool documents_digest(Documents *documents, uint64_t size, uint64_t *digest, Error *error) {
    size = MIN(size, documents->file->size);
    *digest = size;
    for (uint64_t offset = 0; offset < size; offset += MAX(size / DIGEST_SAMPLES, WINDOW_BYTES)) {
        TRY(load_window(documents, offset, MIN(size - offset, WINDOW_BYTES), error));
        *digest = digest_bytes(documents->window->data, documents->window->size, *digest);
    }
    return true;
}

bool documents_open(Arena *arena, const char *path, Documents *documents, Error *error) {
    File *file;
    TRY((!path_is_folder(path) || find_in_folder(arena, path, &path, error)) &&
        file_open_text(arena, path, &file, error));
    *documents = (Documents){.file = file};
    return (documents->window = buffer_new(arena, error)) &&
           (documents->paragraph = buffer_new(arena, error)) && recognize(documents, error);
}
