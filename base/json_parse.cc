// simdjson behind json_parse.
#include <simdjson.h>

#include "base/value_builder.hh"

namespace {

using simdjson::dom::element_type;

// The parser's own size() saturates at 2^24 items.
template <class Container> size_t count_items(const Container &container) {
    size_t count = 0;
    for (auto item = container.begin(); item != container.end(); ++item)
        count++;
    return count;
}

void convert(ValueBuilder &builder, simdjson::dom::element element, Value &value) {
    switch (element.type()) {
    case element_type::BOOL:
        value.kind = VALUE_BOOL;
        value.flag = bool(element);
        break;
    case element_type::INT64:
        ValueBuilder::set_integer(value, int64_t(element));
        break;
    case element_type::UINT64:
        value.kind = VALUE_INTEGER;
        value.magnitude = uint64_t(element);
        break;
    case element_type::DOUBLE:
        value.kind = VALUE_REAL;
        value.real = double(element);
        break;
    case element_type::STRING:
        builder.set_string(value, std::string_view(element));
        break;
    case element_type::ARRAY: {
        simdjson::dom::array array(element);
        Value *item = builder.set_items(value, VALUE_LIST, count_items(array));
        for (simdjson::dom::element child : array)
            convert(builder, child, *item++);
        break;
    }
    case element_type::OBJECT: {
        simdjson::dom::object object(element);
        Value *item = builder.set_items(value, VALUE_TABLE, count_items(object));
        for (simdjson::dom::key_value_pair member : object) {
            item->key = builder.text(member.key);
            convert(builder, member.value, *item++);
        }
        break;
    }
    default:
        value.kind = VALUE_NULL;
    }
}

} // namespace

bool json_parse(Arena *arena, Text text, const Value **root, Error *error) try {
    text = text_without_byte_order_mark(text);
    simdjson::dom::parser parser;
    simdjson::dom::element element;
    simdjson::error_code code = parser.parse(text.data, text.size).get(element);
    if (code == simdjson::MEMALLOC)
        throw std::bad_alloc();
    if (code != simdjson::SUCCESS)
        return json_check_syntax(text, error) &&
               BAD_INPUT(error, "not valid JSON: %s", simdjson::error_message(code));
    ValueBuilder builder(arena, error);
    Value *value = builder.values(1);
    convert(builder, element, *value);
    *root = value;
    return true;
} catch (const std::exception &) {
    return BROKEN(error, "out of memory while reading %zu bytes of JSON", text.size);
}
