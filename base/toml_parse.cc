// toml++ behind toml_parse.
#include <toml++/toml.h>

#include "base/value_builder.hh"

namespace {

void convert(ValueBuilder &builder, const toml::node &node, Value &value) {
    if (const auto *table = node.as_table()) {
        Value *item = builder.set_items(value, VALUE_TABLE, table->size());
        for (const auto &[key, child] : *table) {
            item->key = builder.text(key.str());
            convert(builder, child, *item++);
        }
    } else if (const auto *array = node.as_array()) {
        Value *item = builder.set_items(value, VALUE_LIST, array->size());
        for (const toml::node &child : *array)
            convert(builder, child, *item++);
    } else if (const auto *string = node.as_string()) {
        builder.set_string(value, string->get());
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

} // namespace

bool toml_parse(Arena *arena, Text text, const Value **root, Error *error) try {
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
