#include "tokenizer/piece_bpe.h"

#include "tokenizer/bpe.h"
#include "tokenizer/internal.h"
#include "tokenizer/protobuf.h"
#include "tokenizer/utf8.h"

#include <math.h>

enum { MODEL_PIECE = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN = 2, TYPE_USER = 4, TYPE_UNUSED = 5, TYPE_BYTE = 6 };
enum { LONGEST_PIECE = 256 }; // finding a piece's merges takes its length squared

struct PieceBpe {
    Bpe bpe;
    AddedTokens user_pieces;
    SpaceRules rules;
};

typedef struct {
    Text text;
    uint64_t type;
    float score;
} Entry;

static bool read_entries(Text contents, const PieceModel *model, int32_t size, Entry *entries) {
    int32_t id = 0;
    Text piece;
    for (uint64_t number; id < size && protobuf_take_field(&contents, &number, &piece);) {
        if (number != MODEL_PIECE)
            continue;
        Entry *entry = &entries[id];
        *entry = (Entry){piece_model_piece(model, id++).text,
                         protobuf_integer(piece, PIECE_TYPE, TYPE_NORMAL)};
        Text score = protobuf_bytes(piece, PIECE_SCORE, text_of(""));
        if (score.size == sizeof entry->score)
            memcpy(&entry->score, score.data, score.size);
    }
    return id == size;
}

static bool is_plain(Entry entry) {
    if (entry.type == TYPE_NORMAL)
        return isfinite(entry.score) && entry.text.size <= LONGEST_PIECE;
    if (entry.type == TYPE_USER)
        return !memchr(entry.text.data, ' ', entry.text.size);
    return entry.type != TYPE_UNUSED && entry.type >= TYPE_UNKNOWN && entry.type <= TYPE_BYTE &&
           entry.text.size > utf8_size(*entry.text.data);
}

// The highest score merges first.
static uint32_t rank_of(float score) {
    uint32_t bits;
    memcpy(&bits, &(float){score + 0.0f}, sizeof bits);
    return bits >> 31 ? bits : INT32_MAX - bits;
}

// Any two pieces that spell this one merge into it. False if one of its characters is no piece.
static bool list_merges(const Bpe *bpe, Entry entry, int32_t id, Buffer *merges) {
    Text text = entry.text;
    for (size_t cut = 0; cut < text.size; cut += utf8_size(text.data[cut])) {
        TRY(text_map_get(&bpe->ids, utf8_at(text, cut)) >= 0);
        Merge merge = {text_map_get(&bpe->ids, text_slice(text, 0, cut)), -1, id,
                       rank_of(entry.score)};
        if (merge.left >= 0 &&
            (merge.right = text_map_get(&bpe->ids, text_slice(text, cut, text.size))) >= 0)
            buffer_append(merges, &merge, sizeof merge);
    }
    return true;
}

static bool add_pieces(Arena *arena, const Entry *entries, int32_t size, PieceBpe *model,
                       Error *error) {
    Bpe *bpe = &model->bpe;
    size_t user_count = 0;
    for (int32_t id = 0; id < size; id++)
        user_count += entries[id].type == TYPE_USER;
    TRY(bpe_create(arena, (size_t)size, size, bpe, error) &&
        added_tokens_create(arena, user_count, &model->user_pieces, error));
    bpe->fuse_unknown = true;
    for (int32_t id = 0; id < size; id++) {
        Entry entry = entries[id];
        if (entry.type == TYPE_NORMAL)
            TRY(bpe_add_token(bpe, entry.text, id, error));
        else if (entry.type == TYPE_USER)
            added_tokens_add(&model->user_pieces, (AddedToken){entry.text, id});
        else if (entry.type == TYPE_UNKNOWN)
            bpe->unknown = id;
        else if (entry.type == TYPE_BYTE && byte_token_value(entry.text) >= 0)
            bpe->byte_ids[byte_token_value(entry.text)] = id;
    }
    bpe_index_characters(bpe);
    return true;
}

static bool build(Arena *arena, Arena *scratch, const Entry *entries, int32_t size,
                  SpaceRules rules, const PieceBpe **result, Error *error) {
    for (int32_t id = 0; id < size; id++)
        if (!is_plain(entries[id]))
            return true;
    PieceBpe *model;
    Buffer *list = buffer_new(scratch, error);
    TRY(list && ALLOC(arena, model, 1, error) && add_pieces(arena, entries, size, model, error));
    for (int32_t id = 0; id < size; id++)
        if (entries[id].type == TYPE_NORMAL && !list_merges(&model->bpe, entries[id], id, list))
            return true;
    model->rules = rules;
    *result = model;
    return buffer_check(list, error) && bpe_set_merges(arena, &model->bpe, (Merge *)list->data,
                                                       list->size / sizeof(Merge), error);
}

bool piece_bpe_read(Arena *arena, Text contents, const PieceModel *model, int32_t size,
                    SpaceRules rules, const PieceBpe **result, Error *error) {
    Arena scratch = {0};
    Entry *entries;
    *result = NULL;
    bool succeeded = ALLOC(&scratch, entries, size, error) &&
                     (!read_entries(contents, model, size, entries) ||
                      build(arena, &scratch, entries, size, rules, result, error));
    arena_release(&scratch);
    return succeeded;
}

typedef struct {
    SpaceRules rules;
    Buffer *marked;
    Sink next;
} SpaceMarker;

static bool mark_spaces(void *context, Text text, bool opening, Error *error) {
    const SpaceMarker *marker = context;
    Text mark = text_of(SPACE_MARK);
    Buffer *out = marker->marked;
    buffer_clear(out);
    buffer_append(out, mark.data, marker->rules.dummy_prefix ? mark.size : 0);
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] != ' ')
            buffer_append(out, &text.data[i], 1);
        else if (!marker->rules.collapses || (i > 0 && text.data[i - 1] != ' '))
            buffer_append(out, mark.data, mark.size);
    }
    TRY(buffer_check(out, error));
    Text marked = buffer_text(out);
    while (marker->rules.collapses && marked.size > 0 &&
           text_equal(utf8_before(marked, marked.size), mark))
        marked.size -= mark.size;
    return sink_take(marker->next, marked, opening, error);
}

bool piece_bpe_sink(Arena *arena, const PieceBpe *model, Output output, Sink *sink, Error *error) {
    SpaceMarker *marker;
    TRY(ALLOC(arena, marker, 1, error) && bpe_sink(arena, &model->bpe, output.ids, sink, error) &&
        added_tokens_sink(arena, &model->user_pieces, output, *sink, sink, error));
    *marker = (SpaceMarker){model->rules, buffer_new(arena, error), *sink};
    *sink = (Sink){mark_spaces, marker};
    return marker->marked != NULL;
}
