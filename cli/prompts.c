#include "cli/prompts.h"

#include "base/files.h"
#include "base/numbers.h"

#define AT(field) offsetof(PromptOptions, field)

const Option prompt_option_table[] = {
    {"prompt", OPTION_LIST, AT(list), "TEXT", "repeatable; gets BOS if the tokenizer adds one"},
    {"prompt-file", OPTION_LIST, AT(list), "FILE", "one prompt: the whole file"},
    {"prompt-ids", OPTION_LIST, AT(list), "1,2,3", "one prompt, used as given"},
    {"prompts", OPTION_LIST, AT(list), "FILE", "JSON Lines, a request a line"},
    {"chat", OPTION_CHOICE, AT(chat), NULL, "write prompts and messages in this format",
     .choices = chat_format_names},
    {"system", OPTION_STRING, AT(system), "TEXT", "with --chat, the system prompt"},
    {0},
};

typedef struct {
    Arena *arena;
    PromptOptions options;
    PromptRules rules;
    bool scoring;
    Buffer *requests;
    Error *error;
} Reader;

static bool encode_chat(const Reader *reader, Conversation conversation, Request *request) {
    // A conversation's own system prompt wins.
    if (reader->options.system && conversation.messages[0].role != ROLE_SYSTEM) {
        Message *messages;
        TRY(ALLOC(reader->arena, messages, conversation.count + 1, reader->error));
        messages[0] = (Message){ROLE_SYSTEM, text_of(reader->options.system)};
        memcpy(messages + 1, conversation.messages, conversation.count * sizeof *messages);
        conversation = (Conversation){messages, conversation.count + 1};
    }
    Role last = conversation.messages[conversation.count - 1].role;
    conversation.opens_answer = !(reader->scoring && last == ROLE_ASSISTANT);
    conversation.omits_bos = !reader->rules.add_special;
    return chat_encode(reader->arena, reader->rules.tokenizer, reader->options.chat, conversation,
                       &request->text, &request->prompt, reader->error);
}

static bool take_messages(const Reader *reader, const Value *list, Request *request) {
    if (!reader->options.chat)
        return BAD_INPUT(reader->error, "messages need a format: --chat chatml, llama3 or mistral");
    Conversation conversation;
    return messages_from_json(reader->arena, list, &conversation, reader->error) &&
           encode_chat(reader, conversation, request);
}

static bool encode(const Reader *reader, Text text, Request *request) {
    if (!reader->rules.tokenizer)
        return BAD_INPUT(reader->error, "this model has no tokenizer; give ids, or --tokenizer");
    if (reader->options.chat)
        return encode_chat(reader, (Conversation){&(Message){ROLE_USER, text}, 1}, request);
    request->text = text;
    TRY(tokenizer_encode(reader->arena, reader->rules.tokenizer, text, reader->rules.add_special,
                         &request->prompt, reader->error));
    if (request->prompt.count == 0 && reader->rules.begin_token >= 0) {
        TRY(ALLOC(reader->arena, request->prompt.ids, 1, reader->error));
        request->prompt.ids[request->prompt.count++] = reader->rules.begin_token;
    }
    return true;
}

static bool take_id_list(const Reader *reader, const Value *list, Request *request) {
    TRY(token_ids_from_json(reader->arena, list, "prompt_ids", &request->prompt, reader->error));
    request->text = text_of("");
    return !reader->rules.tokenizer ||
           tokenizer_decode(reader->arena, reader->rules.tokenizer, request->prompt, &request->text,
                            reader->error);
}

// Takes 1,2,3, and also [1, 2, 3] as tokenize prints it.
static bool parse_ids(const Reader *reader, const char *text, Request *request) {
    const char *json =
        text[0] == '[' ? text : arena_printf(reader->arena, reader->error, "[%s]", text);
    const Value *list;
    TRY(json);
    if (!json_parse(reader->arena, text_of(json), &list, reader->error))
        return BAD_INPUT(reader->error, "expected token ids such as 1,2,3, not '%s'", text);
    return take_id_list(reader, list, request);
}

static bool add_samples(const Reader *reader, Request request, int samples) {
    if (reader->requests->size / sizeof request + (size_t)samples > MOST_REQUESTS)
        return BAD_INPUT(reader->error, "there are more than %d sequences", MOST_REQUESTS);
    for (request.sample = 0; request.sample < samples; request.sample++)
        buffer_append(reader->requests, &request, sizeof request);
    return buffer_check(reader->requests, reader->error);
}

