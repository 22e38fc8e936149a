#include "tokenizer/internal.h"

#include "base/files.h"
#include "base/numbers.h"
#include "tokenizer/utf8.h"

const char *const tokenizer_file_names[TOKENIZER_FILE_COUNT] = {
    "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json",
    "chat_template.jinja"};

bool tokenizer_is_json(Text contents) {
    // A SentencePiece model starts with a line feed, a length that might be '{', and another.
    bool piece_of_that_length =
        text_starts_with(contents, "\n{\n") && text_valid_utf8_size(contents) < contents.size;
    return text_starts_with(text_trim(text_without_byte_order_mark(contents)), "{") &&
           !piece_of_that_length;
}

static bool find_named_token(const Tokenizer *tokenizer, const char *key, Text name, int32_t *id,
                             Error *error) {
    if (!name.data)
        return true;
    *id = tokenizer->find(tokenizer->model, name);
    return *id >= 0 || BAD_INPUT(error, "%s \"%.*s\" is not in the vocabulary", key, SHOWN(name));
}

static bool read_contents(Arena *arena, Text contents, const TokenizerConfig *config,
                          Tokenizer *tokenizer, Error *error) {
    if (tokenizer_is_json(contents))
        return json_tokenizer_read(arena, contents, config, tokenizer, error);
    if (tokenizer_is_tiktoken(contents))
        return tiktoken_read(arena, contents, tokenizer, error);
    if (text_starts_with(contents, "\n"))
        return sentencepiece_read(arena, contents, config, tokenizer, error);
    TRY(refuse_lfs_pointer(contents, error));
    return BAD_INPUT(error, "neither a tokenizer.json, a SentencePiece model nor a tiktoken file");
}

static bool open_contents(Arena *arena, Text contents, const Value *config_root, Tokenizer **opened,
                          Error *error) {
    Tokenizer *tokenizer;
    TokenizerConfig config;
    if (!tokenizer_config_read(arena, config_root, &config, error))
        return IN_CONTEXT(error, "tokenizer_config.json");
    TRY(ALLOC(arena, tokenizer, 1, error) &&
        read_contents(arena, contents, &config, tokenizer, error));
    if (!find_named_token(tokenizer, "bos_token", config.bos, &tokenizer->bos, error) ||
        !find_named_token(tokenizer, "eos_token", config.eos, &tokenizer->eos, error))
        return IN_CONTEXT(error, "tokenizer_config.json");
    *opened = tokenizer;
    return true;
}

bool tokenizer_open_bytes(Arena *arena, Text contents, Tokenizer **tokenizer, Error *error) {
    return open_contents(arena, contents, NULL, tokenizer, error);
}

static bool find_in_folder(Arena *arena, const char *folder, const char **path, Error *error) {
    for (int file = TOKENIZER_JSON; file <= TOKENIZER_MODEL; file++) {
        TRY(*path = path_join(arena, folder, tokenizer_file_names[file], error));
        if (path_exists(*path))
            return true;
    }
    return BAD_INPUT(error, "%s holds neither tokenizer.json nor tokenizer.model", folder);
}

bool tokenizer_in_folder(const char *folder) {
    Arena scratch = {0};
    Error error;
    const char *path;
    bool found = find_in_folder(&scratch, folder, &path, &error);
    arena_release(&scratch);
    return found;
}

static bool open_path(Arena *arena, Arena *scratch, const char *path, Tokenizer **tokenizer,
                      Error *error) {
    if (path_is_folder(path))
        TRY(find_in_folder(scratch, path, &path, error));
    const char *config_path =
        path_beside(scratch, path, tokenizer_file_names[TOKENIZER_CONFIG], error);
    Text contents;
    const Value *config = NULL;
    TRY(config_path && file_read(scratch, path, &contents, error) &&
        (!path_exists(config_path) || json_read_object(arena, config_path, &config, error)));
    return open_contents(arena, contents, config, tokenizer, error) ||
           IN_CONTEXT(error, "%s", path);
}

bool tokenizer_open(Arena *arena, const char *path, Tokenizer **tokenizer, Error *error) {
    Arena scratch = {0};
    bool opened = open_path(arena, &scratch, path, tokenizer, error);
    arena_release(&scratch);
    return opened;
}

int tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->size;
}

int32_t tokenizer_bos(const Tokenizer *tokenizer) {
    return tokenizer->bos;
}

