// Conversations, written in the formats that instruction-tuned models were trained on.
#pragma once

#include "tokenizer/tokenizer.h"

typedef enum { CHAT_NONE, CHAT_CHATML, CHAT_LLAMA3, CHAT_MISTRAL } ChatFormat;
typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT } Role;

// In the order of their enums, then NULL.
extern const char *const chat_format_names[], *const role_names[];

typedef struct {
    Role role;
    Text content;
} Message;

typedef struct {
    const Message *messages;
    size_t count;
    bool opens_answer; // it ends with the start of a turn of the assistant
    bool omits_bos;
} Conversation;

// Writes the conversation out, and encodes it. Special tokens inside a message stay text.
bool chat_encode(Arena *arena, const Tokenizer *tokenizer, ChatFormat format,
                 Conversation conversation, Text *text, TokenIds *ids, Error *error);

// The token that ends the assistant's turn. Fails if the tokenizer is NULL or lacks it.
bool chat_end_token(const Tokenizer *tokenizer, ChatFormat format, int32_t *id, Error *error);
