#include "tests/unit/testing.h"

#include "base/digest.h"
#include "tokenizer/tokenizer.h"
#include "train/corpus.h"

#include <ctype.h>

enum { STORIES = 20000 };

static Buffer story;

static const char *tell(uint64_t index) {
    buffer_clear(&story);
    corpus_document(index, &story);
    assert_false(story.out_of_memory);
    return story.data;
}

static uint64_t digest_of(uint64_t index) {
    tell(index);
    return digest_bytes(story.data, story.size, 0);
}

static void a_story_depends_only_on_its_index(void **state) {
    (void)state;
    uint64_t first = digest_of(7);
    assert_int_not_equal(digest_of(7 + ((uint64_t)1 << 32)), first);
    assert_int_equal(digest_of(7), first);
    size_t size = story.size;
    corpus_document(7, &story);
    assert_int_equal(story.size, 2 * size);
    assert_memory_equal(story.data, story.data + size, size);
}

static bool is_well_formed(const char *text) {
    int words = 1, quotes = 0;
    for (const char *c = text; *c; c++) {
        TRY(isalpha((uint8_t)*c) || strchr(" .,!?\"", *c));
        words += *c == ' ';
        quotes += *c == '"';
        TRY(c[0] != ' ' || isalpha((uint8_t)c[1]) || c[1] == '"');
        TRY(!strchr(".!?", c[0]) || c[1] != ' ' || !islower((uint8_t)c[2]));
        TRY(strncmp(c, " a ", 3) != 0 || !strchr("aeiou", c[3]));
    }
    return words >= 40 && words <= 110 && quotes % 2 == 0 && isupper((uint8_t)text[0]) &&
           strchr(".!\"", text[strlen(text) - 1]);
}

static void stories_are_well_formed(void **state) {
    (void)state;
    for (uint64_t index = 0; index < STORIES; index++)
        if (!is_well_formed(tell(index)))
            fail_msg("%s", story.data);
}

static int compare_digests(const void *a, const void *b) {
    return memcmp(a, b, sizeof(uint64_t));
}

static void stories_differ_and_many_start_alike(void **state) {
    (void)state;
    static uint64_t digests[STORIES];
    int classic = 0;
    for (uint64_t index = 0; index < STORIES; index++) {
        digests[index] = digest_of(index);
        classic += text_starts_with(buffer_text(&story), "Once upon a time");
    }
    assert_in_range(classic, STORIES / 2, STORIES * 7 / 10);
    qsort(digests, STORIES, sizeof *digests, compare_digests);
    for (int i = 1; i < STORIES; i++)
        assert_int_not_equal(digests[i - 1], digests[i]);
}

static void the_hero_keeps_name_and_pronoun(void **state) {
    (void)state;
    int checked = 0;
    for (uint64_t index = 0; index < STORIES; index++) {
        const char *naming = strstr(tell(index), " name was Lily.");
        if (!naming)
            continue;
        checked++;
        assert_memory_equal(naming - 3, "Her", 3);
        assert_non_null(strstr(naming + strlen(" name was Lily."), "Lily"));
        assert_null(strstr(naming, "friend Lily"));
    }
    assert_true(checked > 10);
}

static void the_builtin_tokenizer_fits_the_stories(void **state) {
    (void)state;
    Arena arena = {0};
    Error error;
    Tokenizer *tokenizer;
    assert_ok(tokenizer_open_bytes(&arena, tokenizer_builtin_model(), &tokenizer, &error), error);
    for (uint64_t index = 0; index < 1000; index++) {
        TokenIds ids;
        assert_ok(tokenizer_encode(&arena, tokenizer, text_of(tell(index)), false, &ids, &error),
                  error);
        assert_in_range(ids.count, 40, 200);
        for (size_t i = 0; i < ids.count; i++)
            assert_in_range(ids.ids[i], 3 + 256, 1023); // no special or byte token
    }
    arena_release(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_story_depends_only_on_its_index),
        cmocka_unit_test(stories_are_well_formed),
        cmocka_unit_test(stories_differ_and_many_start_alike),
        cmocka_unit_test(the_hero_keeps_name_and_pronoun),
        cmocka_unit_test(the_builtin_tokenizer_fits_the_stories),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    buffer_free(&story);
    return failures;
}
