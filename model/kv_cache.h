// The keys and values of the sequences in flight, in pages of KEY_BLOCK positions. Sequences that
// start alike can hold the same pages.
#pragma once

#include "model/model.h"

typedef struct {
    Device *device;
    KvPages first_layer;
    int layers;
    size_t page_bytes, layer_bytes, bytes;
    int32_t *host_table; // a copy of the page table
    int *held;           // by sequence: its number of pages
    int *holders;        // by page: its number of sequences
    int32_t *free_pages;
    int free_count;
} KvCache;

static inline int kv_pages_for(int positions) {
    return (positions + KEY_BLOCK - 1) / KEY_BLOCK;
}

// What one page costs this rank in one layer.
size_t kv_page_bytes(const Model *model);

bool kv_cache_create(Arena *arena, const Model *model, int layers, int sequences, int pages,
                     KvCache *cache, Error *error);

KvPages kv_cache_layer(const KvCache *cache, int layer);

// Gives a sequence without pages the first `count` of another's. Only `lender` may write to them.
void kv_cache_share(KvCache *cache, int sequence, int lender, int count);

// Adds pages until a sequence has room for `positions`, and sends its row of the table to the
// device. False if too few are free.
bool kv_cache_reserve(KvCache *cache, int sequence, int positions);

// Lets go of all but a sequence's first `count` pages. A page keeps its contents while it is free.
void kv_cache_trim(KvCache *cache, int sequence, int count);

// The page that holds a position.
int32_t kv_cache_page(const KvCache *cache, int sequence, int position);

// Copies a page in every layer, on the device.
void kv_cache_copy_page(const KvCache *cache, int32_t to, int32_t from);
