// Assembles a tokenizer from the parts of a tokenizer.json.
#include "tokenizer/internal.h"

#include "base/numbers.h"
#include "tokenizer/bpe.h"
#include "tokenizer/steps.h"
#include "tokenizer/utf8.h"

typedef struct {
    Steps normalizer;
    AddedTokens normalized; // the added tokens that match after the normalizer
    Steps pre_tokenizer;
    Bpe bpe;
    TextMap added_ids;
} Pipeline;

static bool pipeline_sink(Arena *arena, const void *model, Output output, Sink *sink,
                          Error *error) {
    const Pipeline *pipeline = model;
    return bpe_sink(arena, &pipeline->bpe, output.ids, sink, error) &&
           steps_sink(arena, &pipeline->pre_tokenizer, *sink, sink, error) &&
           added_tokens_sink(arena, &pipeline->normalized, output, *sink, sink, error) &&
           steps_sink(arena, &pipeline->normalizer, *sink, sink, error);
}

static int32_t pipeline_find(const void *model, Text token) {
    const Pipeline *pipeline = model;
    int32_t id = text_map_get(&pipeline->added_ids, token);
    return id >= 0 ? id : text_map_get(&pipeline->bpe.ids, token);
}

typedef struct {
    Arena *arena;
    Tokenizer *tokenizer;
    Pipeline *pipeline;
    Text *printed;   // by id: the token, unless it is special
    int32_t next_id; // for an added token that the vocabulary lacks
    Sink normalize;  // leaves its result in `normalized`
    Text normalized;
    bool has_template;
} Reader;

static bool keep_normalized(void *context, Text text, bool opening, Error *error) {
    (void)opening;
    Reader *reader = context;
    char *copy;
    TRY(ALLOC(reader->arena, copy, text.size, error));
    reader->normalized = (Text){memcpy(copy, text.data, text.size), text.size};
    return true;
}

// The tokenizers library numbers added tokens itself and overrules a file that disagrees, so such
// a file has two readings.
static bool check_added_id(Reader *reader, AddedToken token, Error *error) {
    int32_t expected = pipeline_find(reader->pipeline, token.text);
    if (expected < 0 && reader->next_id < reader->pipeline->bpe.size &&
        reader->pipeline->bpe.tokens[reader->next_id].data)
        return BAD_INPUT(error, "\"%.*s\" is not in the vocabulary, whose ids have gaps",
                         SHOWN(token.text));
    if (expected < 0)
        expected = reader->next_id;
    if (token.id != expected)
        return BAD_INPUT(error, "\"%.*s\" has the id %d, but its place gives it %d",
                         SHOWN(token.text), token.id, expected);
    reader->next_id = MAX(reader->next_id, token.id + 1);
    reader->tokenizer->size = MAX(reader->tokenizer->size, token.id + 1);
    return true;
}

static bool read_added_token(Reader *reader, const Value *item, int32_t id, Error *error) {
    AddedToken token = {.id = id};
    TRY(part_text(item, "content", &token.text, error) &&
        field_bool(item, "lstrip", &token.strip_left, error) &&
        field_bool(item, "rstrip", &token.strip_right, error) &&
        field_bool(item, "single_word", &token.single_word, error) &&
        field_bool(item, "special", &token.special, error));
    bool normalized = !token.special;
    TRY(field_bool(item, "normalized", &normalized, error));
    if (token.text.size == 0)
        return true;
    TRY(check_added_id(reader, token, error));
    text_map_put(&reader->pipeline->added_ids, token.text, token.id);
    if (normalized) {
        reader->normalized = text_of("");
        TRY(sink_take(reader->normalize, token.text, true, error));
        token.text = reader->normalized;
    }
    reader->printed[token.id] = token.special ? (Text){0} : token.text;
    added_tokens_add(normalized ? &reader->pipeline->normalized : &reader->tokenizer->added, token);
    return true;
}

static bool read_listed_token(Reader *reader, const Value *item, Error *error) {
    int id;
    return value_expect(item, "it", VALUE_TABLE, error) &&
           value_to_int(value_find(item, "id"), "id", 0, TOKEN_ID_LIMIT - 1, &id, error) &&
           read_added_token(reader, item, id, error);
}

