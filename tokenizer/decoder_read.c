// Works out, once, what a tokenizer.json's decoder makes of each token.
#include "tokenizer/internal.h"

#include "tokenizer/byte_level.h"
#include "tokenizer/steps.h"

// The parts that can be streamed, in the only order in which they may come.
typedef enum { AT_START, AT_REPLACE, AT_BYTE_FALLBACK, AT_FUSE, AT_STRIP } Place;

typedef struct {
    Place place;
    Text from, to;
    bool byte_level, byte_fallback;
    bool strips_space; // from the start of the whole text
    bool drops_marks;  // `from` vanishes from the first token
} Decoder;

static bool advance(Decoder *decoder, Place earliest, Place place, Error *error) {
    if (decoder->place < earliest || decoder->place >= place)
        return BAD_INPUT(error, "this type is not supported at this place in the sequence");
    decoder->place = place;
    return true;
}

static bool read_strip(Decoder *decoder, const Value *part, Error *error) {
    Text content;
    int start = 0, stop = 0;
    TRY(part_text(part, "content", &content, error) &&
        field_int(part, "start", 0, INT32_MAX, &start, error) &&
        field_int(part, "stop", 0, INT32_MAX, &stop, error));
    if (!text_is(content, " ") || start > 1 || stop > 0 || decoder->drops_marks)
        return BAD_INPUT(error, "stripping more than one leading space is not supported");
    decoder->strips_space = start == 1;
    return advance(decoder, AT_FUSE, AT_STRIP, error);
}

static bool read_part(void *context, const Value *part, Text type, Error *error) {
    Decoder *decoder = context;
    if (text_is(type, "ByteLevel")) {
        decoder->byte_level = true;
        return advance(decoder, AT_START, AT_REPLACE, error) &&
               advance(decoder, AT_REPLACE, AT_FUSE, error);
    }
    if (text_is(type, "Replace"))
        return part_replacement(part, &decoder->from, &decoder->to, error) &&
               advance(decoder, AT_START, AT_REPLACE, error);
    if (text_is(type, "Metaspace")) {
        Prepend prepend;
        TRY(part_metaspace(part, &decoder->from, &prepend, error));
        decoder->to = text_of(" ");
        decoder->drops_marks = prepend != PREPEND_NEVER;
        return advance(decoder, AT_START, AT_REPLACE, error);
    }
    if (text_is(type, "ByteFallback")) {
        decoder->byte_fallback = true;
        return advance(decoder, AT_START, AT_BYTE_FALLBACK, error);
    }
    if (text_is(type, "Fuse"))
        return advance(decoder, AT_START, AT_FUSE, error);
    return text_is(type, "Strip") ? read_strip(decoder, part, error) : UNSUPPORTED_TYPE(error);
}

static Span append_token(const Decoder *decoder, Text token, Text to, Buffer *bytes) {
    size_t begin = bytes->size;
    if (decoder->byte_level)
        byte_level_decode(token, bytes);
    else if (decoder->from.size > 0)
        append_replaced(token, decoder->from, to, bytes);
    else
        buffer_append(bytes, token.data, token.size);
    int byte = byte_token_value((Text){buffer_text(bytes).data + begin, bytes->size - begin});
    if (decoder->byte_fallback && byte >= 0) {
        bytes->size = begin;
        buffer_append(bytes, &(uint8_t){(uint8_t)byte}, 1);
    }
    return (Span){begin, bytes->size};
}

static Spelling spell(const Decoder *decoder, Text token, Buffer *bytes) {
    Span text = append_token(decoder, token, decoder->to, bytes);
    if (decoder->drops_marks)
        return (Spelling){text, append_token(decoder, token, text_of(""), bytes), true};
    Spelling spelling = {text, text, text.end > text.begin};
    if (decoder->strips_space && spelling.begins && bytes->data[text.begin] == ' ')
        spelling.opening.begin++;
    return spelling;
}

bool decoder_read(Arena *arena, const Value *root, const Text *tokens, int32_t count,
                  Spellings *spellings, Error *error) {
    Decoder decoder = {AT_START};
    TRY(value_expect(value_find(root, "decoder"), "decoder", VALUE_TABLE, error) &&
        parts_read(root, "decoder", "decoders", read_part, &decoder, error) &&
        spellings_create(arena, count, spellings, error));
    spellings->replace_each_byte = decoder.byte_fallback;
    for (int32_t id = 0; id < count; id++)
        if (tokens[id].data)
            spellings->by_id[id] = spell(&decoder, tokens[id], spellings->bytes);
    return buffer_check(spellings->bytes, error);
}
