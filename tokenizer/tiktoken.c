// Makes a tokenizer of a tiktoken file. The file lists only tokens, so the pattern and the special
// tokens are those of Llama 3, whose tokenizer.model has this format.
#include "tokenizer/internal.h"

#include "base/numbers.h"
#include "tokenizer/bpe.h"
#include "tokenizer/steps.h"

#include <ctype.h>

enum {
    SPECIAL_COUNT = 256,
    BEGIN_OF_TEXT = 0,
    END_OF_TEXT = 1,
    END_OF_MESSAGE = 8,
    END_OF_TURN = 9
};

static const char words[] = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}"
                            "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";

// The others are numbered.
static const char *const special_names[] = {"begin_of_text",
                                            "end_of_text",
                                            NULL,
                                            NULL,
                                            "finetune_right_pad_id",
                                            "step_id",
                                            "start_header_id",
                                            "end_header_id",
                                            "eom_id",
                                            "eot_id",
                                            "python_tag",
                                            "image"};

typedef struct {
    Steps splitter;
    Bpe bpe;
    const AddedTokens *specials;
    int32_t end_tokens[3];
} Ranks;

static int base64_value(char digit) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const char *found = memchr(digits, digit, sizeof digits - 1);
    return found ? (int)(found - digits) : -1;
}

// Reads a token in base 64, a space and a rank. `bytes` has room for the line; NULL only checks it.
static bool parse_line(Text line, char *bytes, size_t *size, int32_t *rank) {
    size_t at = 0;
    uint32_t bits = 0;
    *size = 0;
    for (int value; at < line.size && (value = base64_value(line.data[at])) >= 0; at++) {
        bits = (bits & 0xffff) << 6 | (uint32_t)value;
        if (at % 4 != 0 && bytes)
            bytes[*size] = (char)(bits >> (6 - 2 * (at % 4)));
        *size += at % 4 != 0;
    }
    TRY(*size > 0 && at % 4 != 1);
    for (; at % 4 != 0; at++)
        TRY(at < line.size && line.data[at] == '=');
    TRY(at + 1 < line.size && line.data[at++] == ' ' && isdigit((uint8_t)line.data[at]));
    for (*rank = 0; at < line.size && isdigit((uint8_t)line.data[at]); at++)
        *rank = MIN(10 * *rank + (line.data[at] - '0'), TOKEN_ID_LIMIT);
    return text_is_blank(text_slice(line, at, line.size));
}

// Passes over blank lines. Empty at the end.
static Text next_line(Text *rest, int *number) {
    while (rest->size > 0) {
        Text line = text_take_line(rest);
        ++*number;
        if (!text_is_blank(line))
            return line;
    }
    return text_of("");
}

bool tokenizer_is_tiktoken(Text contents) {
    contents = text_without_byte_order_mark(contents);
    return parse_line(next_line(&contents, &(int){0}), NULL, &(size_t){0}, &(int32_t){0});
}

// These have patterns and special tokens of their own, and only their sizes give them away.
static bool refuse_other_families(int32_t count, Error *error) {
    static const struct {
        int32_t count;
        const char *name;
    } others[] = {{50256, "r50k_base"}, {50280, "p50k_base"},   {100256, "cl100k_base"},
                  {151643, "Qwen"},     {199998, "o200k_base"}, {200000, "Llama 4"}};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (count == others[i].count)
            return BAD_INPUT(error,
                             "by its %d tokens this is the tiktoken file of %s, and only Llama 3's "
                             "rules are supported: use the model's tokenizer.json",
                             count, others[i].name);
    return true;
}

static bool read_token(Text line, char **free_bytes, Bpe *bpe, Error *error) {
    Text token = {*free_bytes};
    int32_t rank;
    if (!parse_line(line, *free_bytes, &token.size, &rank))
        return BAD_INPUT(error, "expected a token in base 64, a space and its rank");
    *free_bytes += token.size;
    if (rank >= bpe->size)
        return BAD_INPUT(error, "the ranks of %d tokens must be 0 to %d", bpe->size, bpe->size - 1);
    return bpe_add_token(bpe, token, rank, error);
}

