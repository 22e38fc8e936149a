#include "tokenizer/bpe.h"

#include "base/numbers.h"
#include "tokenizer/json_parts.h"
#include "tokenizer/sink.h"
#include "tokenizer/utf8.h"

#include <stdio.h>
#include <utf8proc.h>

typedef struct Merge {
    int32_t left, right, merged;
    uint32_t rank; // from 1; 0 marks an empty slot
} Merge;

// The pair's slot, which is empty if the pair does not merge.
static Merge *find_merge(const Bpe *bpe, int32_t left, int32_t right) {
    uint64_t pair = (uint64_t)left << 32 | (uint32_t)right;
    for (size_t i = (pair * 0x9e3779b97f4a7c15U) >> 37;; i++) {
        Merge *merge = &bpe->merges[i & bpe->merge_mask];
        if (!merge->rank || (merge->left == left && merge->right == right))
            return merge;
    }
}

static bool read_vocabulary(Arena *arena, const Value *vocab, Bpe *bpe, Error *error) {
    TRY(value_expect(vocab, "vocab", VALUE_TABLE, error));
    for (size_t i = 0; i < vocab->count; i++) {
        int id;
        if (!value_to_int(&vocab->items[i], "its id", 0, TOKEN_ID_LIMIT - 1, &id, error))
            return IN_CONTEXT(error, "token \"%.*s\"", SHOWN(vocab->items[i].key));
        bpe->size = MAX(bpe->size, id + 1);
    }
    TRY(ALLOC(arena, bpe->tokens, (size_t)bpe->size, error) &&
        text_map_create(arena, vocab->count, &bpe->ids, error));
    for (size_t i = 0; i < vocab->count; i++) {
        Text token = vocab->items[i].key;
        int32_t id = (int32_t)vocab->items[i].magnitude;
        if (bpe->tokens[id].data)
            return BAD_INPUT(error, "two tokens have the id %d", id);
        if (text_map_put(&bpe->ids, token, id) >= 0)
            return BAD_INPUT(error, "token \"%.*s\" is listed twice", SHOWN(token));
        bpe->tokens[id] = token;
    }
    bpe->count = (int32_t)vocab->count;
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

static bool read_merge(const Value *item, uint32_t rank, Buffer *joined, Bpe *bpe, Error *error) {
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
    *find_merge(bpe, merge.left, merge.right) = merge;
    return true;
}

static bool read_merges(Arena *arena, const Value *merges, Bpe *bpe, Error *error) {
    TRY(value_expect(merges, "merges", VALUE_LIST, error));
    bpe->merge_mask = hash_table_size(merges->count) - 1;
    Buffer *joined = buffer_new(arena, error);
    TRY(joined && ALLOC(arena, bpe->merges, bpe->merge_mask + 1, error));
    for (size_t i = 0; i < merges->count; i++)
        if (!read_merge(&merges->items[i], (uint32_t)i + 1, joined, bpe, error))
            return IN_CONTEXT(error, "merges[%zu]", i);
    return true;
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

static void index_single_characters(Bpe *bpe, bool byte_fallback) {
    char name[8];
    for (int32_t character = 0; character < BYTE_LEVEL_LIMIT; character++) {
        size_t size = (size_t)utf8proc_encode_char(character, (uint8_t *)name);
        bpe->character_ids[character] = text_map_get(&bpe->ids, (Text){name, size});
    }
    for (int byte = 0; byte < 256; byte++) {
        snprintf(name, sizeof name, "<0x%02X>", byte);
        bpe->fallback_ids[byte] = byte_fallback ? text_map_get(&bpe->ids, text_of(name)) : -1;
    }
}

bool bpe_read(Arena *arena, const Value *model, Bpe *bpe, Error *error) {
    *bpe = (Bpe){.unknown = -1};
    Text unknown = {0};
    bool byte_fallback = false;
    TRY(refuse_variants(model, error) && field_text(model, "unk_token", &unknown, error) &&
        field_bool(model, "byte_fallback", &byte_fallback, error) &&
        field_bool(model, "fuse_unk", &bpe->fuse_unknown, error) &&
        field_bool(model, "ignore_merges", &bpe->ignore_merges, error) &&
        read_vocabulary(arena, value_find(model, "vocab"), bpe, error) &&
        read_merges(arena, value_find(model, "merges"), bpe, error));
    index_single_characters(bpe, byte_fallback);
    return !unknown.data || find_token(bpe, unknown, &bpe->unknown, error) ||
           IN_CONTEXT(error, "unk_token");
}

// A word is a linked list of symbols in an array. -1 ends the list.
typedef struct {
    int32_t id, previous, next;
    uint32_t rank; // of its merge with the next symbol, or 0
    int32_t merged;
} Symbol;

// A merge that was possible when it was queued: the rank in the high half, the position in the low.
typedef uint64_t Candidate;

// Children of a heap node. Four halve the cache misses of a very long word.
enum { HEAP_ARITY = 4 };

typedef struct {
    const Bpe *bpe;
    Symbol *symbols;
    int32_t count;
    Candidate *queue; // a heap
    size_t queued;
} Word;

static void add_symbol(Word *word, int32_t id) {
    if (word->count > 0)
        word->symbols[word->count - 1].next = word->count;
    word->symbols[word->count] = (Symbol){id, word->count - 1, -1};
    word->count++;
}

static bool add_fallback_bytes(Word *word, Text character) {
    const int32_t *ids = word->bpe->fallback_ids;
    for (size_t i = 0; i < character.size; i++)
        TRY(ids[(uint8_t)character.data[i]] >= 0);
    for (size_t i = 0; i < character.size; i++)
        add_symbol(word, ids[(uint8_t)character.data[i]]);
    return true;
}

// As in the tokenizers library, an unknown character waits for the next one in the vocabulary, so
// fallback bytes can overtake it.
static void add_characters(Word *word, Text text) {
    const Bpe *bpe = word->bpe;
    bool unknown_waits = false;
    for (size_t i = 0; i < text.size; i += utf8_size(text.data[i])) {
        int32_t code_point = utf8_code_point(text.data + i);
        int32_t id = code_point < BYTE_LEVEL_LIMIT ? bpe->character_ids[code_point]
                                                   : text_map_get(&bpe->ids, utf8_at(text, i));
        if (id < 0 && (add_fallback_bytes(word, utf8_at(text, i)) || bpe->unknown < 0))
            continue;
        if (unknown_waits && (id >= 0 || !bpe->fuse_unknown))
            add_symbol(word, bpe->unknown);
        unknown_waits = id < 0;
        if (id >= 0)
            add_symbol(word, id);
    }
    if (unknown_waits)
        add_symbol(word, bpe->unknown);
}

static void queue_pair(Word *word, int32_t position) {
    Symbol *left = &word->symbols[position];
    Merge merge = {0};
    if (left->next >= 0)
        merge = *find_merge(word->bpe, left->id, word->symbols[left->next].id);
    left->rank = merge.rank;
    left->merged = merge.merged;
    if (!merge.rank)
        return;
    Candidate *queue = word->queue, candidate = (uint64_t)merge.rank << 32 | (uint32_t)position;
    size_t hole = word->queued++;
    for (; hole > 0 && queue[(hole - 1) / HEAP_ARITY] > candidate; hole = (hole - 1) / HEAP_ARITY)
        queue[hole] = queue[(hole - 1) / HEAP_ARITY];
    queue[hole] = candidate;
}

static Candidate take_first(Word *word) {
    Candidate *queue = word->queue, first = queue[0], last = queue[--word->queued];
    size_t hole = 0;
    for (size_t eldest; (eldest = HEAP_ARITY * hole + 1) < word->queued;) {
        size_t least = eldest;
        Candidate lowest = queue[eldest];
        for (size_t child = eldest + 1; child < MIN(eldest + HEAP_ARITY, word->queued); child++) {
            least = queue[child] < lowest ? child : least;
            lowest = MIN(lowest, queue[child]);
        }
        if (lowest >= last)
            break;
        queue[hole] = lowest;
        hole = least;
    }
    queue[hole] = last;
    return first;
}

static void merge_all(Word *word) {
    for (int32_t position = 0; position < word->count; position++)
        queue_pair(word, position);
    while (word->queued > 0) {
        Candidate candidate = take_first(word);
        int32_t position = (int32_t)(uint32_t)candidate;
        Symbol *left = &word->symbols[position];
        if (left->rank != candidate >> 32)
            continue;
        Symbol *right = &word->symbols[left->next];
        left->id = left->merged;
        left->next = right->next;
        right->rank = 0;
        if (left->next >= 0)
            word->symbols[left->next].previous = position;
        if (left->previous >= 0)
            queue_pair(word, left->previous);
        queue_pair(word, position);
    }
}

bool bpe_encode(const Bpe *bpe, Text text, BpeScratch scratch, Buffer *ids, Error *error) {
    int32_t whole = bpe->ignore_merges ? text_map_get(&bpe->ids, text) : -1;
    if (whole >= 0) {
        ids_append(ids, whole);
        return true;
    }
    if (text.size > INT32_MAX)
        return BAD_INPUT(error, "a word of %zu bytes is too long to encode", text.size);
    // A byte gives at most one symbol, and a merge queues at most one more pair than it takes.
    buffer_reserve(scratch.symbols, text.size * sizeof(Symbol));
    buffer_reserve(scratch.queue, 2 * text.size * sizeof(Candidate));
    TRY(buffer_check(scratch.symbols, error) && buffer_check(scratch.queue, error));
    Word word = {bpe, (Symbol *)scratch.symbols->data, 0, (Candidate *)scratch.queue->data, 0};
    add_characters(&word, text);
    merge_all(&word);
    for (int32_t i = word.count > 0 ? 0 : -1; i >= 0; i = word.symbols[i].next)
        ids_append(ids, word.symbols[i].id);
    return true;
}
