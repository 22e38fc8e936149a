// The byte-pair encoding model of a tokenizer.json.
#pragma once

#include "base/value.h"
#include "tokenizer/byte_level.h"
#include "tokenizer/text_map.h"

typedef struct {
    TextMap ids;
    Text *tokens; // by id; the data is NULL where no token has that id
    int32_t size; // of `tokens`
    int32_t count;
    struct Merge *merges; // a hash table by pair
    size_t merge_mask;
    int32_t character_ids[BYTE_LEVEL_LIMIT]; // -1 where absent, as in the next two
    int32_t fallback_ids[256];
    int32_t unknown;
    bool fuse_unknown, ignore_merges;
} Bpe;

// Reads the file's "model", which must outlive the result.
bool bpe_read(Arena *arena, const Value *model, Bpe *bpe, Error *error);

// Memory that one word leaves for the next.
typedef struct {
    Buffer *symbols, *queue;
} BpeScratch;

// Appends the ids of one word, in time n log n.
bool bpe_encode(const Bpe *bpe, Text text, BpeScratch scratch, Buffer *ids, Error *error);
