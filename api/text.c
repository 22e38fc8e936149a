// Text to ids and back.
#include "api/internal.h"

#include <stdlib.h>

void lockstep_free(void *memory) {
    free(memory);
}

static bool check_call(const lockstep_model *model, uint32_t flags, Error *error) {
    TRY(REQUIRE(model, error));
    if (flags & ~(uint32_t)LOCKSTEP_NO_SPECIAL)
        return BAD_INPUT(error, "the flags 0x%x are not all known", flags);
    return model->engine.tokenizer || BAD_INPUT(error, "%s has no tokenizer", model->source.name);
}

// A copy for lockstep_free with a NUL after it, or NULL with the error set.
static void *hand_over(const void *bytes, size_t size, Error *error) {
    char *copy = calloc(size + 1, 1);
    if (!copy)
        error_set(error, STATUS_BROKEN, "out of memory: %zu more bytes were needed", size);
    return copy ? memcpy(copy, bytes, size) : NULL;
}

static lockstep_status return_ids(Arena *scratch, bool encoded, const TokenIds *found,
                                  int32_t **ids, size_t *count, Error *error) {
    if (ids)
        *ids = NULL;
    if (count)
        *count = 0;
    bool returned = encoded && REQUIRE(ids, error) && REQUIRE(count, error) &&
                    (*ids = hand_over(found->ids, found->count * sizeof **ids, error));
    if (returned)
        *count = found->count;
    arena_release(scratch);
    return api_status(returned, error);
}

lockstep_status lockstep_tokenize(const lockstep_model *model, const char *text, size_t size,
                                  uint32_t flags, int32_t **ids, size_t *count) {
    Arena scratch = {0};
    Error error = {0};
    TokenIds found;
    bool encoded = check_call(model, flags, &error) && REQUIRE(text, &error) &&
                   tokenizer_encode(&scratch, model->engine.tokenizer, (Text){text, size},
                                    !(flags & LOCKSTEP_NO_SPECIAL), &found, &error);
    return return_ids(&scratch, encoded, &found, ids, count, &error);
}

static bool encode_chat(Arena *arena, const lockstep_model *model, const lockstep_message *messages,
                        Conversation conversation, TokenIds *ids, Error *error) {
    if (!model->settings.chat)
        return BAD_INPUT(error, "the model was opened without a chat format");
    Message *ours;
    TRY(REQUIRE(messages, error) && ALLOC(arena, ours, conversation.count, error));
    for (size_t i = 0; i < conversation.count; i++) {
        const char *role = messages[i].role, *content = messages[i].content;
        int index;
        if (!REQUIRE(role, error) || !REQUIRE(content, error) ||
            !choice_parse("role", role_names, role, &index, error))
            return IN_CONTEXT(error, "message %zu", i);
        ours[i] = (Message){index, text_of(content)};
    }
    conversation.messages = ours;
    return chat_encode(arena, model->engine.tokenizer, model->settings.chat, conversation,
                       &(Text){0}, ids, error);
}

lockstep_status lockstep_tokenize_chat(const lockstep_model *model,
                                       const lockstep_message *messages, size_t message_count,
                                       uint32_t flags, int32_t **ids, size_t *count) {
    Arena scratch = {0};
    Error error = {0};
    TokenIds found;
    Conversation conversation = {NULL, message_count, true, flags & LOCKSTEP_NO_SPECIAL};
    bool encoded = check_call(model, flags, &error) &&
                   encode_chat(&scratch, model, messages, conversation, &found, &error);
    return return_ids(&scratch, encoded, &found, ids, count, &error);
}

lockstep_status lockstep_detokenize(const lockstep_model *model, const int32_t *ids, size_t count,
                                    char **text, size_t *size) {
    Arena scratch = {0};
    Error error = {0};
    Text found;
    if (text)
        *text = NULL;
    bool decoded = check_call(model, 0, &error) && (count == 0 || REQUIRE(ids, &error)) &&
                   REQUIRE(text, &error) &&
                   tokenizer_decode(&scratch, model->engine.tokenizer,
                                    (TokenIds){(int32_t *)ids, count}, &found, &error) &&
                   (*text = hand_over(found.data, found.size, &error));
    if (size)
        *size = decoded ? found.size : 0;
    arena_release(&scratch);
    return api_status(decoded, &error);
}
