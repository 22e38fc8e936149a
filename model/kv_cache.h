// The keys and values of the sequences in flight, in pages of KEY_BLOCK positions.
#pragma once

#include "model/model.h"

typedef struct {
    Device *device;
    KvPages first_layer;
    size_t layer_bytes, bytes;
    int32_t *host_table; // a copy of the page table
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

// Gives a sequence pages for `positions`; false if too few are free.
bool kv_cache_reserve(KvCache *cache, int sequence, int positions);
void kv_cache_release(KvCache *cache, int sequence, int positions);
