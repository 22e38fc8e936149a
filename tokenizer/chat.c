#include "tokenizer/chat.h"

#include "tokenizer/internal.h"
#include "tokenizer/utf8.h"

const char *const chat_format_names[] = {"none", "chatml", "llama3", "mistral", NULL};
const char *const role_names[] = {"system", "user", "assistant", NULL};

// In a template, braces enclose a token of the vocabulary and $ stands for the message.
typedef struct {
    ChatFormat format;
    const char *telltales[2]; // tokens that tell a format's generations apart
    const char *bos, *turns[3], *answer;
    const char *end_token;
    bool trims[3];
    bool alternates;
    // Without a turn of its own, the system prompt starts the user's first message or the last.
    bool system_goes_last;
} Style;

#define CHATML(role) "{<|im_start|>}" role "\n"
#define LLAMA3(role) "{<|start_header_id|>}" role "{<|end_header_id|>}\n\n"
#define TURNS(header, ending)                                                                      \
    { header("system") "$" ending, header("user") "$" ending, header("assistant") "$" ending }
#define MISTRAL .format = CHAT_MISTRAL, .bos = "{<s>}", .end_token = "</s>", .alternates = true

// The first style of a format whose telltales the tokenizer has is taken.
static const Style styles[] = {
    {CHAT_CHATML, .turns = TURNS(CHATML, "{<|im_end|>}\n"), CHATML("assistant"), "<|im_end|>"},
    {CHAT_LLAMA3, .bos = "{<|begin_of_text|>}", TURNS(LLAMA3, "{<|eot_id|>}"), LLAMA3("assistant"),
     "<|eot_id|>", .trims = {true, true, true}},
    {MISTRAL, .telltales = {"[SYSTEM_PROMPT]", SPACE_MARK},
     .turns = {"{[SYSTEM_PROMPT]} ${[/SYSTEM_PROMPT]}", "{[INST]} ${[/INST]}", " ${</s>}"}},
    {MISTRAL, .telltales = {"[SYSTEM_PROMPT]"},
     .turns = {"{[SYSTEM_PROMPT]}${[/SYSTEM_PROMPT]}", "{[INST]}${[/INST]}", "${</s>}"}},
    {MISTRAL, .telltales = {"[INST]", SPACE_MARK},
     .turns = {NULL, "{[INST]} ${[/INST]}", " ${</s>}"}, .trims[ROLE_ASSISTANT] = true,
     .system_goes_last = true},
    {MISTRAL, .telltales = {"[INST]"}, .turns = {NULL, "{[INST]}${[/INST]}", "${</s>}"},
     .system_goes_last = true},
    {MISTRAL, .turns = {NULL, " [INST] $ [/INST]", " ${</s>}"}},
};

static bool has_token(const Tokenizer *tokenizer, const char *token) {
    return !token || tokenizer->find(tokenizer->model, text_of(token)) >= 0;
}

static const Style *find_style(const Tokenizer *tokenizer, ChatFormat format) {
    const Style *style = styles;
    while (style->format != format || !has_token(tokenizer, style->telltales[0]) ||
           !has_token(tokenizer, style->telltales[1]))
        style++;
    return style;
}

static bool find_marker(const Tokenizer *tokenizer, ChatFormat format, Text token, int32_t *id,
                        Error *error) {
    *id = tokenizer->find(tokenizer->model, token);
    return *id >= 0 ||
           BAD_INPUT(error, "the chat format %s needs the token %.*s, which the tokenizer lacks",
                     chat_format_names[format], SHOWN(token));
}

bool chat_end_token(const Tokenizer *tokenizer, ChatFormat format, int32_t *id, Error *error) {
    if (!tokenizer)
        return BAD_INPUT(error, "a chat format needs a tokenizer, and this model has none");
    return find_marker(tokenizer, format, text_of(find_style(tokenizer, format)->end_token), id,
                       error);
}

// Jinja's trim is Python's, which takes the four ASCII separators too.
static bool is_trimmed(Text character) {
    return utf8_is_white_space(character) || (*character.data >= 0x1c && *character.data <= 0x1f);
}

