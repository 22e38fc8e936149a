#include "tests/unit/scratch.h"

#include "base/numbers.h"
#include "base/safetensors.h"

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static bool open_bytes(Scratch *s, const Buffer *bytes, TensorSet *set) {
    File *file;
    put_file("tensors", bytes->data, bytes->size);
    return file_open(&s->arena, "tensors", &file, &s->error) &&
           safetensors_open(&s->arena, file, set, &s->error);
}

// Byte i of the data is i.
static Buffer *file_of(Scratch *s, const char *entries, int data_bytes) {
    Buffer *bytes = buffer_new(&s->arena, &s->error);
    assert_ok(bytes, s->error);
    uint64_t size = strlen(entries) + 2;
    buffer_append(bytes, &size, sizeof size);
    buffer_printf(bytes, "{%s}", entries);
    for (int i = 0; i < data_bytes; i++)
        buffer_append(bytes, &(uint8_t){(uint8_t)i}, 1);
    return bytes;
}

static void a_part_of_a_misaligned_matrix_is_read(void **state) {
    Scratch *s = *state;
    TensorSet set;
    const char *entries = ENTRY("matrix", "F16", "3,4", "1,25") "," ENTRY(
        "empty", "F32", "0,7", "1,1") "," ENTRY("scalar", "U8", "", "0,1");
    assert_ok(open_bytes(s, file_of(s, entries, 25), &set), s->error);
    assert_int_equal(set.count, 3);
    assert_null(tensor_set_find(set, "absent"));
    uint8_t part[8];
    assert_ok(stored_read(tensor_set_find(set, "matrix"), 1, 1,
                          tensor_dense(part, FORMAT_F16, 2, 2), &s->error),
              s->error);
    assert_memory_equal(part, ((uint8_t[]){11, 12, 13, 14, 19, 20, 21, 22}), sizeof part);
}

static void bad_headers_are_refused(void **state) {
    Scratch *s = *state;
    static const struct {
        const char *entries, *words;
    } cases[] = {
        {"\"a\":", "not valid JSON"},
        {"\"a\":5", "dtype is missing"},
        {ENTRY("a", "F32", "3", "0,8"), "does not fit"},
        {ENTRY("a", "F32", "4611686018427387906", "0,8"), "does not fit"}, // 8 after overflow
        {ENTRY("a", "F32", "-2", "0,8"), "integers from 0"},
        {ENTRY("a", "F32", "1,1,1,1,1,1,1,1,2", "0,8"), "more than 8"},
        {ENTRY("a", "F32", "2", "8,0"), "[begin, end]"},
        {ENTRY("a", "F32", "2", "8"), "[begin, end]"},
        {ENTRY("a", "U8", "2", "0,18446744073709551615"), "[begin, end]"},
        {ENTRY("a", "F32", "1", "4,8"), "gap"},
        {ENTRY("a", "F32", "1", "0,4"), "too long"},
        {ENTRY("a", "F32", "3", "0,12"), "cut short"},
        {ENTRY("a", "F32", "2", "0,8") "," ENTRY("b", "F32", "1", "4,8"), "overlaps"},
        {ENTRY("a", "F32", "1", "0,4") "," ENTRY("a", "F32", "1", "4,8"), "twice"},
    };
    TensorSet set;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(open_bytes(s, file_of(s, cases[i].entries, 8), &set), s->error,
                       cases[i].words);
}

static void a_file_cut_anywhere_is_refused(void **state) {
    Scratch *s = *state;
    TensorSet set;
    Buffer *bytes = file_of(s, ENTRY("a", "F32", "2", "0,8"), 8);
    assert_ok(open_bytes(s, bytes, &set), s->error);
    while (bytes->size > 0) {
        bytes->size--;
        assert_refused(open_bytes(s, bytes, &set), s->error, "tensors: ");
    }
}

static void a_written_header_reads_back(void **state) {
    Scratch *s = *state;
    const TensorLabel labels[] = {{"z\"", FORMAT_F32, 2, 3}, {"norm", FORMAT_BF16, 1, 5, true}};
    Buffer *bytes = file_of(s, "", 0);
    safetensors_write_header(bytes, labels, 2, 401);
    assert_int_equal(bytes->size, 408);
    buffer_append(bytes, (char[34]){0}, 34);
    TensorSet set;
    assert_ok(open_bytes(s, bytes, &set), s->error);
    const StoredTensor *norm = tensor_set_find(set, "norm");
    assert_string_equal(norm->dtype, "BF16");
    assert_int_equal(norm->dimensions, 1);
    assert_int_equal(norm->offset, 408 + 24);
    assert_int_equal(tensor_set_find(set, "z\"")->shape[1], 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_part_of_a_misaligned_matrix_is_read),
        scratch_test(bad_headers_are_refused),
        scratch_test(a_file_cut_anywhere_is_refused),
        scratch_test(a_written_header_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
