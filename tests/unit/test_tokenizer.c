// Small cases with known answers. tests/e2e/test_tokenize.py compares with other libraries.
#include "tests/unit/testing.h"

#include "base/files.h"
#include "base/numbers.h"
#include "tokenizer/tokenizer.h"

#include <stdio.h>

#define MARK "\xe2\x96\x81"
#define BROKEN_CHARACTER "\xef\xbf\xbd"
#define EMOJI "\xf0\x9f\x98\x80"
#define BYTE(value) (3 + (value)) // its id in the built-in tokenizer
#define IDS(...)                                                                                   \
    ((TokenIds){(int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)})

static Arena arena;
static Error error;

// A tokenizer.json, written with ' for ". Of two equal keys the later wins, so the arguments
// override the defaults.
static Text json_with(const char *parts, const char *model) {
    char *json = arena_printf(&arena, &error,
                              "{'decoder': {'type': 'ByteLevel'}, 'model': {'type': 'BPE', "
                              "'vocab': {'a': 0, 'b': 1, 'ab': 2, 'aa': 3, 'ba': 4, '\\u0120': 5}, "
                              "'merges': ['a a', ['a', 'b']] %s %s} %s %s}",
                              *model ? "," : "", model, *parts ? "," : "", parts);
    assert_ok(json, error);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return text_of(json);
}

static Tokenizer *opened(Text contents) {
    Tokenizer *tokenizer;
    assert_ok(tokenizer_open_bytes(&arena, contents, &tokenizer, &error), error);
    return tokenizer;
}

static TokenIds encoded(const Tokenizer *tokenizer, const char *text) {
    TokenIds ids;
    assert_ok(tokenizer_encode(&arena, tokenizer, text_of(text), true, &ids, &error), error);
    return ids;
}

static void assert_encodes(const Tokenizer *tokenizer, const char *text, TokenIds expected) {
    TokenIds ids = encoded(tokenizer, text);
    assert_int_equal(ids.count, expected.count);
    assert_memory_equal(ids.ids, expected.ids, ids.count * sizeof(int32_t));
}

static const char *pushed(Detokenizer *detokenizer, TokenIds ids, bool finish) {
    Buffer *out = buffer_new(&arena, &error);
    assert_ok(out, error);
    for (size_t i = 0; i < ids.count; i++) {
        detokenizer_push(detokenizer, ids.ids[i], out);
        assert_int_equal(text_valid_utf8_size(buffer_text(out)), out->size);
    }
    if (finish)
        detokenizer_finish(detokenizer, out);
    return buffer_text(out).data;
}

static const char *decoded(const Tokenizer *tokenizer, TokenIds ids) {
    Detokenizer detokenizer = detokenizer_start(tokenizer);
    return pushed(&detokenizer, ids, true);
}

static void merges_go_by_rank_then_position(void **state) {
    (void)state;
    Tokenizer *tokenizer = opened(json_with("", ""));
    assert_encodes(tokenizer, "aab", IDS(3, 1));
    assert_encodes(tokenizer, "aaab", IDS(3, 2));
    assert_encodes(tokenizer, "ba", IDS(1, 0));
    assert_encodes(opened(json_with("", "'ignore_merges': true")), "ba", IDS(4));
    assert_int_equal(encoded(tokenizer, "").count, 0);
    assert_int_equal(tokenizer_bos(tokenizer), -1);
}

static void unknown_characters_vanish_or_fuse(void **state) {
    (void)state;
    assert_encodes(opened(json_with("", "")), "axyb", IDS(2));
    assert_encodes(opened(json_with("", "'unk_token': 'ba'")), "axyb", IDS(0, 4, 4, 1));
    assert_encodes(opened(json_with("", "'unk_token': 'ba', 'fuse_unk': true")), "axyb",
                   IDS(0, 4, 1));
}

