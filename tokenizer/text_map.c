#include "tokenizer/text_map.h"

#include "base/digest.h"

typedef struct TextMapSlot {
    Text key; // its data is NULL in an empty slot
    uint32_t hash;
    int32_t number;
} TextMapSlot;

size_t hash_table_size(size_t capacity) {
    size_t size = 2;
    while (size < 2 * capacity)
        size *= 2;
    return size;
}

bool text_map_create(Arena *arena, size_t capacity, TextMap *map, Error *error) {
    map->mask = hash_table_size(capacity) - 1;
    return ALLOC(arena, map->slots, map->mask + 1, error);
}

static uint32_t hash_of(Text key) {
    return (uint32_t)digest_bytes(key.data, key.size, 0);
}

static TextMapSlot *find_slot(const TextMap *map, Text key, uint32_t hash) {
    for (size_t i = hash;; i++) {
        TextMapSlot *slot = &map->slots[i & map->mask];
        if (!slot->key.data || (slot->hash == hash && text_equal(slot->key, key)))
            return slot;
    }
}

int32_t text_map_put(TextMap *map, Text key, int32_t number) {
    uint32_t hash = hash_of(key);
    TextMapSlot *slot = find_slot(map, key, hash);
    int32_t old = slot->key.data ? slot->number : -1;
    *slot = (TextMapSlot){key, hash, number};
    return old;
}

int32_t text_map_get(const TextMap *map, Text key) {
    const TextMapSlot *slot = find_slot(map, key, hash_of(key));
    return slot->key.data ? slot->number : -1;
}
