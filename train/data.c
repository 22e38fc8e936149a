#include "train/data.h"

#include "base/digest.h"
#include "base/numbers.h"
#include "train/corpus.h"
#include "train/documents.h"

#define FIRST_HELD_OUT_STORY ((uint64_t)1 << 48)
enum { HELD_OUT_STORIES = 256 };

struct Data {
    DataSource source;
    Documents documents; // without a file for the stories
    DataPosition position;
    bool loaded;            // `tokens` holds the document at `position`
    uint64_t next_document; // a file offset or a story's number
    Buffer *tokens, *story;
};

bool data_open(Arena *arena, DataSource source, Data **out, Error *error) {
    Data *data;
    TRY(ALLOC(arena, data, 1, error) && (data->tokens = buffer_new(arena, error)) &&
        (data->story = buffer_new(arena, error)) &&
        (!source.path || documents_open(arena, source.path, &data->documents, error)));
    data->source = source;
    *out = data;
    return true;
}

static bool read_document(Arena *scratch, Data *data, Text *text, Error *error) {
    data->next_document = data->position.document;
    if (data->source.path)
        return documents_read(scratch, &data->documents, &data->next_document, text, error);
    uint64_t number = data->next_document++;
    buffer_clear(data->story);
    corpus_document(number + (data->source.held_out ? FIRST_HELD_OUT_STORY : 0), data->story);
    *text =
        data->source.held_out && number >= HELD_OUT_STORIES ? (Text){0} : buffer_text(data->story);
    return buffer_check(data->story, error);
}

// Qwen's configs name a BOS that its tokenizers lack, and that no prompt of it starts with.
static bool starts_with_bos(DataSource source) {
    return source.config->begin_token >= 0 &&
           (tokenizer_bos(source.tokenizer) >= 0 || !family_is_qwen(&source.config->family));
}

// Leaves `loaded` false at the end of the data.
static bool load_document(Arena *scratch, Data *data, Error *error) {
    const ModelConfig *config = data->source.config;
    Text text;
    TokenIds body;
    TRY(read_document(scratch, data, &text, error));
    if (!text.data)
        return true;
    TRY(tokenizer_encode(scratch, data->source.tokenizer, text, false, &body, error));
    buffer_clear(data->tokens);
    buffer_append(data->tokens, &config->begin_token,
                  starts_with_bos(data->source) ? sizeof(int32_t) : 0);
    buffer_append(data->tokens, body.ids, body.count * sizeof(int32_t));
    buffer_append(data->tokens, config->end_tokens,
                  config->end_token_count > 0 ? sizeof(int32_t) : 0);
    const int32_t *ids = (const int32_t *)data->tokens->data;
    for (size_t i = 0; i < data->tokens->size / sizeof *ids; i++)
        if (ids[i] >= config->shape.vocabulary)
            return BAD_INPUT(error, "%s the token id %d, and the model's vocabulary has %d",
                             ids[i] == config->begin_token         ? "bos_token_id is"
                             : config_is_end_token(config, ids[i]) ? "eos_token_id is"
                                                                   : "the data has",
                             ids[i], config->shape.vocabulary);
    data->loaded = true;
    return buffer_check(data->tokens, error);
}

static int take_tokens(Data *data, int32_t *tokens, int wanted) {
    uint64_t held = data->tokens->size / sizeof *tokens, first = MIN(data->position.tokens, held);
    int taken = (int)MIN(held - first, (uint64_t)wanted);
    if (taken > 0)
        memcpy(tokens, data->tokens->data + first * sizeof *tokens, taken * sizeof *tokens);
    data->position.tokens = first + taken;
    if (data->position.tokens == held)
        data_seek(data,
                  (DataPosition){.epoch = data->position.epoch, .document = data->next_document});
    return taken;
}

bool data_read(Data *data, int32_t *tokens, int count, bool loops, bool *got, Error *error) {
    *got = false;
    for (int done = 0, done_at_last_end = -1; done < count;) {
        Arena scratch = {0};
        bool read = data->loaded || load_document(&scratch, data, error);
        arena_release(&scratch);
        TRY(read);
        if (data->loaded) {
            done += take_tokens(data, tokens + done, count - done);
            continue;
        }
        if (!loops)
            return true;
        if (done == done_at_last_end)
            return BAD_INPUT(error, "%s holds no text", data->source.path);
        done_at_last_end = done;
        data_seek(data, (DataPosition){.epoch = data->position.epoch + 1});
    }
    *got = true;
    return true;
}

DataPosition data_position(const Data *data) {
    return data->position;
}

void data_seek(Data *data, DataPosition position) {
    data->position = position;
    data->loaded = false;
}

bool data_digest(Data *data, DataPosition position, uint64_t *digest, Error *error) {
    Text grammar = corpus_grammar();
    uint64_t contents = digest_bytes(grammar.data, grammar.size, 0);
    // A token has about a byte at least, so this stays within the document that is being read.
    uint64_t read = position.epoch > 0 ? UINT64_MAX : position.document + position.tokens;
    TRY(!data->source.path || documents_digest(&data->documents, read, &contents, error));
    *digest = digest_bytes(&contents, sizeof contents, data->source.tokenizer_digest);
    return true;
}
