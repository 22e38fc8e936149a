// lockstep.json, which the trainer puts in each checkpoint: its step, its place in the data, and a
// checksum of every file. docs/formats.md describes it.
#pragma once

#include "base/text.h"

#include <stdint.h>

#define MANIFEST_NAME "lockstep.json"

enum { CHECKPOINT_FORMAT = 1, MOST_MANIFEST_FILES = 16 };

// Where reading goes on: `tokens` into the document at `document`.
typedef struct {
    uint64_t data_digest; // of the tokenizer and the data before this place
    uint64_t epoch, document, tokens;
} DataPosition;

typedef struct {
    int step;
    bool resumable;
    int optimizer_steps;
    DataPosition position;
    const char *step_shape; // in words, to tell a resumed job what it changed
    // A safetensors file's checksum is checkpoint_digest's; any other's covers its bytes.
    struct {
        const char *name;
        uint64_t checksum;
    } files[MOST_MANIFEST_FILES];
    int file_count;
} Manifest;

void manifest_add_file(Manifest *manifest, const char *name, uint64_t checksum);
void manifest_write(const Manifest *manifest, Buffer *out);

// Reads a folder's manifest, and checks it and every file but the safetensors ones. *manifest is
// NULL if the folder has none.
bool manifest_read(Arena *arena, const char *folder, Manifest **manifest, Error *error);

bool manifest_check(const Manifest *manifest, const char *folder, const char *name,
                    uint64_t checksum, Error *error);
