// Encodes words with a BPE model.
#include "tokenizer/bpe.h"

#include "base/numbers.h"
#include "tokenizer/utf8.h"

// A word is a linked list of symbols in an array. The first and the last point outside it.
typedef struct {
    int32_t id, previous, next;
    uint32_t rank; // of its merge with the next symbol, or 0
    int32_t merged;
} Symbol;

// A merge that was possible when it was queued: the rank in the high half, the position in the low.
typedef uint64_t Candidate;

// Children of a heap node.
enum { HEAP_ARITY = 4 };

enum { FIRST_WINDOW = 256, WINDOW_GROWTH = 4, OVERLAPS_IN_WINDOW = 8 };

typedef struct {
    const Bpe *bpe;
    const char *bytes; // when merging by rank, one for each symbol
    Symbol *symbols;
    int32_t count;
    Candidate *queue; // a heap
    size_t queued;
} Word;

static Merge merge_with_next(const Word *word, int32_t position) {
    Symbol left = word->symbols[position], right = word->symbols[left.next];
    if (word->bpe->merges)
        return *bpe_find_merge(word->bpe, left.id, right.id);
    int32_t id = text_map_get(&word->bpe->ids,
                              (Text){word->bytes + position, (size_t)(right.next - position)});
    return (Merge){.merged = id, .rank = (uint32_t)(id + 1)};
}

static void queue_pair(Word *word, int32_t position) {
    Symbol *left = &word->symbols[position];
    Merge merge = left->next < word->count ? merge_with_next(word, position) : (Merge){0};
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

static void merge_all(Word *word, const int32_t *ids) {
    for (int32_t position = 0; position < word->count; position++)
        word->symbols[position] = (Symbol){ids[position], position - 1, position + 1};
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
        if (left->next < word->count)
            word->symbols[left->next].previous = position;
        if (left->previous >= 0)
            queue_pair(word, left->previous);
        queue_pair(word, position);
    }
}

typedef struct {
    const Bpe *bpe;
    Buffer *ids;
    Buffer *letters, *symbols, *queue; // memory that one word leaves for the next
} Encoder;

// The ids that a word starts from.
typedef struct {
    int32_t *ids;
    size_t count;
} Letters;

static bool add_bytes(const Bpe *bpe, Text bytes, Letters *letters) {
    for (size_t i = 0; i < bytes.size; i++)
        TRY((letters->ids[letters->count + i] = bpe->byte_ids[(uint8_t)bytes.data[i]]) >= 0);
    letters->count += bytes.size;
    return true;
}

// As in the tokenizers library, an unknown character waits for the next one in the vocabulary, so
// fallback bytes can overtake it.
static void add_characters(const Bpe *bpe, Text text, Letters *letters) {
    bool unknown_waits = false;
    for (size_t i = 0; i < text.size; i += utf8_size(text.data[i])) {
        int32_t code_point = utf8_code_point(text.data + i);
        int32_t id = code_point < BYTE_LEVEL_LIMIT ? bpe->character_ids[code_point]
                                                   : text_map_get(&bpe->ids, utf8_at(text, i));
        if (id < 0 && (add_bytes(bpe, utf8_at(text, i), letters) || bpe->unknown < 0))
            continue;
        if (unknown_waits && (id >= 0 || !bpe->fuse_unknown))
            letters->ids[letters->count++] = bpe->unknown;
        unknown_waits = id < 0;
        if (id >= 0)
            letters->ids[letters->count++] = id;
    }
    if (unknown_waits)
        letters->ids[letters->count++] = bpe->unknown;
}

// Merges a word in overlapping windows, which keeps a long one linear and in the cache. Tokens are
// a word's encoding exactly if each two neighbours are the encoding of their own letters. So two
// windows join if the later starts with the token that the earlier had there. False if some do not.
static bool merge_in_windows(const Encoder *encoder, Text text, Letters letters, size_t window) {
    Symbol seam = {0};
    for (size_t begin = 0;;) {
        bool is_last = letters.count - begin <= window;
        Word word = {encoder->bpe, text.data + begin, (Symbol *)encoder->symbols->data,
                     (int32_t)MIN(window, letters.count - begin),
                     (Candidate *)encoder->queue->data};
        merge_all(&word, letters.ids + begin);
        TRY(begin == 0 || (word.symbols[0].id == seam.id && word.symbols[0].next == seam.next));
        int32_t at = 0, kept = word.count - (is_last ? 0 : word.count / OVERLAPS_IN_WINDOW);
        for (; at < word.count && word.symbols[at].next <= kept; at = word.symbols[at].next)
            ids_append(encoder->ids, word.symbols[at].id);
        if (is_last || at == 0)
            return is_last;
        seam = (Symbol){word.symbols[at].id, .next = word.symbols[at].next - at};
        begin += (size_t)at;
    }
}

static bool encode_word(void *context, Text text, bool opening, Error *error) {
    (void)opening;
    const Encoder *encoder = context;
    const Bpe *bpe = encoder->bpe;
    int32_t whole = bpe->ignore_merges ? text_map_get(&bpe->ids, text) : -1;
    if (whole >= 0) {
        ids_append(encoder->ids, whole);
        return true;
    }
    if (text.size > INT32_MAX)
        return BAD_INPUT(error, "a word of %zu bytes is too long to encode", text.size);
    buffer_reserve(encoder->letters, text.size * sizeof(int32_t)); // a byte gives at most one
    TRY(buffer_check(encoder->letters, error));
    Letters letters = {(int32_t *)encoder->letters->data};
    if (bpe->merges)
        add_characters(bpe, text, &letters);
    else
        add_bytes(bpe, text, &letters);
    size_t size_before = encoder->ids->size;
    for (size_t window = FIRST_WINDOW;; window *= WINDOW_GROWTH) {
        // A merge queues at most one more pair than it takes.
        buffer_reserve(encoder->symbols, MIN(window, letters.count) * sizeof(Symbol));
        buffer_reserve(encoder->queue, 2 * MIN(window, letters.count) * sizeof(Candidate));
        TRY(buffer_check(encoder->symbols, error) && buffer_check(encoder->queue, error));
        if (merge_in_windows(encoder, text, letters, window))
            return true;
        encoder->ids->size = size_before;
    }
}

bool bpe_sink(Arena *arena, const Bpe *bpe, Buffer *ids, Sink *sink, Error *error) {
    Encoder *encoder;
    TRY(ALLOC(arena, encoder, 1, error));
    *encoder = (Encoder){bpe, ids, buffer_new(arena, error), buffer_new(arena, error),
                         buffer_new(arena, error)};
    *sink = (Sink){encode_word, encoder};
    return encoder->letters && encoder->symbols && encoder->queue;
}