static bool read_added_tokens(Reader *reader, const Value *root, ConfigTokens more, Error *error) {
    Arena *arena = reader->arena;
    Pipeline *pipeline = reader->pipeline;
    const Value *list = &(Value){VALUE_LIST};
    TRY(field_of_kind(root, "added_tokens", VALUE_LIST, &list, error));
    size_t count = list->count + more.count;
    TRY(ALLOC(arena, reader->printed, (size_t)pipeline->bpe.size + count, error) &&
        text_map_create(arena, count, &pipeline->added_ids, error) &&
        added_tokens_create(arena, count, &reader->tokenizer->added, error) &&
        added_tokens_create(arena, count, &pipeline->normalized, error) &&
        steps_sink(arena, &pipeline->normalizer, (Sink){keep_normalized, reader},
                   &reader->normalize, error));
    memcpy(reader->printed, pipeline->bpe.tokens, (size_t)pipeline->bpe.size * sizeof(Text));
    reader->tokenizer->size = pipeline->bpe.size;
    reader->next_id = pipeline->bpe.count;
    for (size_t i = 0; i < list->count; i++)
        if (!read_listed_token(reader, &list->items[i], error))
            return IN_CONTEXT(error, "added_tokens[%zu]", i);
    for (const ConfigToken *token = more.items; more.count > 0; more.count--, token++)
        if (text_map_get(&pipeline->added_ids, token->text) != token->id &&
            !read_added_token(reader, token->item, token->id, error))
            return IN_CONTEXT(error, CONFIG_TOKENS_PLACE);
    return true;
}

static bool append_template_ids(const Reader *reader, const Value *part, const Value *item,
                                Buffer *out, Error *error) {
    Text name;
    TRY(part_text(value_find(item, "SpecialToken"), "id", &name, error));
    const Value *ids = value_find(value_find(value_find(part, "special_tokens"), name.data), "ids");
    if (!value_expect(ids, "ids", VALUE_LIST, error))
        return IN_CONTEXT(error, "special token \"%.*s\"", SHOWN(name));
    for (size_t i = 0; i < ids->count; i++) {
        int id;
        TRY(value_to_int(&ids->items[i], "a special token's id", 0, reader->tokenizer->size - 1,
                         &id, error));
        ids_append(out, id);
    }
    return buffer_check(out, error);
}

static bool read_template(Reader *reader, const Value *part, Error *error) {
    const Value *single = value_find(part, "single");
    Buffer *before = buffer_new(reader->arena, error), *after = buffer_new(reader->arena, error);
    TRY(before && after && value_expect(single, "single", VALUE_LIST, error));
    int texts = 0;
    for (size_t i = 0; i < single->count; i++) {
        if (value_find(&single->items[i], "Sequence"))
            texts++;
        else
            TRY(append_template_ids(reader, part, &single->items[i], texts ? after : before,
                                    error));
    }
    if (texts != 1)
        return BAD_INPUT(error, "single must hold the text once, not %d times", texts);
    reader->tokenizer->before = (TokenIds){(int32_t *)before->data, before->size / sizeof(int32_t)};
    reader->tokenizer->after = (TokenIds){(int32_t *)after->data, after->size / sizeof(int32_t)};
    return true;
}

static bool read_post_processor(void *context, const Value *part, Text type, Error *error) {
    Reader *reader = context;
    if (text_is(type, "ByteLevel")) // it changes only offsets
        return true;
    if (!text_is(type, "TemplateProcessing"))
        return UNSUPPORTED_TYPE(error);
    if (reader->has_template)
        return BAD_INPUT(error, "a second template is not supported");
    reader->has_template = true;
    return read_template(reader, part, error);
}

bool json_tokenizer_read(Arena *arena, Text contents, const TokenizerConfig *config,
                         Tokenizer *tokenizer, Error *error) {
    const Value *root;
    Pipeline *pipeline;
    TRY(json_parse(arena, contents, &root, error) && ALLOC(arena, pipeline, 1, error));
    const Value *model = value_find(root, "model");
    TRY(value_expect(model, "model", VALUE_TABLE, error));
    if (value_find(root, "truncation") || value_find(root, "padding"))
        return BAD_INPUT(error, "%s is not supported: set it to null",
                         value_find(root, "padding") ? "padding" : "truncation");
    if (!bpe_read(arena, model, &pipeline->bpe, error))
        return IN_CONTEXT(error, "model");
    Reader reader = {arena, tokenizer, pipeline};
    TRY(steps_read(arena, root, &pipeline->normalizer, &pipeline->pre_tokenizer, error) &&
        read_added_tokens(&reader, root, config->added, error) &&
        parts_read(root, "post_processor", "processors", read_post_processor, &reader, error) &&
        decoder_read(arena, root, reader.printed, tokenizer->size, &tokenizer->spellings, error));
    tokenizer->bos = tokenizer->before.count > 0 ? tokenizer->before.ids[0] : -1;
    tokenizer->eos = -1;
    for (int i = 0; i < pipeline->normalizer.count; i++) {
        Step step = pipeline->normalizer.items[i];
        tokenizer->adds_spaces |= step.kind == STEP_PREPEND && text_is(step.to, SPACE_MARK);
    }
    tokenizer->model_sink = pipeline_sink;
    tokenizer->find = pipeline_find;
    tokenizer->model = pipeline;
    return true;
}
