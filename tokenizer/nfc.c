#include "tokenizer/nfc.h"

#include "tokenizer/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

// The most code points that one character decomposes into.
enum { LONGEST_DECOMPOSITION = 4 };

static int combining_class(int32_t code_point) {
    return utf8proc_get_property(code_point)->combining_class;
}

// A stable counting sort by class. utf8proc's own takes quadratic time on a long run.
static void sort_marks(int32_t *marks, size_t count, int32_t *spare) {
    size_t starts[257] = {0};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (int i = 1; i < 257; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        spare[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, spare, count * sizeof *marks);
}

static void order_marks(int32_t *points, size_t count, int32_t *spare) {
    for (size_t begin = 0, end = 0; begin < count; begin = ++end) {
        while (end < count && combining_class(points[end]) != 0)
            end++;
        if (end - begin > 1)
            sort_marks(points + begin, end - begin, spare);
    }
}

static void append_normalized(Text run, Buffer *scratch, Buffer *out) {
    // Room for the decomposition, the NUL that reencoding adds, and as much again for sorting.
    size_t capacity = LONGEST_DECOMPOSITION * run.size + 1, count = 0;
    buffer_reserve(scratch, 2 * capacity * sizeof(int32_t));
    if (scratch->out_of_memory)
        return;
    int32_t *points = (int32_t *)scratch->data;
    for (size_t i = 0; i < run.size; i += utf8_size(run.data[i]))
        count += (size_t)utf8proc_decompose_char(utf8_code_point(run.data + i), points + count,
                                                 LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    order_marks(points, count, points + capacity);
    utf8proc_ssize_t size =
        utf8proc_reencode(points, (utf8proc_ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    buffer_append(out, points, (size_t)size);
}

// Whether normalization never joins this character to what precedes it, nor changes it alone.
static bool is_boundary(int32_t code_point) {
    return code_point < 0x300;
}

void nfc_append(Text text, Buffer *out) {
    Buffer scratch = {0};
    for (size_t begin = 0, end; begin < text.size; begin = end) {
        size_t second = begin + utf8_size(text.data[begin]);
        for (end = second; end < text.size && !is_boundary(utf8_code_point(text.data + end));)
            end += utf8_size(text.data[end]);
        if (end == second && is_boundary(utf8_code_point(text.data + begin)))
            buffer_append(out, text.data + begin, end - begin);
        else
            append_normalized(text_slice(text, begin, end), &scratch, out);
    }
    out->out_of_memory |= scratch.out_of_memory;
    buffer_free(&scratch);
}