static void an_id_may_have_a_point(void **state) {
    (void)state;
    Text json = json_with("", "'merges': [], 'vocab': {'a': 3, 'b': 2.0}");
    assert_encodes(opened(json), "ab", IDS(3, 2));
}

static const char with_bos[] =
    "'added_tokens': [{'id': 6, 'content': '<s>', 'special': true}, "
    "{'id': 7, 'content': '<s>b', 'normalized': false}], "
    "'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {'<s>': {'ids': [6]}}, "
    "'single': [{'SpecialToken': {'id': '<s>'}}, {'Sequence': {'id': 'A'}}]}";

static void bos_comes_once(void **state) {
    (void)state;
    Tokenizer *json = opened(json_with(with_bos, "")), *builtin = opened(tokenizer_builtin_model());
    assert_int_equal(tokenizer_size(json), 8);
    assert_encodes(json, "", IDS(6));
    assert_encodes(json, "<s>a<s>b", IDS(6, 0, 7));
    assert_encodes(json, "a<s>", IDS(6, 0, 6));
    assert_string_equal(decoded(json, IDS(6, 0, -1, 8, 5, 7)), "a <s>b");
    assert_encodes(builtin, "", IDS(1));
    assert_encodes(builtin, "<s></s>", IDS(1, 2));
    assert_encodes(builtin, "<s>Once", encoded(builtin, "Once"));
}

static void the_builtin_tokenizer_has_its_shape(void **state) {
    (void)state;
    Tokenizer *tokenizer = opened(tokenizer_builtin_model());
    assert_int_equal(tokenizer_size(tokenizer), 1024);
    assert_int_equal(tokenizer_bos(tokenizer), 1);
    assert_int_equal(tokenizer_eos(tokenizer), 2);
    assert_int_equal(encoded(tokenizer, "Once upon a time").count, 5);
    const char *text = "  two  spaces\t\n\xef\xac\x81 " EMOJI " ";
    assert_string_equal(decoded(tokenizer, encoded(tokenizer, text)), text);
}

static void a_split_character_is_held_back(void **state) {
    (void)state;
    Tokenizer *tokenizer = opened(tokenizer_builtin_model());
    Detokenizer stream = detokenizer_start(tokenizer);
    assert_string_equal(pushed(&stream, IDS(BYTE(0xf0), BYTE(0x9f), BYTE(0x98)), false), "");
    Detokenizer cut = stream;
    assert_string_equal(pushed(&stream, IDS(BYTE(0x80)), true), EMOJI);
    assert_string_equal(pushed(&cut, (TokenIds){0}, true),
                        BROKEN_CHARACTER BROKEN_CHARACTER BROKEN_CHARACTER);
    assert_string_equal(decoded(tokenizer, IDS(BYTE(0xed), BYTE(0xa0), BYTE('a'))),
                        BROKEN_CHARACTER BROKEN_CHARACTER "a");

    Tokenizer *byte_level = opened(
        json_with("", "'merges': [], 'vocab': {'\\u00f0\\u0141': 0, '\\u013a': 1, '\\u0122a': 2}"));
    assert_string_equal(decoded(byte_level, IDS(0, 1, 2)), EMOJI "a");
    assert_string_equal(decoded(byte_level, IDS(0, 1)), BROKEN_CHARACTER);
}

static void only_the_first_space_is_dropped(void **state) {
    (void)state;
    Text llama2 = json_with(
        "'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '" MARK
        "'}, {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '" MARK "'}]}, "
        "'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Replace', 'content': ' ', "
        "'pattern': {'String': '" MARK "'}}, {'type': 'ByteFallback'}, {'type': 'Fuse'}, "
        "{'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]}",
        "'merges': [], 'byte_fallback': true, 'vocab': {'" MARK "': 0, 'H': 1, 'e': 2, 'l': 3, "
        "'o': 4, 'w': 5, 'r': 6, '<0x64>': 7}");
    Tokenizer *tokenizers[] = {opened(tokenizer_builtin_model()), opened(llama2)};
    for (size_t i = 0; i < COUNT_OF(tokenizers); i++) {
        TokenIds world = encoded(tokenizers[i], "world");
        Detokenizer after_hello = detokenizer_start(tokenizers[i]), after_nothing = after_hello;
        assert_string_equal(pushed(&after_hello, encoded(tokenizers[i], "Hello"), false), "Hello");
        assert_string_equal(pushed(&after_hello, world, true), " world");
        assert_string_equal(pushed(&after_nothing, encoded(tokenizers[i], ""), false), "");
        assert_string_equal(pushed(&after_nothing, world, true), "world");
    }
}

