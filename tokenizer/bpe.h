// Byte-pair encoding, by a list of merges or by tiktoken's ranks.
#pragma once

#include "base/value.h"
#include "tokenizer/byte_level.h"
#include "tokenizer/sink.h"
#include "tokenizer/text_map.h"

typedef struct {
    int32_t left, right, merged;
    uint32_t rank; // from 1; 0 marks an empty slot
} Merge;

typedef struct {
    TextMap ids;
    Text *tokens; // by id; the data is NULL where no token has that id
    int32_t size; // of `tokens`
    int32_t count;
    Merge *merges; // a hash table by pair; NULL to merge by rank
    size_t merge_mask;
    int32_t character_ids[BYTE_LEVEL_LIMIT]; // -1 where absent, as in the next two
    int32_t byte_ids[256];
    int32_t unknown;
    bool fuse_unknown, ignore_merges;
} Bpe;

// The pair's slot, which is empty if the pair does not merge.
static inline Merge *bpe_find_merge(const Bpe *bpe, int32_t left, int32_t right) {
    uint64_t pair = (uint64_t)left << 32 | (uint32_t)right;
    for (size_t i = (pair * 0x9e3779b97f4a7c15U) >> 37;; i++) {
        Merge *merge = &bpe->merges[i & bpe->merge_mask];
        if (!merge->rank || (merge->left == left && merge->right == right))
            return merge;
    }
}

// Reads the file's "model", which must outlive the result.
bool bpe_read(Arena *arena, const Value *model, Bpe *bpe, Error *error);

// Makes room for `count` tokens with ids below `size`. A token's text must outlive the model.
bool bpe_create(Arena *arena, size_t count, int32_t size, Bpe *bpe, Error *error);
bool bpe_add_token(Bpe *bpe, Text token, int32_t id, Error *error);

// These two complete a model of characters. Of two merges of one pair, the later counts.
void bpe_index_characters(Bpe *bpe);
bool bpe_set_merges(Arena *arena, Bpe *bpe, const Merge *merges, size_t count, Error *error);

// Completes a model of raw bytes, in which two neighbours merge if together they are a token, and
// the lowest id goes first.
bool bpe_merge_by_rank(Bpe *bpe, Error *error);

// A sink that appends the ids of each word that it is given.
bool bpe_sink(Arena *arena, const Bpe *bpe, Buffer *ids, Sink *sink, Error *error);
