// What the JSON and TOML shims share: building a Value tree in an arena.
#pragma once

extern "C" {
#include "base/numbers.h"
#include "base/value.h"
}

#include <new>
#include <string_view>

// Throws std::bad_alloc when the arena fails.
class ValueBuilder {
  public:
    ValueBuilder(Arena *owner, Error *failure) : arena(owner), error(failure) {}

    Value *values(size_t count) {
        return static_cast<Value *>(take(count * sizeof(Value)));
    }

    Text text(std::string_view view) {
        char *copy = static_cast<char *>(take(view.size() + 1));
        view.copy(copy, view.size());
        return {copy, view.size()};
    }

    void set_string(Value &value, std::string_view view) {
        value.kind = VALUE_STRING;
        value.text = text(view);
    }

    Value *set_items(Value &value, ValueKind kind, size_t count) {
        value.kind = kind;
        value.count = count;
        return value.items = values(count);
    }

    static void set_integer(Value &value, int64_t number) {
        value.kind = VALUE_INTEGER;
        value.negative = number < 0;
        value.magnitude = value.negative ? 0 - uint64_t(number) : uint64_t(number);
    }

  private:
    // A vocabulary has a million small nodes, so they share blocks that double in size.
    void *take(size_t bytes) {
        bytes = ROUND_UP(bytes, alignof(Value));
        if (bytes > left) {
            block_size = MIN(2 * block_size, size_t{1} << 20);
            left = MAX(bytes, block_size);
            if (!ALLOC(arena, next, left, error))
                throw std::bad_alloc();
        }
        left -= bytes;
        next += bytes;
        return next - bytes;
    }

    Arena *arena;
    Error *error;
    char *next = nullptr;
    size_t left = 0, block_size = 256;
};
