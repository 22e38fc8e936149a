// Builds the tables of a BPE model.
#include "tokenizer/bpe.h"

#include "base/numbers.h"
#include "tokenizer/json_parts.h"
#include "tokenizer/utf8.h"

#include <stdio.h>

bool bpe_create(Arena *arena, size_t count, int32_t size, Bpe *bpe, Error *error) {
    *bpe = (Bpe){.size = size, .unknown = -1};
    memset(bpe->byte_ids, -1, sizeof bpe->byte_ids);
    return ALLOC(arena, bpe->tokens, (size_t)size, error) &&
           text_map_create(arena, count, &bpe->ids, error);
}

bool bpe_add_token(Bpe *bpe, Text token, int32_t id, Error *error) {
    if (bpe->tokens[id].data)
        return BAD_INPUT(error, "two tokens have the id %d", id);
    int32_t earlier = text_map_put(&bpe->ids, token, id);
    if (earlier >= 0)
        return BAD_INPUT(error, "one token is listed twice, with the ids %d and %d", earlier, id);
    bpe->tokens[id] = token;
    bpe->count++;
    return true;
}

void bpe_index_characters(Bpe *bpe) {
    for (int32_t character = 0; character < BYTE_LEVEL_LIMIT; character++) {
        char name[4];
        size_t size = (size_t)utf8proc_encode_char(character, (uint8_t *)name);
        bpe->character_ids[character] = text_map_get(&bpe->ids, (Text){name, size});
    }
}

bool bpe_set_merges(Arena *arena, Bpe *bpe, const Merge *merges, size_t count, Error *error) {
    bpe->merge_mask = hash_table_size(count) - 1;
    TRY(ALLOC(arena, bpe->merges, bpe->merge_mask + 1, error));
    for (size_t i = 0; i < count; i++)
        *bpe_find_merge(bpe, merges[i].left, merges[i].right) = merges[i];
    return true;
}

bool bpe_merge_by_rank(Bpe *bpe, Error *error) {
    bpe->ignore_merges = true;
    for (int byte = 0; byte < 256; byte++)
        if ((bpe->byte_ids[byte] = text_map_get(&bpe->ids, (Text){&(char){(char)byte}, 1})) < 0)
            return BAD_INPUT(error, "the byte 0x%02X has no token", byte);
    return true;
}

static bool read_id(const Value *token, int *id, Error *error) {
    return value_to_int(token, "its id", 0, TOKEN_ID_LIMIT - 1, id, error) ||
           IN_CONTEXT(error, "token \"%.*s\"", SHOWN(token->key));
}

static bool read_vocabulary(Arena *arena, const Value *vocab, Bpe *bpe, Error *error) {
    TRY(value_expect(vocab, "vocab", VALUE_TABLE, error));
    int id, size = 0;
    for (size_t i = 0; i < vocab->count; i++) {
        TRY(read_id(&vocab->items[i], &id, error));
        size = MAX(size, id + 1);
    }
    TRY(bpe_create(arena, vocab->count, size, bpe, error));
    for (size_t i = 0; i < vocab->count; i++)
        TRY(read_id(&vocab->items[i], &id, error) &&
            bpe_add_token(bpe, vocab->items[i].key, id, error));
    return true;
}

static bool find_token(const Bpe *bpe, Text token, int32_t *id, Error *error) {
    *id = text_map_get(&bpe->ids, token);
    return *id >= 0 || BAD_INPUT(error, "\"%.*s\" is not in the vocabulary", SHOWN(token));
}

// A merge is written "left right" or ["left", "right"].
static bool read_pair(const Value *item, Text *left, Text *right, Error *error) {
    if (item->kind == VALUE_LIST && item->count == 2 && item->items[0].kind == VALUE_STRING &&
        item->items[1].kind == VALUE_STRING) {
        *left = item->items[0].text;
        *right = item->items[1].text;
        return true;
    }
    const char *space =
        item->kind == VALUE_STRING ? memchr(item->text.data, ' ', item->text.size) : NULL;
    if (!space || space != memrchr(item->text.data, ' ', item->text.size))
        return BAD_INPUT(error, "it must name two tokens");
    *left = text_slice(item->text, 0, (size_t)(space - item->text.data));
    *right = text_slice(item->text, left->size + 1, item->text.size);
    return true;
}

static bool read_merge(const Value *item, uint32_t rank, Buffer *joined, const Bpe *bpe,
                       Buffer *list, Error *error) {
    if (item->kind == VALUE_STRING && text_starts_with(item->text, "#version"))
        return true;
    Text left, right;
    TRY(read_pair(item, &left, &right, error));
    buffer_clear(joined);
    buffer_append(joined, left.data, left.size);
    buffer_append(joined, right.data, right.size);
    Merge merge = {.rank = rank};
    TRY(buffer_check(joined, error) && find_token(bpe, left, &merge.left, error) &&
        find_token(bpe, right, &merge.right, error) &&
        find_token(bpe, buffer_text(joined), &merge.merged, error));
    buffer_append(list, &merge, sizeof merge);
    return true;
}

static bool read_merges(Arena *arena, const Value *merges, Bpe *bpe, Error *error) {
    TRY(value_expect(merges, "merges", VALUE_LIST, error));
    Buffer *joined = buffer_new(arena, error), *list = buffer_new(arena, error);
    TRY(joined && list);
    for (size_t i = 0; i < merges->count; i++)
        if (!read_merge(&merges->items[i], (uint32_t)i + 1, joined, bpe, list, error))
            return IN_CONTEXT(error, "merges[%zu]", i);
    return buffer_check(list, error) &&
           bpe_set_merges(arena, bpe, (Merge *)list->data, list->size / sizeof(Merge), error);
}

static bool refuse_variants(const Value *model, Error *error) {
    Text type = text_of("BPE"), prefix = {0}, suffix = {0};
    double dropout = 0;
    TRY(field_text(model, "type", &type, error) && field_real(model, "dropout", &dropout, error) &&
        field_text(model, "continuing_subword_prefix", &prefix, error) &&
        field_text(model, "end_of_word_suffix", &suffix, error));
    if (!text_is(type, "BPE"))
        return BAD_INPUT(error, "type %.*s is not supported, only BPE", SHOWN(type));
    const char *variant = dropout != 0  ? "dropout"
                          : prefix.size ? "continuing_subword_prefix"
                          : suffix.size ? "end_of_word_suffix"
                                        : NULL;
    return !variant || BAD_INPUT(error, "%s is not supported", variant);
}

static void index_fallback_bytes(Bpe *bpe) {
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        bpe->byte_ids[byte] = text_map_get(&bpe->ids, text_of(name));
    }
}

bool bpe_read(Arena *arena, const Value *model, Bpe *bpe, Error *error) {
    Text unknown = {0};
    bool byte_fallback = false;
    TRY(refuse_variants(model, error) &&
        read_vocabulary(arena, value_find(model, "vocab"), bpe, error) &&
        field_text(model, "unk_token", &unknown, error) &&
        field_bool(model, "byte_fallback", &byte_fallback, error) &&
        field_bool(model, "fuse_unk", &bpe->fuse_unknown, error) &&
        field_bool(model, "ignore_merges", &bpe->ignore_merges, error) &&
        read_merges(arena, value_find(model, "merges"), bpe, error));
    bpe_index_characters(bpe);
    if (byte_fallback)
        index_fallback_bytes(bpe);
    return !unknown.data || find_token(bpe, unknown, &bpe->unknown, error) ||
           IN_CONTEXT(error, "unk_token");
}