static bool read_ranks(Arena *arena, Text contents, Bpe *bpe, Error *error) {
    int count = 0, number = 0;
    for (Text rest = contents; count < TOKEN_ID_LIMIT && next_line(&rest, &(int){0}).size > 0;)
        count++;
    char *free_bytes;
    TRY(refuse_other_families(count, error) && bpe_create(arena, count, count, bpe, error) &&
        ALLOC(arena, free_bytes, contents.size, error));
    for (Text line; (line = next_line(&contents, &number)).size > 0;)
        if (!read_token(line, &free_bytes, bpe, error))
            return IN_CONTEXT(error, "line %d", number);
    return bpe_merge_by_rank(bpe, error);
}

static bool add_specials(Arena *arena, int32_t first, AddedTokens *added, Error *error) {
    TRY(added_tokens_create(arena, SPECIAL_COUNT, added, error));
    for (int i = 0, reserved = 0; i < SPECIAL_COUNT; i++) {
        const char *name = (size_t)i < COUNT_OF(special_names) ? special_names[i] : NULL;
        const char *token =
            name ? arena_printf(arena, error, "<|%s|>", name)
                 : arena_printf(arena, error, "<|reserved_special_token_%d|>", reserved++);
        TRY(token);
        added_tokens_add(added, (AddedToken){text_of(token), first + i, .special = true});
    }
    return true;
}

static bool spell(Arena *arena, const Bpe *bpe, Spellings *spellings, Error *error) {
    TRY(spellings_create(arena, bpe->size + SPECIAL_COUNT, spellings, error));
    for (int32_t id = 0; id < bpe->size; id++) {
        Span span = {spellings->bytes->size, spellings->bytes->size + bpe->tokens[id].size};
        buffer_append(spellings->bytes, bpe->tokens[id].data, bpe->tokens[id].size);
        spellings->by_id[id] = (Spelling){span, span, true};
    }
    return buffer_check(spellings->bytes, error);
}

static bool model_sink(Arena *arena, const void *model, Output output, Sink *sink, Error *error) {
    const Ranks *ranks = model;
    return bpe_sink(arena, &ranks->bpe, output.ids, sink, error) &&
           steps_sink(arena, &ranks->splitter, *sink, sink, error);
}

static int32_t find(const void *model, Text token) {
    const AddedTokens *specials = ((const Ranks *)model)->specials;
    int32_t index = text_map_get(&specials->indices, token);
    return index >= 0 ? specials->tokens[index].id : -1;
}

bool tiktoken_read(Arena *arena, Text contents, Tokenizer *tokenizer, Error *error) {
    Ranks *ranks;
    TRY(ALLOC(arena, ranks, 1, error) &&
        read_ranks(arena, text_without_byte_order_mark(contents), &ranks->bpe, error));
    int32_t first = ranks->bpe.size;
    ranks->splitter = (Steps){{{STEP_SPLIT}}, 1};
    ranks->specials = &tokenizer->added;
    ranks->end_tokens[0] = first + END_OF_TEXT;
    ranks->end_tokens[1] = first + END_OF_MESSAGE;
    ranks->end_tokens[2] = first + END_OF_TURN;
    *tokenizer = (Tokenizer){first + SPECIAL_COUNT,
                             first + BEGIN_OF_TEXT,
                             first + END_OF_TEXT,
                             .before = {&tokenizer->bos, 1},
                             .end_tokens = {ranks->end_tokens, COUNT_OF(ranks->end_tokens)},
                             .model_sink = model_sink,
                             .find = find,
                             .model = ranks};
    return pattern_compile(arena, text_of(words), &ranks->splitter.items[0].pattern, error) &&
           add_specials(arena, first, &tokenizer->added, error) &&
           spell(arena, &ranks->bpe, &tokenizer->spellings, error);
}