static void text_must_be_utf8(void **state) {
    (void)state;
    TokenIds ids;
    assert_refused(
        tokenizer_encode(&arena, opened(json_with("", "")), text_of("ab\xff"), true, &ids, &error),
        error, "byte 2");
}

static void assert_not_opened(Text contents, const char *words) {
    Tokenizer *tokenizer;
    assert_refused(tokenizer_open_bytes(&arena, contents, &tokenizer, &error), error, words);
}

static void a_bad_model_is_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'type': 'Unigram'", "Unigram"},
        {"'dropout': 0.1", "dropout"},
        {"'end_of_word_suffix': '</w>'", "end_of_word_suffix"},
        {"'continuing_subword_prefix': '##'", "continuing_subword_prefix"},
        {"'vocab': []", "vocab must be an object"},
        {"'vocab': {'a': -1}", "not -1"},
        {"'vocab': {'a': 4294967296}", "not 4294967296"},
        {"'vocab': {'a': '0'}", "must be an integer"},
        {"'vocab': {'a': 0, 'b': 0}", "two tokens have the id 0"},
        {"'vocab': {'a': 0, 'a': 1}", "listed twice"},
        {"'merges': null", "merges is missing"},
        {"'merges': ['a c']", "\"c\" is not in the vocabulary"},
        {"'merges': ['a a', 'b b']", "merges[1]: \"bb\""},
        {"'merges': ['a a a']", "two tokens"},
        {"'merges': [['a', 1]]", "two tokens"},
        {"'unk_token': '?'", "unk_token"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_not_opened(json_with("", cases[i][0]), cases[i][1]);
}

static void other_parts_are_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'model': 3", "model must be an object"},
        {"'truncation': {}", "truncation"},
        {"'padding': {}", "padding"},
        {"'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'NFKC'}]}", "NFKC"},
        {"'normalizer': {'type': 'Replace', 'pattern': {'Regex': ' +'}}", "Regex"},
        {"'normalizer': {'type': 'Replace', 'pattern': {'String': ''}, 'content': ''}", "empty"},
        {"'pre_tokenizer': {'type': 'Whitespace'}", "pre_tokenizer: Whitespace"},
        {"'pre_tokenizer': {'type': 'Metaspace', 'replacement': ''}", "one character"},
        {"'post_processor': {'type': 'RobertaProcessing'}", "RobertaProcessing"},
        {"'post_processor': {'type': 'TemplateProcessing', 'single': []}", "text once"},
        {"'decoder': null", "decoder is missing"},
        {"'decoder': {'type': 'WordPiece'}", "WordPiece"},
        {"'decoder': {'type': 'Strip', 'content': ' ', 'start': 1}", "Strip"},
        {"'added_tokens': [{'id': 9, 'content': 'x'}]", "its place gives it 6"},
        {"'added_tokens': [{'id': 6}]", "content is missing"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_not_opened(json_with(cases[i][0], ""), cases[i][1]);
}

static void doubtful_patterns_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"a\\\\w", "at \"\\w\""}, {"^a", "at \"^a\""},          {"[a[b]]", "at \"[b]]\""},
        {"[a&&b]", "at \"&&"},    {"a{1,3}+", "at \"{1,3}+\""}, {"(?i:ss)", "at \"ss)\""},
        {"(?m:.)", "at \"(?m"},   {"a*", "empty text"},         {"(a", "not valid"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char part[128];
        snprintf(part, sizeof part,
                 "'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', "
                 "'pattern': {'Regex': '%s'}}",
                 cases[i][0]);
        assert_not_opened(json_with(part, ""), cases[i][1]);
    }
}

