// Changed bytes seldom leave JSON or TOML valid, so half of the mutations replace one whole value.
#include "base/numbers.h"
#include "base/text.h"

#include <stdint.h>
#include <stdlib.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);

// clang-format off
static const char *const awkward_values[] = {
    "0", "1", "-1", "3", "4096", "65536", "1073741823", "2147483647", "-2147483648", "4294967296",
    "9223372036854775807", "18446744073709551615", "0.5", "-0.0", "1e-320", "1e39", "1e308",
    "2.0", "2097153.0", "true", "false", "null", "nan", "[]", "{}", "[[]]", "[0]", "[\"\"]",
    "[null]", "\"\"", "\" \"", "\"..\"", "\"\\u0000\"", "\"\\u001b\"", "\"\\u00e9\""};
// clang-format on

// The size of the string, number, word or flat list at the start of `text`.
static size_t value_size(Text text) {
    const char *ends = *text.data == '"' ? "\"" : *text.data == '[' ? "]" : ",]}\n";
    bool is_closed = !ends[1];
    size_t size = 1;
    while (size < text.size && !strchr(ends, text.data[size]))
        size++;
    return MIN(size + is_closed, text.size);
}

// The first value after a random place; empty if there is none.
static Text pick_value(Text all, unsigned *seed) {
    size_t at = (size_t)rand_r(seed) % (all.size + 1);
    while (at < all.size && !strchr(":=[,", all.data[at]))
        at++;
    for (at++; at < all.size; at++)
        if (!strchr(" \n", all.data[at]))
            return (Text){all.data + at, value_size((Text){all.data + at, all.size - at})};
    return (Text){all.data, 0};
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    Text all = {(const char *)bytes, size}, old = pick_value(all, &seed);
    Text value = rand_r(&seed) % 3
                     ? text_of(awkward_values[rand_r(&seed) % COUNT_OF(awkward_values)])
                     : pick_value(all, &seed);
    char copy[128];
    if (rand_r(&seed) % 2 || old.size == 0 || value.size > sizeof copy ||
        size - old.size + value.size > capacity)
        return LLVMFuzzerMutate(bytes, size, capacity);
    size_t start = (size_t)(old.data - all.data);
    memcpy(copy, value.data, value.size);
    memmove(bytes + start + value.size, old.data + old.size, size - start - old.size);
    memcpy(bytes + start, copy, value.size);
    return size - old.size + value.size;
}
