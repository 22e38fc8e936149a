#include "tokenizer/steps.h"

#include "tokenizer/byte_level.h"
#include "tokenizer/nfc.h"
#include "tokenizer/utf8.h"

// One step at work.
typedef struct {
    const Step *step;
    Sink next;
    Buffer *rewritten;
    Matcher *matcher;
} Stage;

void append_replaced(Text text, Text from, Text to, Buffer *out) {
    for (const char *found; (found = memmem(text.data, text.size, from.data, from.size));) {
        size_t before = (size_t)(found - text.data);
        buffer_append(out, text.data, before);
        buffer_append(out, to.data, to.size);
        text = text_slice(text, before + from.size, text.size);
    }
    buffer_append(out, text.data, text.size);
}

static bool prepends(const Step *step, Text text, bool opening) {
    if (step->prepend == PREPEND_NEVER || (step->prepend == PREPEND_IF_OPENING && !opening))
        return false;
    return step->prepend == PREPEND_ALWAYS || !text_equal(utf8_at(text, 0), step->to);
}

static bool rewrite(void *context, Text text, bool opening, Error *error) {
    const Stage *stage = context;
    const Step *step = stage->step;
    Buffer *out = stage->rewritten;
    buffer_clear(out);
    if (step->kind == STEP_NFC) {
        nfc_append(text, out);
    } else if (step->kind == STEP_REPLACE) {
        append_replaced(text, step->from, step->to, out);
    } else if (step->kind == STEP_BYTE_LEVEL) {
        byte_level_encode(text, out);
    } else {
        buffer_append(out, step->to.data, prepends(step, text, opening) ? step->to.size : 0);
        buffer_append(out, text.data, text.size);
    }
    return buffer_check(out, error) && sink_take(stage->next, buffer_text(out), opening, error);
}

// A split walks over segments, which are matches and the gaps between them, and joins some of
// them into one piece.
typedef struct {
    const Stage *stage;
    Text text;
    bool opening;
    Span piece;
    bool after_match;
} Split;

static bool joins(SplitBehavior behavior, bool left_matches, bool right_matches) {
    switch (behavior) {
    case MATCHES_JOIN_PREVIOUS:
        return !left_matches && right_matches;
    case MATCHES_JOIN_NEXT:
        return left_matches && !right_matches;
    case MATCHES_CONTIGUOUS:
        return left_matches == right_matches;
    default:
        return false;
    }
}

static bool end_piece(Split *split, Error *error) {
    Span piece = split->piece;
    split->piece.begin = piece.end;
    if (split->after_match && split->stage->step->behavior == MATCHES_REMOVED)
        return true;
    return sink_take(split->stage->next, text_slice(split->text, piece.begin, piece.end),
                     split->opening && piece.begin == 0, error);
}

static bool add_segment(Split *split, size_t end, bool matches, Error *error) {
    if (end == split->piece.end)
        return true;
    if (!joins(split->stage->step->behavior, split->after_match, matches))
        TRY(end_piece(split, error));
    split->piece.end = end;
    split->after_match = matches;
    return true;
}

static bool split_text(void *context, Text text, bool opening, Error *error) {
    const Stage *stage = context;
    const Step *step = stage->step;
    Split split = {stage, text, opening};
    while (split.piece.end < text.size) {
        Span match;
        TRY(pattern_find(step->pattern, stage->matcher, text, split.piece.end, &match, error) &&
            add_segment(&split, match.begin, step->invert, error) &&
            add_segment(&split, match.end, !step->invert, error));
    }
    return end_piece(&split, error);
}

bool steps_sink(Arena *arena, const Steps *steps, Sink next, Sink *sink, Error *error) {
    Stage *stages;
    Matcher *matcher = matcher_new(arena, error);
    TRY(matcher && ALLOC(arena, stages, (size_t)steps->count, error));
    for (int i = steps->count; i-- > 0;) {
        stages[i] = (Stage){&steps->items[i], next, buffer_new(arena, error), matcher};
        TRY(stages[i].rewritten);
        next = (Sink){steps->items[i].kind == STEP_SPLIT ? split_text : rewrite, &stages[i]};
    }
    *sink = next;
    return true;
}
