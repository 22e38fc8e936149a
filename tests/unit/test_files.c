#include "tests/unit/scratch.h"

#include "base/files.h"

#include <glob.h>
#include <sys/stat.h>

#define PUT(path, literal) put_file(path, literal, sizeof(literal) - 1)

static const char *contents(Scratch *s, const char *path) {
    Text text;
    assert_ok(file_read_text(&s->arena, path, &text, &s->error), s->error);
    return text.data;
}

static size_t count_entries(void) {
    glob_t found = {0};
    size_t count = glob("*", 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static Draft *write_draft(Scratch *s, const char *path) {
    Draft *draft;
    assert_ok(draft_open(&s->arena, path, &draft, &s->error) &&
                  draft_write_at(draft, 1, "ew and more", 11, &s->error) &&
                  draft_write_at(draft, 0, "n", 1, &s->error),
              s->error);
    return draft;
}

static void text_becomes_plain_utf8(void **state) {
    Scratch *s = *state;
    PUT("marked", "\xef\xbb\xbfz\xf0\x9f\x98\x80");
    PUT("little", "\xff\xfez\0\x3d\xd8\x00\xde");
    PUT("big", "\xfe\xff\0z\xd8\x3d\xde\x00");
    PUT("empty", "");
    assert_string_equal(contents(s, "marked"), "z\U0001f600");
    assert_string_equal(contents(s, "little"), "z\U0001f600");
    assert_string_equal(contents(s, "big"), "z\U0001f600");
    assert_string_equal(contents(s, "empty"), "");
}

static void broken_utf16_is_refused(void **state) {
    Scratch *s = *state;
    Text text;
    PUT("odd", "\xff\xfez");
    PUT("lone", "\xff\xfez\0\x3d\xd8");
    assert_refused(file_read_text(&s->arena, "odd", &text, &s->error), s->error, "odd: ");
    assert_refused(file_read_text(&s->arena, "lone", &text, &s->error), s->error, "byte 4");
}

static void only_regular_files_open(void **state) {
    Scratch *s = *state;
    File *file;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused(file_open(&s->arena, "pipe", &file, &s->error), s->error, "not a regular");
    assert_refused(file_open(&s->arena, ".", &file, &s->error), s->error, "not a regular");
    assert_refused(file_open(&s->arena, "absent", &file, &s->error), s->error, "absent");
}

static void a_file_that_shrinks_breaks_the_run(void **state) {
    Scratch *s = *state;
    File *file;
    char bytes[4];
    PUT("file", "abcdef");
    assert_ok(file_open(&s->arena, "file", &file, &s->error) &&
                  file_read_at(file, 2, bytes, 4, &s->error),
              s->error);
    assert_memory_equal(bytes, "cdef", 4);
    PUT("file", "abc");
    assert_false(file_read_at(file, 2, bytes, 4, &s->error));
    assert_int_equal(s->error.status, STATUS_BROKEN);
}

static void folders_get_their_parents(void **state) {
    Scratch *s = *state;
    assert_ok(folder_create("a//b/c/", &s->error) && folder_create("a/b", &s->error), s->error);
    assert_true(path_is_folder("a/b/c"));
    PUT("file", "");
    assert_refused(folder_create("file/below", &s->error), s->error, "folder file:");
}

static void a_draft_replaces_a_file_whole_or_not_at_all(void **state) {
    Scratch *s = *state;
    PUT("file", "old");
    write_draft(s, "file");
    arena_release(&s->arena);
    assert_int_equal(count_entries(), 1);
    Draft *draft = write_draft(s, "file");
    assert_string_equal(contents(s, "file"), "old");
    assert_ok(draft_commit(draft, 3, &s->error), s->error);
    arena_release(&s->arena);
    assert_string_equal(contents(s, "file"), "new");
    assert_int_equal(count_entries(), 1);
}

static void a_draft_follows_a_link(void **state) {
    Scratch *s = *state;
    Draft *draft;
    assert_int_equal(symlink("file", "link"), 0);
    assert_refused(draft_open(&s->arena, "link", &draft, &s->error), s->error, "the link");
    PUT("file", "old");
    assert_ok(draft_commit(write_draft(s, "link"), 3, &s->error), s->error);
    assert_string_equal(contents(s, "file"), "new");
}

static void a_draft_with_a_bad_name_fails_at_once(void **state) {
    Scratch *s = *state;
    Draft *draft;
    const char *too_long = arena_printf(&s->arena, &s->error, "%0300d", 0);
    assert_refused(draft_open(&s->arena, too_long, &draft, &s->error), s->error, "too long");
    assert_refused(draft_open(&s->arena, "absent/", &draft, &s->error), s->error, "absent/");
    assert_refused(draft_open(&s->arena, "", &draft, &s->error), s->error, "empty");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(text_becomes_plain_utf8),
        scratch_test(broken_utf16_is_refused),
        scratch_test(only_regular_files_open),
        scratch_test(a_file_that_shrinks_breaks_the_run),
        scratch_test(folders_get_their_parents),
        scratch_test(a_draft_replaces_a_file_whole_or_not_at_all),
        scratch_test(a_draft_follows_a_link),
        scratch_test(a_draft_with_a_bad_name_fails_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
