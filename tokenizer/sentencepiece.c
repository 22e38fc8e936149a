// Makes a tokenizer of a SentencePiece model. The library checks it, and encodes what piece_bpe.c
// does not. Decoding is ours, to stream it.
#include "tokenizer/internal.h"

#include "tokenizer/byte_level.h"
#include "tokenizer/piece_bpe.h"
#include "tokenizer/protobuf.h"
#include "tokenizer/steps.h"
#include "tokenizer/utf8.h"

#include <stdlib.h>

// The library does not tell its settings, so these few are read from the protocol buffer.
enum { MODEL_TRAINER = 2, MODEL_NORMALIZER = 3, MODEL_DENORMALIZER = 5 };
enum { TRAINER_TYPE = 3, TRAINER_SPACE_AS_SUFFIX = 24, TRAINER_UNKNOWN_SURFACE = 44 };
enum {
    NORMALIZER_RULES = 2,
    NORMALIZER_DUMMY_PREFIX = 3,
    NORMALIZER_COLLAPSES = 4,
    NORMALIZER_MARKS_SPACES = 5
};
enum { TYPE_UNIGRAM = 1, TYPE_BPE = 2 };

typedef struct {
    SpaceRules spaces;
    Text unknown_surface;
    bool is_plain_bpe;
} Settings;

typedef struct {
    const PieceModel *library;
    const PieceBpe *bpe; // NULL if the library encodes
} Pieces;

static bool read_settings(Text contents, Settings *settings, Error *error) {
    Text none = text_of("");
    Text trainer = protobuf_bytes(contents, MODEL_TRAINER, none);
    Text normalizer = protobuf_bytes(contents, MODEL_NORMALIZER, none);
    Text denormalizer = protobuf_bytes(contents, MODEL_DENORMALIZER, none);
    // The settings follow the pieces, and the library would load any whole number of pieces.
    if (normalizer.size == 0)
        return BAD_INPUT(error, "not a valid SentencePiece model: it is cut short or damaged");
    if (protobuf_bytes(denormalizer, NORMALIZER_RULES, none).size > 0)
        return BAD_INPUT(error, "SentencePiece denormalization rules are not supported");
    *settings = (Settings){
        {protobuf_integer(normalizer, NORMALIZER_DUMMY_PREFIX, true) != 0,
         protobuf_integer(normalizer, NORMALIZER_COLLAPSES, true) != 0},
        protobuf_bytes(trainer, TRAINER_UNKNOWN_SURFACE, text_of(" \xe2\x81\x87 ")),
        protobuf_integer(trainer, TRAINER_TYPE, TYPE_UNIGRAM) == TYPE_BPE &&
            !protobuf_integer(trainer, TRAINER_SPACE_AS_SUFFIX, false) &&
            protobuf_integer(normalizer, NORMALIZER_MARKS_SPACES, true) &&
            protobuf_bytes(normalizer, NORMALIZER_RULES, none).size == 0,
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
                     (settings->spaces.dummy_prefix || settings->spaces.collapses);
    // A model that collapses spaces goes on dropping them until there is text.
    return (Spelling){text, opening,
                      text.end > (settings->spaces.collapses ? opening : text).begin};
}

static bool read_pieces(Arena *arena, const Settings *settings, const PieceModel *library,
                        Tokenizer *tokenizer, Error *error) {
    size_t controls = 0;
    for (int32_t id = 0; id < tokenizer->size; id++)
        controls += piece_model_piece(library, id).kind == PIECE_CONTROL;
    Spellings *spellings = &tokenizer->spellings;
    TRY(added_tokens_create(arena, controls, &tokenizer->added, error) &&
        spellings_create(arena, tokenizer->size, spellings, error));
    spellings->replace_each_byte = spellings->specials_interrupt = true;
    for (int32_t id = 0; id < tokenizer->size; id++) {
        Piece piece = piece_model_piece(library, id);
        if (text_valid_utf8_size(piece.text) < piece.text.size)
            return BAD_INPUT(error, "SentencePiece piece %d is not valid UTF-8", id);
        if (piece.kind == PIECE_CONTROL)
            added_tokens_add(&tokenizer->added, (AddedToken){piece.text, id, .special = true});
        spellings->by_id[id] = spell(settings, piece, spellings->bytes);
    }
    return buffer_check(spellings->bytes, error);
}

static bool apply_config(const TokenizerConfig *config, Tokenizer *tokenizer, Error *error) {
    for (size_t i = 0; i < config->added.count; i++) {
        ConfigToken token = config->added.items[i];
        if (tokenizer->find(tokenizer->model, token.text) != token.id)
            return BAD_INPUT(error, "the added token \"%.*s\" needs a tokenizer.json",
                             SHOWN(token.text));
    }
    if (tokenizer->adds_spaces && !config->add_prefix_space)
        return BAD_INPUT(error, "add_prefix_space: false needs a tokenizer.json");
    // These follow `bos` and `eos`, which the config may yet rename.
    tokenizer->before = (TokenIds){&tokenizer->bos, config->add_bos && tokenizer->bos >= 0};
    tokenizer->after = (TokenIds){&tokenizer->eos, config->add_eos && tokenizer->eos >= 0};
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
    const Pieces *pieces = model;
    if (pieces->bpe)
        return piece_bpe_sink(arena, pieces->bpe, output, sink, error);
    Encoder *encoder;
    TRY(ALLOC(arena, encoder, 1, error));
    *encoder = (Encoder){pieces->library, output.ids};
    *sink = (Sink){encode, encoder};
    return true;
}

static int32_t find(const void *model, Text token) {
    return piece_model_find(((const Pieces *)model)->library, token);
}

bool sentencepiece_read(Arena *arena, Text contents, const TokenizerConfig *config,
                        Tokenizer *tokenizer, Error *error) {
    Settings settings;
    Pieces *pieces;
    PieceModelFacts facts;
    TRY(read_settings(contents, &settings, error) && ALLOC(arena, pieces, 1, error) &&
        piece_model_load(arena, contents, &pieces->library, &facts, error));
    *tokenizer = (Tokenizer){facts.size,
                             facts.bos,
                             facts.eos,
                             .adds_spaces = settings.spaces.dummy_prefix,
                             .model_sink = model_sink,
                             .find = find,
                             .model = pieces};
    return read_pieces(arena, &settings, pieces->library, tokenizer, error) &&
           (!settings.is_plain_bpe || piece_bpe_read(arena, contents, pieces->library, facts.size,
                                                     settings.spaces, &pieces->bpe, error)) &&
           (apply_config(config, tokenizer, error) || IN_CONTEXT(error, "tokenizer_config.json"));
}
