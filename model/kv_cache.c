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
        .layer_bytes = pages * kv_page_bytes(model),
        .free_count = pages,
    };
    cache->bytes = layers * cache->layer_bytes;
    size_t table_bytes = sizeof(int32_t) * sequences * cache->first_layer.pages_per_sequence;
    TRY(cache->first_layer.data = device->alloc(device, arena, cache->bytes, error));
    TRY(cache->first_layer.page_table = device->alloc(device, arena, table_bytes, error));
    TRY(cache->host_table = device->alloc_host(device, arena, table_bytes, error));
    TRY(ALLOC(arena, cache->free_pages, pages, error));
    for (int i = 0; i < pages; i++)
        cache->free_pages[i] = pages - 1 - i;
    return true;
}

KvPages kv_cache_layer(const KvCache *cache, int layer) {
    KvPages pages = cache->first_layer;
    pages.data = (char *)pages.data + layer * cache->layer_bytes;
    return pages;
}

bool kv_cache_reserve(KvCache *cache, int sequence, int positions) {
    int count = kv_pages_for(positions);
    if (count > cache->free_count)
        return false;
    size_t first = (size_t)sequence * cache->first_layer.pages_per_sequence;
    for (int i = 0; i < count; i++)
        cache->host_table[first + i] = cache->free_pages[--cache->free_count];
    device_copy_bytes(cache->device, (int32_t *)cache->first_layer.page_table + first,
                      cache->host_table + first, count * sizeof(int32_t));
    return true;
}

void kv_cache_release(KvCache *cache, int sequence, int positions) {
    size_t first = (size_t)sequence * cache->first_layer.pages_per_sequence;
    for (int i = kv_pages_for(positions); i-- > 0;)
        cache->free_pages[cache->free_count++] = cache->host_table[first + i];
}
