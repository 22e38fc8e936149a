// A hash table from texts to non-negative numbers. It does not copy its keys.
#pragma once

#include "base/text.h"

#include <stdint.h>

typedef struct {
    struct TextMapSlot *slots;
    size_t mask;
} TextMap;

// The map holds at most `capacity` keys.
bool text_map_create(Arena *arena, size_t capacity, TextMap *map, Error *error);

// Each returns the number that the key had, or -1.
int32_t text_map_put(TextMap *map, Text key, int32_t number);
int32_t text_map_get(const TextMap *map, Text key);

// The size, a power of two, of a table that `capacity` keys leave at least half empty.
size_t hash_table_size(size_t capacity);
