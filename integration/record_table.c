#include "integration/record_table.h"

#include "base/digest.h"

#include <stdlib.h>

static void release_table(void *resource) {
    RecordTable *table = resource;
    buffer_free(&table->tallies);
    free(table->slots);
}

// The slot that holds the key, or the empty one where it belongs.
static uint32_t *slot_for(const RecordTable *table, TallyKey key) {
    for (size_t at = digest_bytes(&key, sizeof key, 0);; at++) {
        uint32_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (!*slot || memcmp(&record_table_at(table, *slot - 1)->key, &key, sizeof key) == 0)
            return slot;
    }
}

static bool resize(RecordTable *table, size_t slot_count, Error *error) {
    free(table->slots);
    table->slots = slot_count <= UINT32_MAX ? calloc(slot_count, sizeof *table->slots) : NULL;
    if (!table->slots)
        return BROKEN(error, "out of memory after %zu records of a trace", table->count);
    table->slot_count = slot_count;
    for (size_t i = 0; i < table->count; i++)
        *slot_for(table, record_table_at(table, i)->key) = (uint32_t)i + 1;
    return true;
}

bool record_table_open(Arena *arena, RecordTable **table, Error *error) {
    return ALLOC(arena, *table, 1, error) && arena_own(arena, release_table, *table, error) &&
           resize(*table, 1024, error);
}

TallyKey tally_key(int sequence, int step, Text name) {
    return (TallyKey){sequence, step, digest_bytes(name.data, name.size, 0)};
}

Tally *record_table_find(const RecordTable *table, TallyKey key) {
    uint32_t slot = *slot_for(table, key);
    return slot ? record_table_at(table, slot - 1) : NULL;
}

bool record_table_add(RecordTable *table, TallyKey key, Tally **tally, Error *error) {
    TRY(2 * table->count < table->slot_count || resize(table, 2 * table->slot_count, error));
    uint32_t *slot = slot_for(table, key);
    if (!*slot) {
        buffer_append(&table->tallies, &(Tally){key}, sizeof(Tally));
        TRY(buffer_check(&table->tallies, error));
        *slot = (uint32_t)++table->count;
    }
    *tally = record_table_at(table, *slot - 1);
    return true;
}