static void other_files_are_refused(void **state) {
    (void)state;
    assert_not_opened(text_of(""), "neither");
    assert_not_opened(text_of("{\"model\": "), "not valid JSON");
    assert_not_opened(text_of("IQ== 0\nIg== 1\n"), "the byte 0x00 has no token");
    assert_not_opened(text_of("version https://git-lfs.github.com/spec/v1\n"), "Git LFS");
    Text model = tokenizer_builtin_model();
    for (size_t size = 1; size < model.size; size += size + 200 < model.size ? 97 : 1)
        assert_not_opened((Text){model.data, size}, "SentencePiece model");
}

static void remove_path(void *path) {
    remove(path);
}

static void write_file(const char *folder, const char *name, Text contents) {
    char *path = path_join(&arena, folder, name, &error);
    Draft *draft;
    assert_ok(path && arena_own(&arena, remove_path, path, &error) &&
                  draft_open(&arena, path, &draft, &error) &&
                  draft_write_at(draft, 0, contents.data, contents.size, &error) &&
                  draft_commit(draft, contents.size, &error),
              error);
}

static void a_folder_prefers_json_and_reads_its_config(void **state) {
    (void)state;
    static char folder[] = "/tmp/lockstep-tokenizer-XXXXXX";
    const char *config = "tokenizer_config.json";
    assert_ok(mkdtemp(folder) && arena_own(&arena, remove_path, folder, &error), error);
    Tokenizer *tokenizer;
    assert_false(tokenizer_in_folder(folder));
    assert_refused(tokenizer_open(&arena, folder, &tokenizer, &error), error, folder);

    write_file(folder, "tokenizer.model", tokenizer_builtin_model());
    write_file(folder, config, text_of("{\"add_bos_token\": false, \"add_eos_token\": true}"));
    assert_true(tokenizer_in_folder(folder));
    assert_ok(tokenizer_open(&arena, folder, &tokenizer, &error), error);
    assert_encodes(tokenizer, "", IDS(2));
    write_file(folder, config,
               text_of("{\"added_tokens_decoder\": {\"1024\": {\"content\": \"<x>\"}}}"));
    assert_refused(tokenizer_open(&arena, folder, &tokenizer, &error), error, "<x>");

    write_file(folder, "tokenizer.json", json_with(with_bos, ""));
    write_file(folder, config, text_of("{\"eos_token\": {\"content\": \"ab\"}}"));
    assert_ok(tokenizer_open(&arena, folder, &tokenizer, &error), error);
    assert_int_equal(tokenizer_bos(tokenizer), 6);
    assert_int_equal(tokenizer_eos(tokenizer), 2);
    write_file(folder, config, text_of("{\"bos_token\": \"<x>\"}"));
    assert_refused(tokenizer_open(&arena, folder, &tokenizer, &error), error, "bos_token");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_go_by_rank_then_position),
        cmocka_unit_test(unknown_characters_vanish_or_fuse),
        cmocka_unit_test(an_id_may_have_a_point),
        cmocka_unit_test(bos_comes_once),
        cmocka_unit_test(the_builtin_tokenizer_has_its_shape),
        cmocka_unit_test(a_split_character_is_held_back),
        cmocka_unit_test(only_the_first_space_is_dropped),
        cmocka_unit_test(text_must_be_utf8),
        cmocka_unit_test(a_bad_model_is_refused),
        cmocka_unit_test(other_parts_are_refused_by_name),
        cmocka_unit_test(doubtful_patterns_are_refused),
        cmocka_unit_test(other_files_are_refused),
        cmocka_unit_test(a_folder_prefers_json_and_reads_its_config),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_release(&arena);
    return failures;
}