static bool check_keys(const Value *line, Error *error) {
    static const char *const known[] = {"prompt", "prompt_ids", "messages",      "id",
                                        "stop",   "n",          "seed",          "temperature",
                                        "top_k",  "top_p",      "max_new_tokens"};
    for (size_t i = 0; i < line->count; i++) {
        Text key = line->items[i].key;
        Nearest nearest = {.wanted = key};
        for (size_t j = 0; j < COUNT_OF(known); j++)
            nearest_offer(&nearest, known[j]);
        if (!text_is(key, nearest.best))
            return BAD_INPUT(error, "unknown key \"%s\"; the nearest is \"%s\"", key.data,
                             nearest.best);
    }
    return true;
}

static bool read_request(const Reader *reader, Text json, const char *origin) {
    Error *error = reader->error;
    Request request = {.sampling = reader->rules.sampling, .origin = origin};
    int samples = reader->rules.samples;
    const Value *line;
    if (!json_parse(reader->arena, json, &line, error))
        return IN_CONTEXT(error, "expected one whole {\"prompt\": ...} on each line");
    TRY(value_expect(line, "a request", VALUE_TABLE, error) && check_keys(line, error) &&
        sampling_from_json(reader->arena, line, &request.sampling, error) &&
        field_int(line, "n", 1, MOST_SAMPLES, &samples, error) &&
        request_id_from_json(reader->arena, line, &request.id, error));
    const Value *text = value_find(line, "prompt"), *ids = value_find(line, "prompt_ids");
    const Value *messages = value_find(line, "messages");
    if ((text != NULL) + (ids != NULL) + (messages != NULL) != 1)
        return BAD_INPUT(
            error, "a request needs exactly one of \"prompt\", \"prompt_ids\" and \"messages\"");
    TRY(ids        ? take_id_list(reader, ids, &request)
        : messages ? take_messages(reader, messages, &request)
                   : value_expect(text, "prompt", VALUE_STRING, error) &&
                         encode(reader, text->text, &request));
    return add_samples(reader, request, samples);
}

static bool read_request_file(const Reader *reader, const char *path) {
    Text rest;
    TRY(file_read_text(reader->arena, path, &rest, reader->error));
    size_t size_before = reader->requests->size;
    for (int number = 1; rest.size > 0; number++) {
        Text line = text_take_line(&rest);
        if (text_is_blank(line))
            continue;
        const char *origin =
            arena_printf(reader->arena, reader->error, "%s, line %d", path, number);
        TRY(origin);
        if (!read_request(reader, line, origin))
            return IN_CONTEXT(reader->error, "%s", origin);
    }
    return reader->requests->size > size_before ||
           BAD_INPUT(reader->error, "%s holds no requests", path);
}

static bool read_flag(const Reader *reader, struct OptionUse use) {
    if (strcmp(use.name, "prompts") == 0)
        return read_request_file(reader, use.value);
    Request request = {.sampling = reader->rules.sampling};
    Text text = text_of(use.value);
    bool is_file = strcmp(use.name, "prompt-file") == 0;
    TRY(request.origin = is_file ? use.value
                                 : arena_printf(reader->arena, reader->error, "--%s (request %zu)",
                                                use.name, reader->requests->size / sizeof request));
    TRY(!is_file || file_read_text(reader->arena, use.value, &text, reader->error));
    if (strcmp(use.name, "prompt-ids") == 0 ? !parse_ids(reader, use.value, &request)
                                            : !encode(reader, text, &request))
        return IN_CONTEXT(reader->error, "%s", request.origin);
    return add_samples(reader, request, reader->rules.samples);
}

bool prompts_read(Arena *arena, PromptOptions options, PromptRules rules, Workload *workload,
                  Error *error) {
    if (options.system && !options.chat)
        return BAD_INPUT(error, "--system needs a format: --chat chatml, llama3 or mistral");
    OptionList prompts = options.list;
    Reader reader = {arena, options, rules, workload->score, buffer_new(arena, error), error};
    TRY(reader.requests);
    struct OptionUse fallback = {"prompt", "Once upon a time"};
    if (!rules.tokenizer)
        fallback = (struct OptionUse){"prompt-ids", "1,2,3"};
    if (prompts.count == 0)
        prompts = (OptionList){&fallback, 1};
    for (int i = 0; i < prompts.count; i++)
        TRY(read_flag(&reader, prompts.uses[i]));
    workload->requests = (Request *)reader.requests->data;
    workload->count = (int)(reader.requests->size / sizeof(Request));
    return true;
}
