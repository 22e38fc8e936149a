#include "tokenizer/config.h"

#include "tokenizer/json_parts.h"
#include "tokenizer/utf8.h"

#include <stdlib.h>

// A config names a token by a string, or by an object with the string as its content.
static bool read_name(const Value *root, const char *key, Text *text, Error *error) {
    const Value *name = value_find(root, key);
    if (!name)
        return true;
    if (name->kind == VALUE_TABLE)
        name = value_find(name, "content");
    TRY(value_expect(name, key, VALUE_STRING, error));
    *text = name->text;
    return true;
}

static bool read_token(const Value *item, ConfigToken *token, Error *error) {
    char *end;
    long id = strtol(item->key.data, &end, 10);
    if (end == item->key.data || *end || id < 0 || id >= TOKEN_ID_LIMIT)
        return BAD_INPUT(error, "\"%.*s\" is not a token id", SHOWN(item->key));
    *token = (ConfigToken){(int32_t)id, .item = item};
    return part_text(item, "content", &token->text, error);
}

static int compare_ids(const void *a, const void *b) {
    return ((const ConfigToken *)a)->id - ((const ConfigToken *)b)->id;
}

static bool read_tokens(Arena *arena, const Value *root, ConfigTokens *added, Error *error) {
    const Value *table = &(Value){VALUE_TABLE};
    ConfigToken *tokens;
    TRY(field_of_kind(root, "added_tokens_decoder", VALUE_TABLE, &table, error) &&
        ALLOC(arena, tokens, table->count, error));
    for (size_t i = 0; i < table->count; i++)
        if (!read_token(&table->items[i], &tokens[i], error))
            return IN_CONTEXT(error, "added_tokens_decoder");
    qsort(tokens, table->count, sizeof *tokens, compare_ids);
    *added = (ConfigTokens){tokens, table->count};
    return true;
}

bool tokenizer_config_read(Arena *arena, const Value *root, TokenizerConfig *config, Error *error) {
    bool splits = false;
    *config = (TokenizerConfig){.add_bos = true, .add_prefix_space = true};
    TRY(read_name(root, "bos_token", &config->bos, error) &&
        read_name(root, "eos_token", &config->eos, error) &&
        read_tokens(arena, root, &config->added, error) &&
        field_bool(root, "add_bos_token", &config->add_bos, error) &&
        field_bool(root, "add_eos_token", &config->add_eos, error) &&
        field_bool(root, "add_prefix_space", &config->add_prefix_space, error) &&
        field_bool(root, "split_special_tokens", &splits, error));
    return !splits || BAD_INPUT(error, "split_special_tokens is not supported: set it to false");
}
