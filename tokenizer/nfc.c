#include "tokenizer/nfc.h"

#include "base/numbers.h"
#include "tokenizer/utf8.h"

#include <utf8proc.h>

// A character decomposes into at most this many code points for each of its bytes.
enum { POINTS_PER_BYTE = 2 };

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
    size_t capacity = POINTS_PER_BYTE * run.size + 1, count = 0;
    buffer_reserve(scratch, 2 * capacity * sizeof(int32_t));
    if (scratch->out_of_memory)
        return;
    int32_t *points = (int32_t *)scratch->data;
    for (size_t i = 0; i < run.size; i += utf8_size(run.data[i]))
        count += (size_t)utf8proc_decompose_char(utf8_code_point(run.data + i), points + count,
                                                 (utf8proc_ssize_t)(capacity - count),
                                                 UTF8PROC_DECOMPOSE, NULL);
    order_marks(points, count, points + capacity);
    utf8proc_ssize_t size =
        utf8proc_reencode(points, (utf8proc_ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    buffer_append(out, points, (size_t)size);
}

// Whether nothing combines with this character or moves past it. The tokenizers library has the
// tables of Unicode 9, so that holds for the marks of Unicode 10 to 15. It also holds for U+11A7,
// which utf8proc would drop after a Hangul syllable.
static bool is_inert(int32_t code_point) {
    static const int32_t ranges[][2] = {
        {0x7fd, 0x7fd},     {0x898, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},
        {0xc3c, 0xc3c},     {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x11a7, 0x11a7},
        {0x1715, 0x1715},   {0x1abf, 0x1ace},   {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},
        {0x10d24, 0x10d27}, {0x10eab, 0x10eac}, {0x10efd, 0x10eff}, {0x10f46, 0x10f50},
        {0x10f82, 0x10f85}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e},
        {0x11839, 0x1183a}, {0x11930, 0x11930}, {0x1193d, 0x1193e}, {0x11943, 0x11943},
        {0x119e0, 0x119e0}, {0x11a34, 0x11a34}, {0x11a47, 0x11a47}, {0x11a99, 0x11a99},
        {0x11d42, 0x11d42}, {0x11d44, 0x11d45}, {0x11d97, 0x11d97}, {0x11f41, 0x11f42},
        {0x16ff0, 0x16ff1}, {0x1e08f, 0x1e08f}, {0x1e130, 0x1e136}, {0x1e2ae, 0x1e2ae},
        {0x1e2ec, 0x1e2ef}, {0x1e4ec, 0x1e4ef},
    };
    for (size_t i = 0; i < COUNT_OF(ranges) && ranges[i][0] <= code_point; i++)
        if (code_point <= ranges[i][1])
            return true;
    return false;
}

void nfc_append(Text text, Buffer *out) {
    Buffer scratch = {0};
    size_t begin = 0;
    for (size_t i = 0; i < text.size; i += utf8_size(text.data[i])) {
        // ASCII before ASCII is final too, which spares most text the work.
        bool ascii_pair = (uint8_t)text.data[i] < 0x80 &&
                          (i + 1 == text.size || (uint8_t)text.data[i + 1] < 0x80);
        if (!ascii_pair && !is_inert(utf8_code_point(text.data + i)))
            continue;
        if (begin < i)
            append_normalized(text_slice(text, begin, i), &scratch, out);
        begin = i + utf8_size(text.data[i]);
        buffer_append(out, text.data + i, begin - i);
    }
    if (begin < text.size)
        append_normalized(text_slice(text, begin, text.size), &scratch, out);
    out->out_of_memory |= scratch.out_of_memory;
    buffer_free(&scratch);
}
