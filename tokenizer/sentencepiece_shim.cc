extern "C" {
#include "tokenizer/sentencepiece_shim.h"
}

#include <sentencepiece_processor.h>

// Every release exports this, but the installed header does not declare it.
namespace sentencepiece::logging {
void SetMinLogLevel(int level);
}

struct PieceModel {
    sentencepiece::SentencePieceProcessor processor;
};

bool piece_model_load(Arena *arena, Text contents, const PieceModel **model, PieceModelFacts *facts,
                      Error *error) try {
    constexpr int above_every_level = 4;
    sentencepiece::logging::SetMinLogLevel(above_every_level);
    auto *loaded = new PieceModel;
    auto release = [](void *resource) { delete static_cast<PieceModel *>(resource); };
    TRY(arena_own(arena, release, loaded, error));
    auto &processor = loaded->processor;
    auto status = processor.LoadFromSerializedProto({contents.data, contents.size});
    if (!status.ok())
        return BAD_INPUT(error, "not a valid SentencePiece model: %s", status.error_message());
    *facts = {processor.GetPieceSize(), processor.bos_id(), processor.eos_id()};
    *model = loaded;
    return true;
} catch (const std::exception &exception) {
    return BROKEN(error, "SentencePiece could not load the model: %s", exception.what());
}

Piece piece_model_piece(const PieceModel *model, int32_t id) {
    const auto &processor = model->processor;
    const std::string &text = processor.IdToPiece(id);
    PieceKind kind = processor.IsByte(id)      ? PIECE_BYTE
                     : processor.IsControl(id) ? PIECE_CONTROL
                     : processor.IsUnknown(id) ? PIECE_UNKNOWN
                                               : PIECE_TEXT;
    return {{text.data(), text.size()}, kind};
}

int32_t piece_model_find(const PieceModel *model, Text piece) {
    int32_t id = model->processor.PieceToId({piece.data, piece.size});
    return text_equal(piece_model_piece(model, id).text, piece) ? id : -1;
}

bool piece_model_encode(const PieceModel *model, Text text, Buffer *ids, Error *error) try {
    std::vector<int32_t> found;
    auto status = model->processor.Encode({text.data, text.size}, &found);
    if (!status.ok())
        return BAD_INPUT(error, "SentencePiece cannot encode the text: %s", status.error_message());
    buffer_append(ids, found.data(), found.size() * sizeof(int32_t));
    return true;
} catch (const std::exception &exception) {
    return BROKEN(error, "SentencePiece could not encode the text: %s", exception.what());
}
