// Makes a tokenizer of a SentencePiece model. The library encodes; decoding is ours, to stream it.
#include "tokenizer/internal.h"

#include "tokenizer/byte_level.h"
#include "tokenizer/sentencepiece_shim.h"
#include "tokenizer/steps.h"
#include "tokenizer/utf8.h"

#include <stdlib.h>

// The library does not tell its settings, so these few are read from the protocol buffer.
enum { MODEL_TRAINER = 2, MODEL_NORMALIZER = 3, MODEL_DENORMALIZER = 5 };
enum { TRAINER_UNKNOWN_SURFACE = 44 };
enum { NORMALIZER_RULES = 2, NORMALIZER_DUMMY_PREFIX = 3, NORMALIZER_COLLAPSES = 4 };
enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

static uint64_t read_varint(Text message, size_t *offset) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && *offset < message.size; shift += 7) {
        uint8_t byte = (uint8_t)message.data[(*offset)++];
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return number;
}

// The bytes of a message's last field with this number, or `absent`.
static Text message_field(Text message, uint64_t number, Text absent) {
    Text found = absent;
    for (size_t offset = 0; offset < message.size;) {
        uint64_t tag = read_varint(message, &offset), wire = tag & 7;
        uint64_t size = wire == WIRE_BYTES     ? read_varint(message, &offset)
                        : wire == WIRE_FIXED64 ? 8
                        : wire == WIRE_FIXED32 ? 4
                                               : 0;
        size_t begin = offset;
        if (wire == WIRE_VARINT)
            read_varint(message, &offset);
        if (size > message.size - offset)
            break;
        offset += size;
        if (tag >> 3 == number)
            found = text_slice(message, begin, offset);
    }
    return found;
}

static bool flag_or_true(Text message, uint64_t number) {
    return read_varint(message_field(message, number, text_of("\1")), &(size_t){0}) != 0;
}

typedef struct {
    bool dummy_prefix, collapses;
    Text unknown_surface;
} Settings;

static bool read_settings(Text contents, Settings *settings, Error *error) {
    Text none = text_of("");
    Text trainer = message_field(contents, MODEL_TRAINER, none);
    Text normalizer = message_field(contents, MODEL_NORMALIZER, none);
    Text denormalizer = message_field(contents, MODEL_DENORMALIZER, none);
    // The settings follow the pieces, and the library would load any whole number of pieces.
    if (normalizer.size == 0)
        return BAD_INPUT(error, "not a valid SentencePiece model: it is cut short or damaged");
    if (message_field(denormalizer, NORMALIZER_RULES, none).size > 0)
        return BAD_INPUT(error, "SentencePiece denormalization rules are not supported");
    *settings = (Settings){
        flag_or_true(normalizer, NORMALIZER_DUMMY_PREFIX),
        flag_or_true(normalizer, NORMALIZER_COLLAPSES),
        message_field(trainer, TRAINER_UNKNOWN_SURFACE, text_of(" \xe2\x81\x87 ")),
    };
    return true;
}

static Spelling spell(const Settings *settings, Piece piece, Buffer *bytes) {
    size_t begin = bytes->size;
    if (piece.kind == PIECE_BYTE)
        buffer_append(bytes, &(uint8_t){(uint8_t)byte_token_value(piece.text)}, 1);
    else if (piece.kind == PIECE_UNKNOWN)
        buffer_append(bytes, settings->unknown_surface.data, settings->unknown_surface.size);
    else if (piece.kind == PIECE_TEXT)
        append_replaced(piece.text, text_of(SPACE_MARK), text_of(" "), bytes);
    Span text = {begin, bytes->size}, opening = text;
    opening.begin += piece.kind == PIECE_TEXT && text_starts_with(piece.text, SPACE_MARK) &&
                     (settings->dummy_prefix || settings->collapses);
    // A model that collapses spaces goes on dropping them until there is text.
    return (Spelling){text, opening, text.end > (settings->collapses ? opening : text).begin};
}

static bool read_pieces(Arena *arena, const Settings *settings, Tokenizer *tokenizer,
                        Error *error) {
    size_t controls = 0;
    for (int32_t id = 0; id < tokenizer->size; id++)
        controls += piece_model_piece(tokenizer->model, id).kind == PIECE_CONTROL;
    Spellings *spellings = &tokenizer->spellings;
    TRY(added_tokens_create(arena, controls, &tokenizer->added, error) &&
        spellings_create(arena, tokenizer->size, spellings, error));
    spellings->replace_each_byte = spellings->specials_interrupt = true;
    for (int32_t id = 0; id < tokenizer->size; id++) {
        Piece piece = piece_model_piece(tokenizer->model, id);
        if (text_valid_utf8_size(piece.text) < piece.text.size)
            return BAD_INPUT(error, "SentencePiece piece %d is not valid UTF-8", id);
        if (piece.kind == PIECE_CONTROL)
            added_tokens_add(&tokenizer->added, (AddedToken){piece.text, id, .special = true});
        spellings->by_id[id] = spell(settings, piece, spellings->bytes);
    }
    return buffer_check(spellings->bytes, error);
}

static bool read_config(const Value *config, Tokenizer *tokenizer, Error *error) {
    bool add_bos = true, add_eos = false;
    const Value *added = &(Value){VALUE_TABLE};
    TRY(field_bool(config, "add_bos_token", &add_bos, error) &&
        field_bool(config, "add_eos_token", &add_eos, error) &&
        field_of_kind(config, "added_tokens_decoder", VALUE_TABLE, &added, error));
    for (size_t i = 0; i < added->count; i++) {
        Text token;
        TRY(part_text(&added->items[i], "content", &token, error));
        if (piece_model_find(tokenizer->model, token) != strtol(added->items[i].key.data, NULL, 10))
            return BAD_INPUT(error, "the added token \"%.*s\" needs a tokenizer.json",
                             SHOWN(token));
    }
    // These follow `bos` and `eos`, which the config may yet rename.
    tokenizer->before = (TokenIds){&tokenizer->bos, add_bos && tokenizer->bos >= 0};
    tokenizer->after = (TokenIds){&tokenizer->eos, add_eos && tokenizer->eos >= 0};
    return true;
}

typedef struct {
    const PieceModel *model;
    Buffer *ids;
} Encoder;

static bool encode(void *context, Text text, bool opening, Error *error) {
    (void)opening;
    const Encoder *encoder = context;
    return piece_model_encode(encoder->model, text, encoder->ids, error);
}

static bool model_sink(Arena *arena, const void *model, Output output, Sink *sink, Error *error) {
    Encoder *encoder;
    TRY(ALLOC(arena, encoder, 1, error));
    *encoder = (Encoder){model, output.ids};
    *sink = (Sink){encode, encoder};
    return true;
}

static int32_t find(const void *model, Text token) {
    return piece_model_find(model, token);
}

bool sentencepiece_read(Arena *arena, Text contents, const Value *config, Tokenizer *tokenizer,
                        Error *error) {
    Settings settings;
    const PieceModel *model;
    PieceModelFacts facts;
    TRY(read_settings(contents, &settings, error) &&
        piece_model_load(arena, contents, &model, &facts, error));
    *tokenizer = (Tokenizer){facts.size,   facts.bos,     facts.eos, .model_sink = model_sink,
                             .find = find, .model = model};
    tokenizer->adds_spaces = settings.dummy_prefix;
    return read_pieces(arena, &settings, tokenizer, error) &&
           (read_config(config, tokenizer, error) || IN_CONTEXT(error, "tokenizer_config.json"));
}
