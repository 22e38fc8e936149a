#include "model/kv_cache.h"

size_t kv_page_bytes(const Model *model) {
    Heads heads = model->plan.heads;
    return heads.kv_count * model->kernels.kv_page_bytes(model->setup.format, heads.size);
}

bool kv_cache_create(Arena *arena, const Model *model, int layers, int sequences, int pages,
                     KvCache *cache, Error *error) {
    Device *device = model->kernels.device;
    *cache = (KvCache){
        .device = device,
        .first_layer = {.format = model->setup.format,
                        .pages_per_sequence = kv_pages_for(model->setup.context)},
        .layers = layers,
        .page_bytes = kv_page_bytes(model),
        .layer_bytes = pages * kv_page_bytes(model),
        .free_count = pages,
    };
    cache->bytes = layers * cache->layer_bytes;
    size_t table_bytes = sizeof(int32_t) * sequences * cache->first_layer.pages_per_sequence;
    TRY(cache->first_layer.data = device->alloc(device, arena, cache->bytes, error));
    TRY(cache->first_layer.page_table = device->alloc(device, arena, table_bytes, error));
    TRY(cache->host_table = device->alloc_host(device, arena, table_bytes, error));
    TRY(ALLOC(arena, cache->held, sequences, error) && ALLOC(arena, cache->holders, pages, error) &&
        ALLOC(arena, cache->free_pages, pages, error));
    for (int i = 0; i < pages; i++)
        cache->free_pages[i] = pages - 1 - i;
    return true;
}

KvPages kv_cache_layer(const KvCache *cache, int layer) {
    KvPages pages = cache->first_layer;
    pages.data = (char *)pages.data + layer * cache->layer_bytes;
    return pages;
}

static size_t table_row(const KvCache *cache, int sequence) {
    return (size_t)sequence * cache->first_layer.pages_per_sequence;
}

static void hold(KvCache *cache, int sequence, int32_t page) {
    cache->host_table[table_row(cache, sequence) + cache->held[sequence]++] = page;
    cache->holders[page]++;
}

void kv_cache_share(KvCache *cache, int sequence, int lender, int count) {
    for (int i = 0; i < count; i++)
        hold(cache, sequence, cache->host_table[table_row(cache, lender) + i]);
}

bool kv_cache_reserve(KvCache *cache, int sequence, int positions) {
    int count = kv_pages_for(positions);
    if (count - cache->held[sequence] > cache->free_count)
        return false;
    while (cache->held[sequence] < count)
        hold(cache, sequence, cache->free_pages[--cache->free_count]);
    size_t first = table_row(cache, sequence);
    device_copy_bytes(cache->device, (int32_t *)cache->first_layer.page_table + first,
                      cache->host_table + first, count * sizeof(int32_t));
    return true;
}

void kv_cache_trim(KvCache *cache, int sequence, int count) {
    while (cache->held[sequence] > count) {
        int32_t page = cache->host_table[table_row(cache, sequence) + --cache->held[sequence]];
        if (--cache->holders[page] == 0)
            cache->free_pages[cache->free_count++] = page;
    }
}

int32_t kv_cache_page(const KvCache *cache, int sequence, int position) {
    return cache->host_table[table_row(cache, sequence) + position / KEY_BLOCK];
}

// A page's layout is the kernels' own, so it moves as words: a row of them for each layer.
static Tensor page_words(const KvCache *cache, int32_t page) {
    return (Tensor){(char *)cache->first_layer.data + page * cache->page_bytes, FORMAT_F32,
                    cache->layers, (int)(cache->page_bytes / sizeof(float)),
                    cache->layer_bytes / sizeof(float)};
}

void kv_cache_copy_page(const KvCache *cache, int32_t to, int32_t from) {
    if (to != from)
        cache->device->copy(cache->device, page_words(cache, to), page_words(cache, from));
}
