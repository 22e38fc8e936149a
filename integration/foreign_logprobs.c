#include "integration/foreign_logprobs.h"

#include "base/digest.h"
#include "base/files.h"
#include "generate/request_json.h"

#include <float.h>

// Rounding can lift a certain token's log-probability just above zero.
#define HIGHEST_LOGPROB 1e-3

typedef struct {
    Arena *arena;
    ForeignLogprobs *foreign;
    Buffer *requests, *entries;
    Error *error;
} Reader;

static bool read_logprob(const Value *value, float *logprob, Error *error) {
    double number;
    TRY(value_to_real(value, "a log-probability", &number, error));
    if (number > HIGHEST_LOGPROB || number < -FLT_MAX)
        return BAD_INPUT(error, "%g is no log-probability", number);
    *logprob = (float)number;
    return true;
}

static bool read_logprobs(const Reader *reader, const Value *list, size_t count, bool of_output,
                          ForeignEntry *entry) {
    Error *error = reader->error;
    TRY(value_expect(list, "logprobs", VALUE_LIST, error));
    // Some engines write null for a prompt's first token.
    size_t skipped = !of_output && list->count == count + 1 && list->items[0].kind == VALUE_NULL;
    if (list->count - skipped != count)
        return BAD_INPUT(error, "there are %zu logprobs for %zu %s", list->count, count,
                         of_output ? "output_ids" : "input_ids after the first, and no output_ids");
    entry->count = (int)count;
    TRY(ALLOC(reader->arena, entry->logprobs, count, error));
    for (size_t i = skipped; i < list->count; i++)
        if (!read_logprob(&list->items[i], &entry->logprobs[i - skipped], error))
            return IN_CONTEXT(error, "logprobs[%zu]", i);
    return true;
}

static bool read_entry(const Reader *reader, const Value *object, const char *origin) {
    Arena *arena = reader->arena;
    Error *error = reader->error;
    const Value *output_list = value_find(object, "output_ids");
    Request request = {.sampling = {.temperature = 1, .top_p = 1}, .origin = origin};
    TokenIds input, output = {0};
    ForeignEntry entry;
    TRY(value_expect(object, "an entry", VALUE_TABLE, error) &&
        token_ids_from_json(arena, value_find(object, "input_ids"), "input_ids", &input, error) &&
        (!output_list || token_ids_from_json(arena, output_list, "output_ids", &output, error)) &&
        request_id_from_json(arena, object, &request.id, error));
    if (input.count == 0)
        return BAD_INPUT(error, "input_ids is empty");
    request.prompt.count = input.count + output.count;
    TRY(read_logprobs(reader, value_find(object, "logprobs"),
                      output_list ? output.count : input.count - 1, output_list, &entry) &&
        ALLOC(arena, request.prompt.ids, request.prompt.count, error));
    for (size_t i = 0; i < request.prompt.count; i++)
        request.prompt.ids[i] = i < input.count ? input.ids[i] : output.ids[i - input.count];
    buffer_append(reader->requests, &request, sizeof request);
    buffer_append(reader->entries, &entry, sizeof entry);
    return buffer_check(reader->requests, error) && buffer_check(reader->entries, error);
}

// Other engines' metadata may use these keys for anything.
static void read_metadata(const Value *metadata, ForeignLogprobs *foreign) {
    const Value *kind = value_find(metadata, "logprobs");
    const Value *weights = value_find(metadata, "weights_digest");
    foreign->processed |= kind && kind->kind == VALUE_STRING && text_is(kind->text, "processed");
    if (weights && weights->kind == VALUE_STRING)
        foreign->weights_digest = weights->text;
}

static bool read_document(const Reader *reader, const Value *root, const char *place) {
    Error *error = reader->error;
    const Value *list = root->kind == VALUE_LIST ? root : NULL;
    read_metadata(value_find(root, "metadata"), reader->foreign);
    if (!field_of_kind(root, "responses", VALUE_LIST, &list, error) ||
        !(list || read_entry(reader, root, place)))
        return IN_CONTEXT(error, "%s", place);
    for (size_t i = 0; list && i < list->count; i++) {
        const char *origin = arena_printf(reader->arena, error, "%s, entry %zu", place, i);
        TRY(origin);
        if (!read_entry(reader, &list->items[i], origin))
            return IN_CONTEXT(error, "%s", origin);
    }
    return true;
}

// A file whose first line is no JSON by itself is one document.
static bool read_documents(const Reader *reader, const char *path, Text text) {
    Error *error = reader->error;
    const Value *root;
    bool first = true;
    Text rest = text;
    for (int number = 1; rest.size > 0; number++) {
        Text line = text_take_line(&rest);
        if (text_is_blank(line))
            continue;
        bool parsed = json_parse(reader->arena, line, &root, error);
        if (first && !parsed && !json_parse(reader->arena, text, &root, error))
            return IN_CONTEXT(error, "%s", path);
        if (first && (!parsed || text_is_blank(rest)))
            return read_document(reader, root, path);
        first = false;
        if (!parsed)
            return IN_CONTEXT(error, "%s, line %d", path, number);
        const char *place = arena_printf(reader->arena, error, "%s, line %d", path, number);
        TRY(place && read_document(reader, root, place));
    }
    return true;
}

bool foreign_logprobs_read(Arena *arena, const char *path, ForeignLogprobs *foreign,
                           Workload *workload, Error *error) {
    Reader reader = {arena, foreign, buffer_new(arena, error), buffer_new(arena, error), error};
    Text text;
    TRY(reader.requests && reader.entries && file_read_text(arena, path, &text, error));
    *foreign = (ForeignLogprobs){.file_digest = digest_bytes(text.data, text.size, 0)};
    TRY(read_documents(&reader, path, text));
    foreign->entries = (ForeignEntry *)reader.entries->data;
    workload->requests = (Request *)reader.requests->data;
    workload->count = (int)(reader.requests->size / sizeof(Request));
    for (int i = 0; i < workload->count; i++)
        if (foreign->entries[i].count > 0)
            return true;
    return BAD_INPUT(error, "%s holds no log-probabilities", path);
}
