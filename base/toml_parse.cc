// toml++ behind toml_parse.
#include <algorithm>
#include <toml++/toml.h>

#include "base/value_builder.hh"

namespace {

// Settings become C strings, which a NUL would cut short.
std::string_view without_nul(std::string_view text, const toml::node &node) {
    if (text.find('\0') != std::string_view::npos)
        throw toml::parse_error("no key or setting takes a NUL character", node.source());
    return text;
}

void convert(ValueBuilder &builder, const toml::node &node, Value &value) {
    if (const auto *table = node.as_table()) {
        Value *item = builder.set_items(value, VALUE_TABLE, table->size());
        for (const auto &[key, child] : *table) {
            item->key = builder.text(without_nul(key.str(), child));
            convert(builder, child, *item++);
        }
    } else if (const auto *array = node.as_array()) {
        Value *item = builder.set_items(value, VALUE_LIST, array->size());
        for (const toml::node &child : *array)
            convert(builder, child, *item++);
    } else if (const auto *string = node.as_string()) {
        builder.set_string(value, without_nul(string->get(), node));
    } else if (const auto *integer = node.as_integer()) {
        ValueBuilder::set_integer(value, integer->get());
    } else if (const auto *real = node.as_floating_point()) {
        value.kind = VALUE_REAL;
        value.real = real->get();
    } else if (const auto *flag = node.as_boolean()) {
        value.kind = VALUE_BOOL;
        value.flag = flag->get();
    } else {
        throw toml::parse_error("no setting takes a date or a time", node.source());
    }
}

// The offset of the last byte of the comment or string that starts at `at`.
size_t end_of_quoted(std::string_view text, size_t at) {
    char mark = text[at];
    if (mark == '#')
        return MIN(text.find('\n', at), text.size()) - 1;
    std::string triple(3, mark);
    size_t marks = text.compare(at, 3, triple) == 0 ? 3 : 1;
    for (at += marks; at < text.size() && text.compare(at, marks, triple, 0, marks) != 0; at++)
        at += mark == '"' && text[at] == '\\';
    return marks == 1 ? at : MIN(text.find_first_not_of(mark, at), text.size()) - 1;
}

// toml++ limits the depth of values but not of dotted keys, through which it then recurses.
bool check_key_depth(std::string_view text, Error *error) {
    const int most_parts = 16;
    int parts = 1;
    for (size_t at = 0; at < text.size(); at++) {
        if (text[at] == '#' || text[at] == '"' || text[at] == '\'')
            at = end_of_quoted(text, at);
        else if (text[at] == '=' || text[at] == ',' || text[at] == '\n')
            parts = 1;
        else if (text[at] == '.' && ++parts > most_parts)
            return BAD_INPUT(error, "not valid TOML at line %td: a key has more than %d parts",
                             std::count(text.begin(), text.begin() + at, '\n') + 1, most_parts);
    }
    return true;
}

} // namespace

bool toml_parse(Arena *arena, Text text, const Value **root, Error *error) try {
    TRY(check_key_depth({text.data, text.size}, error));
    ValueBuilder builder(arena, error);
    Value *value = builder.values(1);
    convert(builder, toml::parse(std::string_view(text.data, text.size)), *value);
    *root = value;
    return true;
} catch (const toml::parse_error &failure) {
    return BAD_INPUT(error, "not valid TOML at line %u: %s", failure.source().begin.line,
                     failure.what());
} catch (const std::exception &) {
    return BROKEN(error, "out of memory while reading %zu bytes of TOML", text.size);
}
