// Turns a tokenizer.json's normalizer and pre-tokenizer into steps.
#include "tokenizer/steps.h"

#include "base/numbers.h"
#include "tokenizer/utf8.h"

typedef struct {
    Arena *arena;
    Steps *steps;
    bool opening_moved; // a step so far may have added to, cut or split the start of the text
} Reader;

static bool add_step(Reader *reader, Step step, Error *error) {
    if (reader->steps->count == MOST_STEPS)
        return BAD_INPUT(error, "more than %d steps are not supported", MOST_STEPS);
    reader->steps->items[reader->steps->count++] = step;
    reader->opening_moved |= step.kind != STEP_NFC;
    return true;
}

static bool add_split(Reader *reader, const char *source, SplitBehavior behavior, Error *error) {
    Step step = {STEP_SPLIT, .behavior = behavior};
    return pattern_compile(reader->arena, text_of(source), &step.pattern, error) &&
           add_step(reader, step, error);
}

static bool read_normalizer(void *context, const Value *part, Text type, Error *error) {
    Step step = {STEP_NFC};
    if (text_is(type, "Prepend")) {
        step = (Step){STEP_PREPEND, .prepend = PREPEND_ALWAYS};
        TRY(part_text(part, "prepend", &step.to, error));
    } else if (text_is(type, "Replace")) {
        step.kind = STEP_REPLACE;
        TRY(part_replacement(part, &step.from, &step.to, error));
    } else if (!text_is(type, "NFC")) {
        return UNSUPPORTED_TYPE(error);
    }
    return add_step(context, step, error);
}

static bool read_byte_level(Reader *reader, const Value *part, Error *error) {
    static const char gpt2_words[] =
        "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
    bool add_prefix_space = true, use_regex = true;
    TRY(field_bool(part, "add_prefix_space", &add_prefix_space, error) &&
        field_bool(part, "use_regex", &use_regex, error));
    Step prepend = {STEP_PREPEND, .to = text_of(" "), .prepend = PREPEND_IF_ABSENT};
    return (!add_prefix_space || add_step(reader, prepend, error)) &&
           (!use_regex || add_split(reader, gpt2_words, MATCHES_ISOLATED, error)) &&
           add_step(reader, (Step){STEP_BYTE_LEVEL}, error);
}

static bool read_behavior(const Value *part, SplitBehavior *behavior, Error *error) {
    static const char *const names[] = {
        [MATCHES_ISOLATED] = "Isolated",
        [MATCHES_REMOVED] = "Removed",
        [MATCHES_JOIN_PREVIOUS] = "MergedWithPrevious",
        [MATCHES_JOIN_NEXT] = "MergedWithNext",
        [MATCHES_CONTIGUOUS] = "Contiguous",
    };
    Text name;
    TRY(part_text(part, "behavior", &name, error));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (text_is(name, names[i])) {
            *behavior = (SplitBehavior)i;
            return true;
        }
    }
    return BAD_INPUT(error, "behavior \"%.*s\" is not supported", SHOWN(name));
}

static bool read_split(Reader *reader, const Value *part, Error *error) {
    const Value *pattern = value_find(part, "pattern");
    bool literal = value_find(pattern, "String") != NULL;
    Step step = {STEP_SPLIT};
    Text source;
    return part_text(pattern, literal ? "String" : "Regex", &source, error) &&
           (literal ? pattern_literal : pattern_compile)(reader->arena, source, &step.pattern,
                                                         error) &&
           read_behavior(part, &step.behavior, error) &&
           field_bool(part, "invert", &step.invert, error) && add_step(reader, step, error);
}

static bool read_digits(Reader *reader, const Value *part, Error *error) {
    bool individual = false;
    return field_bool(part, "individual_digits", &individual, error) &&
           add_split(reader, "\\p{N}", individual ? MATCHES_ISOLATED : MATCHES_CONTIGUOUS, error);
}

static bool read_metaspace(Reader *reader, const Value *part, Error *error) {
    Step prepend = {STEP_PREPEND}, split = {STEP_SPLIT, .behavior = MATCHES_JOIN_NEXT};
    bool splits = true;
    TRY(part_metaspace(part, &prepend.to, &prepend.prepend, error) &&
        field_bool(part, "split", &splits, error));
    // The tokenizers library would decide by offsets into the original text, which steps lack.
    if (prepend.prepend == PREPEND_IF_OPENING && reader->opening_moved)
        return BAD_INPUT(error, "prepend_scheme \"first\" after another step is not supported");
    TRY(add_step(reader, (Step){STEP_REPLACE, text_of(" "), prepend.to}, error) &&
        add_step(reader, prepend, error));
    return !splits || (pattern_literal(reader->arena, prepend.to, &split.pattern, error) &&
                       add_step(reader, split, error));
}

static bool read_pre_tokenizer(void *context, const Value *part, Text type, Error *error) {
    if (text_is(type, "ByteLevel"))
        return read_byte_level(context, part, error);
    if (text_is(type, "Split"))
        return read_split(context, part, error);
    if (text_is(type, "Digits"))
        return read_digits(context, part, error);
    if (text_is(type, "Metaspace"))
        return read_metaspace(context, part, error);
    return UNSUPPORTED_TYPE(error);
}

bool steps_read(Arena *arena, const Value *root, Steps *normalizer, Steps *pre_tokenizer,
                Error *error) {
    Reader reader = {arena, normalizer};
    TRY(parts_read(root, "normalizer", "normalizers", read_normalizer, &reader, error));
    reader.steps = pre_tokenizer;
    return parts_read(root, "pre_tokenizer", "pretokenizers", read_pre_tokenizer, &reader, error);
}