int32_t tokenizer_eos(const Tokenizer *tokenizer) {
    return tokenizer->eos;
}

TokenIds tokenizer_end_tokens(const Tokenizer *tokenizer) {
    return tokenizer->end_tokens.count > 0
               ? tokenizer->end_tokens
               : (TokenIds){(int32_t *)&tokenizer->eos, tokenizer->eos >= 0};
}

int32_t tokenizer_special_id(const Tokenizer *tokenizer, Text token) {
    int32_t id = tokenizer->find(tokenizer->model, token);
    const Spelling *spellings = tokenizer->spellings.by_id;
    return id >= 0 && spellings[id].text.begin == spellings[id].text.end ? id : -1;
}

// A format writes the space after a marker, so a tokenizer must not add a second.
static bool encode_stretch(const Tokenizer *tokenizer, Sink sink, Text text, Span span,
                           Error *error) {
    if (span.begin >= span.end)
        return true;
    bool doubles =
        tokenizer->adds_spaces && span.end - span.begin > 1 && text.data[span.begin] == ' ';
    return sink_take(sink, text_slice(text, span.begin + doubles, span.end), span.begin == 0,
                     error);
}

static bool encode_around(const Tokenizer *tokenizer, Sink sink, Text text, Markers markers,
                          Buffer *ids, Error *error) {
    size_t done = 0;
    for (size_t i = 0; i < markers.count; i++) {
        Span span = added_tokens_widen(&tokenizer->added, text, markers.items[i].span, done);
        TRY(encode_stretch(tokenizer, sink, text, (Span){done, span.begin}, error));
        ids_append(ids, markers.items[i].id);
        done = span.end;
    }
    return encode_stretch(tokenizer, sink, text, (Span){done, text.size}, error);
}

// With NULL for `markers`, every special token in the text counts.
static bool encode_text(Arena *scratch, const Tokenizer *tokenizer, Text text,
                        const Markers *markers, TokenIds *ids, Error *error) {
    Output output = {buffer_new(scratch, error), markers != NULL};
    Sink sink;
    TRY(output.ids && tokenizer->model_sink(scratch, tokenizer->model, output, &sink, error) &&
        added_tokens_sink(scratch, &tokenizer->added, output, sink, &sink, error) &&
        (markers ? encode_around(tokenizer, sink, text, *markers, output.ids, error)
                 : sink_take(sink, text, true, error)) &&
        buffer_check(output.ids, error));
    *ids = (TokenIds){(int32_t *)output.ids->data, output.ids->size / sizeof(int32_t)};
    return true;
}

static bool frame(Arena *arena, const Tokenizer *tokenizer, TokenIds body, bool add_special,
                  TokenIds *ids, Error *error) {
    TokenIds parts[3] = {{0}, body, {0}};
    if (add_special) {
        TokenIds before = tokenizer->before;
        bool written = before.count > 0 && body.count >= before.count &&
                       memcmp(body.ids, before.ids, before.count * sizeof(int32_t)) == 0;
        parts[0] = written ? parts[0] : before;
        parts[2] = tokenizer->after;
    }
    *ids = (TokenIds){0};
    TRY(ALLOC(arena, ids->ids, parts[0].count + body.count + parts[2].count, error));
    for (size_t part = 0; part < COUNT_OF(parts); part++)
        for (size_t i = 0; i < parts[part].count; i++)
            ids->ids[ids->count++] = parts[part].ids[i];
    return true;
}

bool tokenizer_encode(Arena *arena, const Tokenizer *tokenizer, Text text, bool add_special,
                      TokenIds *ids, Error *error) {
    size_t valid = text_valid_utf8_size(text);
    if (valid < text.size)
        return BAD_INPUT(error, "the text is not valid UTF-8 at byte %zu", valid);
    Arena scratch = {0};
    TokenIds body;
    bool encoded = encode_text(&scratch, tokenizer, text, NULL, &body, error) &&
                   frame(arena, tokenizer, body, add_special, ids, error);
    arena_release(&scratch);
    return encoded;
}

bool tokenizer_encode_marked(Arena *arena, const Tokenizer *tokenizer, Text text, Markers markers,
                             TokenIds *ids, Error *error) {
    Arena scratch = {0};
    TokenIds body;
    bool encoded = encode_text(&scratch, tokenizer, text, &markers, &body, error) &&
                   frame(arena, tokenizer, body, false, ids, error);
    arena_release(&scratch);
    return encoded;
}