static Text trim(Text text) {
    while (text.size > 0 && is_trimmed(utf8_at(text, 0)))
        text = text_slice(text, utf8_at(text, 0).size, text.size);
    while (text.size > 0 && is_trimmed(utf8_before(text, text.size)))
        text.size -= utf8_before(text, text.size).size;
    return text;
}

typedef struct {
    const Tokenizer *tokenizer;
    const Style *style;
    Buffer *text, *markers;
    Error *error;
} Writer;

// `system`, unless it is NULL, goes before the content.
static bool fill(const Writer *writer, const char *template, const Text *system, Text content) {
    Buffer *out = writer->text;
    for (const char *at = template; at && *at; at++) {
        if (*at == '{') {
            Text token = {at + 1, strcspn(at + 1, "}")};
            Marker marker = {{out->size, out->size + token.size}};
            TRY(find_marker(writer->tokenizer, writer->style->format, token, &marker.id,
                            writer->error));
            buffer_append(writer->markers, &marker, sizeof marker);
            buffer_append(out, token.data, token.size);
            at += token.size + 1;
        } else if (*at == '$') {
            if (system) {
                buffer_append(out, system->data, system->size);
                buffer_append(out, "\n\n", 2);
            }
            buffer_append(out, content.data, content.size);
        } else {
            buffer_append(out, at, 1);
        }
    }
    return true;
}

static bool check_messages(const Style *style, Conversation conversation, Error *error) {
    size_t first = conversation.count > 0 && conversation.messages[0].role == ROLE_SYSTEM;
    for (size_t i = 0; i < conversation.count; i++) {
        Message message = conversation.messages[i];
        size_t valid = text_valid_utf8_size(message.content);
        if (valid < message.content.size)
            return BAD_INPUT(error, "the %s's message is not valid UTF-8 at byte %zu",
                             role_names[message.role], valid);
        Role due = (i - first) % 2 == 0 ? ROLE_USER : ROLE_ASSISTANT;
        if (style->alternates && i >= first && message.role != due)
            return BAD_INPUT(error,
                             "in the chat format %s, user and assistant take turns after any "
                             "system prompt, but the %s speaks in the %s's turn",
                             chat_format_names[style->format], role_names[message.role],
                             role_names[due]);
    }
    if (conversation.count == (style->alternates ? first : 0))
        return BAD_INPUT(error, "the conversation has no message of the user");
    return true;
}

static bool write_conversation(const Writer *writer, Conversation conversation) {
    const Style *style = writer->style;
    const Message *messages = conversation.messages;
    Text none = text_of("");
    TRY(conversation.omits_bos || fill(writer, style->bos, NULL, none));
    bool joins_system = !style->turns[messages[0].role];
    size_t last_of_user = conversation.count - 1 - conversation.count % 2;
    size_t bearer = style->system_goes_last ? last_of_user : 1;
    for (size_t i = joins_system; i < conversation.count; i++) {
        Message message = messages[i];
        TRY(fill(writer, style->turns[message.role],
                 joins_system && i == bearer ? &messages[0].content : NULL,
                 style->trims[message.role] ? trim(message.content) : message.content));
    }
    return !conversation.opens_answer || fill(writer, style->answer, NULL, none);
}

bool chat_encode(Arena *arena, const Tokenizer *tokenizer, ChatFormat format,
                 Conversation conversation, Text *text, TokenIds *ids, Error *error) {
    Writer writer = {tokenizer, find_style(tokenizer, format), buffer_new(arena, error),
                     buffer_new(arena, error), error};
    TRY(writer.text && writer.markers && check_messages(writer.style, conversation, error) &&
        write_conversation(&writer, conversation) && buffer_check(writer.text, error) &&
        buffer_check(writer.markers, error));
    *text = buffer_text(writer.text);
    Markers markers = {(const Marker *)writer.markers->data, writer.markers->size / sizeof(Marker)};
    return tokenizer_encode_marked(arena, tokenizer, *text, markers, ids, error);
}
