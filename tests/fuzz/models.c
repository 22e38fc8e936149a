// The files of a model and of its tokenizer.
#include "tests/fuzz/fuzz.h"

#include "base/digest.h"
#include "base/numbers.h"
#include "model/source.h"
#include "tokenizer/chat.h"
#include "tokenizer/pattern.h"

#include <stdio.h>

// What a checkpoint's config says must read back as the same model.
bool fuzz_model_config(Arena *arena, Text input, Error *error) {
    const Value *root;
    ModelConfig config, again;
    Buffer *out = buffer_new(arena, error);
    TRY(out && json_parse(arena, input, &root, error) && config_from_json(root, &config, error));
    enum { HEAD_SIZE = 8, POSITIONS = 2 };
    float table[HEAD_SIZE * POSITIONS];
    rope_fill_table(config.rope, HEAD_SIZE, POSITIONS, table);
    config_write_json(&config, "float32", out);
    EXPECT(json_parse(arena, buffer_text(out), &root, error));
    EXPECT(config_from_json(root, &again, error));
    EXPECT(config_digest(&config) == config_digest(&again));
    return true;
}

// No mutation would get past a manifest's own checksum.
static bool reseal(Arena *arena, Text *manifest, Error *error) {
    const char *start = ",\n  \"checksum\"";
    const char *end = memmem(manifest->data, manifest->size, start, strlen(start));
    if (!end)
        return true;
    size_t size = (size_t)(end - manifest->data);
    const char *sealed = arena_printf(arena, error, "%.*s%s: \"" DIGEST_FORMAT "\"\n}\n", (int)size,
                                      manifest->data, start, digest_bytes(manifest->data, size, 0));
    TRY(sealed);
    *manifest = text_of(sealed);
    return true;
}

bool fuzz_model_folder(Arena *arena, Text input, Error *error) {
    static const char *const names[] = {"config.json", "generation_config.json",
                                        "model.safetensors.index.json", "model.safetensors",
                                        "shard"};
    Text manifest = take_part(&input);
    TRY(reseal(arena, &manifest, error));
    put_file(MANIFEST_NAME, manifest);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        put_file(names[i], take_part(&input));
    return source_open(arena, ".", &(ModelSource){0}, error);
}

// The parts are a text to encode, a tokenizer_config.json and the tokenizer.
bool fuzz_tokenizer(Arena *arena, Text input, Error *error) {
    Text text = take_part(&input);
    put_file("tokenizer_config.json", take_part(&input));
    Tokenizer *tokenizer;
    TokenIds ids;
    Buffer *out = buffer_new(arena, error);
    TRY(out && tokenizer_open(arena, put_file("tokenizer", input), &tokenizer, error) &&
        tokenizer_encode(arena, tokenizer, text, true, &ids, error));
    Detokenizer detokenizer = detokenizer_start(tokenizer);
    for (size_t i = 0; i < ids.count; i++) {
        EXPECT(ids.ids[i] >= 0 && ids.ids[i] < tokenizer_size(tokenizer));
        detokenizer_push(&detokenizer, ids.ids[i], out);
    }
    for (int32_t id = 0; id < MIN(tokenizer_size(tokenizer) + 2, 400); id++)
        detokenizer_push(&detokenizer, id, out);
    detokenizer_finish(&detokenizer, out);
    EXPECT(is_utf8(buffer_text(out)));
    Conversation conversation = {&(Message){ROLE_USER, text}, 1, true};
    return chat_encode(arena, tokenizer, CHAT_CHATML, conversation, &text, &ids, error);
}

bool fuzz_pattern(Arena *arena, Text input, Error *error) {
    Text text = take_part(&input);
    const Pattern *pattern;
    Matcher *matcher = matcher_new(arena, error);
    if (!is_utf8(text) || !is_utf8(input)) // JSON gives no other patterns
        return true;
    TRY(matcher && pattern_compile(arena, input, &pattern, error));
    for (Span match = {0}; match.end < text.size;) {
        size_t from = match.end;
        TRY(pattern_find(pattern, matcher, text, from, &match, error));
        EXPECT(from <= match.begin && match.begin <= match.end && match.end <= text.size);
        EXPECT(match.end > from &&
               is_utf8((Text){text.data + match.begin, match.end - match.begin}));
    }
    return true;
}
