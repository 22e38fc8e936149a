#include "tokenizer/internal.h"

#include "tokenizer/utf8.h"

static const char replacement_character[] = "\xef\xbf\xbd";

bool spellings_create(Arena *arena, int32_t count, Spellings *spellings, Error *error) {
    *spellings = (Spellings){.bytes = buffer_new(arena, error)};
    return spellings->bytes && ALLOC(arena, spellings->by_id, (size_t)count, error);
}

Detokenizer detokenizer_start(const Tokenizer *tokenizer) {
    return (Detokenizer){.tokenizer = tokenizer};
}

void detokenizer_finish(Detokenizer *detokenizer, Buffer *out) {
    bool each_byte = detokenizer->tokenizer->spellings.replace_each_byte;
    for (int i = 0; i < detokenizer->held_size && (i == 0 || each_byte); i++)
        buffer_append(out, replacement_character, strlen(replacement_character));
    detokenizer->held_size = 0;
}

// A second byte can rule out overlong forms, surrogates and code points beyond U+10FFFF.
static bool continues(const Detokenizer *detokenizer, uint8_t byte) {
    uint8_t lead = detokenizer->held_size == 1 ? (uint8_t)detokenizer->held[0] : 0;
    uint8_t lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    return byte >= lowest && byte <= highest;
}

static void push_byte(Detokenizer *detokenizer, uint8_t byte, Buffer *out) {
    if (detokenizer->held_size > 0 && !continues(detokenizer, byte))
        detokenizer_finish(detokenizer, out);
    detokenizer->held[detokenizer->held_size++] = (char)byte;
    size_t size = (size_t)detokenizer->held_size;
    if (size == 1 && byte >= 0x80 && (byte < 0xc2 || byte > 0xf4)) {
        detokenizer_finish(detokenizer, out);
    } else if (size == utf8_size(detokenizer->held[0])) {
        buffer_append(out, detokenizer->held, size);
        detokenizer->held_size = 0;
    }
}

void detokenizer_push(Detokenizer *detokenizer, int32_t id, Buffer *out) {
    if (id < 0 || id >= detokenizer->tokenizer->size)
        return;
    const Spellings *spellings = &detokenizer->tokenizer->spellings;
    const Spelling *spelling = &spellings->by_id[id];
    Span span = detokenizer->started ? spelling->text : spelling->opening;
    detokenizer->started |= spelling->begins;
    if (span.begin == span.end && spellings->specials_interrupt)
        detokenizer_finish(detokenizer, out);
    for (size_t i = span.begin; i < span.end; i++)
        push_byte(detokenizer, (uint8_t)spellings->bytes->data[i], out);
}

bool tokenizer_decode(Arena *arena, const Tokenizer *tokenizer, TokenIds ids, Text *text,
                      Error *error) {
    Buffer *out = buffer_new(arena, error);
    TRY(out);
    Detokenizer detokenizer = detokenizer_start(tokenizer);
    for (size_t i = 0; i < ids.count; i++)
        detokenizer_push(&detokenizer, ids.ids[i], out);
    detokenizer_finish(&detokenizer, out);
    *text = buffer_text(out);
    return buffer_check(out, error);
}
