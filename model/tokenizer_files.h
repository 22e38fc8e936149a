// The files of a tokenizer, as a checkpoint carries them.
#pragma once

#include "tokenizer/tokenizer.h"

typedef struct {
    struct {
        const char *name;
        Text contents;
    } files[TOKENIZER_FILE_COUNT];
    int count;
    uint64_t digest; // of the file that defines the tokenizer, which is the first
} TokenizerFiles;

// `name` is "builtin", a hub name, a folder or a file, of a tokenizer that opens.
bool tokenizer_files_read(Arena *arena, const char *name, TokenizerFiles *files, Error *error);
