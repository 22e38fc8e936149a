// Reads a text or JSON Lines file a document at a time, in little memory.
#pragma once

#include "base/files.h"

typedef struct {
    const File *file;
    bool is_json;
    uint64_t first; // the offset of the first line, after any byte-order mark
    Buffer *window;
    uint64_t window_offset;
    Buffer *paragraph;
} Documents;

// `path` may also be a folder that holds a data.json, as torchtitan's c4_test does.
bool documents_open(Arena *arena, const char *path, Documents *documents, Error *error);

// Reads the first document at or after *offset and moves *offset past it. It is the "text" of a
// JSON line, or the lines of a text file up to a blank one. text->data is NULL at the end of the
// file.
bool documents_read(Arena *arena, Documents *documents, uint64_t *offset, Text *text, Error *error);

// A digest of the file's first `size` bytes, or of all if it has fewer.
bool documents_digest(Documents *documents, uint64_t size, uint64_t *digest, Error *error);
