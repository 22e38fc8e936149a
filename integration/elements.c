#include "integration/elements.h"

#include "base/files.h"
#include "base/numbers.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    const Witness *witness;
    int first_row, first_col;
    Tensor tensor;
} Piece;

static bool take_piece(Arena *arena, Text *rest, Piece *piece, Error *error) {
    const Value *header;
    Text dtype = text_of("");
    int rows = 0, cols = 0;
    TRY(json_parse(arena, text_take_line(rest), &header, error) &&
        field_text(header, "dtype", &dtype, error) &&
        field_int(header, "first_row", 0, INT_MAX / 2, &piece->first_row, error) &&
        field_int(header, "first_col", 0, INT_MAX / 2, &piece->first_col, error) &&
        field_int(header, "rows", 0, INT_MAX / 2, &rows, error) &&
        field_int(header, "cols", 0, INT_MAX / 2, &cols, error));
    if (!text_is(dtype, "f32") && !text_is(dtype, "bf16"))
        return BAD_INPUT(error, "dtype must be f32 or bf16");
    piece->tensor = tensor_dense((void *)rest->data,
                                 text_is(dtype, "f32") ? FORMAT_F32 : FORMAT_BF16, rows, cols);
    size_t bytes = (size_t)rows * tensor_row_bytes(piece->tensor);
    if (bytes > rest->size)
        return BAD_INPUT(error, "it ends inside a piece");
    *rest = (Text){rest->data + bytes, rest->size - bytes};
    return true;
}

static bool read_pieces(Arena *arena, const Comparison *comparison, const Witness *witness,
                        Buffer *pieces, Error *error) {
    const char *path = arena_printf(arena, error, "%s/values-%d.bin",
                                    comparison->sources[witness->side].folder, witness->file->rank);
    Text rest = {0};
    TRY(path && (!path_exists(path) || file_read(arena, path, &rest, error)));
    while (rest.size > 0) {
        Piece piece = {witness};
        if (!take_piece(arena, &rest, &piece, error))
            return IN_CONTEXT(error, "%s", path);
        buffer_append(pieces, &piece, sizeof piece);
    }
    return buffer_check(pieces, error);
}

static ElementValue element_at(const Piece *piece, int row, int col) {
    ElementValue element = {piece->witness->file->rank, .place = piece->witness->file->place};
    memcpy(&element.bits, tensor_at(piece->tensor, row - piece->first_row, col - piece->first_col),
           format_size(piece->tensor.format));
    uint32_t widened = piece->tensor.format == FORMAT_F32 ? element.bits : element.bits << 16;
    memcpy(&element.value, &widened, sizeof widened);
    return element;
}

// Counts the representable numbers from zero, with the sign.
static int64_t ordinal(uint32_t bits, Format format) {
    uint32_t sign = format == FORMAT_F32 ? 1U << 31 : 1U << 15;
    return bits & sign ? -(int64_t)(bits ^ sign) : (int64_t)bits;
}

static Range overlap(int first, int count, int other_first, int other_count) {
    return (Range){MAX(first, other_first), MIN(first + count, other_first + other_count)};
}

static WrongElement compare_pieces(const Piece *suspect, const Piece *sound) {
    WrongElement wrong = {.format = suspect->tensor.format};
    Range rows =
        overlap(suspect->first_row, suspect->tensor.rows, sound->first_row, sound->tensor.rows);
    Range cols =
        overlap(suspect->first_col, suspect->tensor.cols, sound->first_col, sound->tensor.cols);
    for (int row = rows.begin; row < rows.end; row++)
        for (int col = cols.begin; col < cols.end; col++) {
            ElementValue found = element_at(suspect, row, col);
            ElementValue expected = element_at(sound, row, col);
            wrong.compared++;
            if (found.bits == expected.bits || (isnan(found.value) && isnan(expected.value)) ||
                wrong.differing++ > 0)
                continue;
            wrong.row = row;
            wrong.col = col;
            wrong.found = found;
            wrong.expected = expected;
        }
    wrong.finding = wrong.differing  ? ELEMENTS_DIFFER
                    : wrong.compared ? ELEMENTS_ALIKE
                                     : ELEMENTS_UNKNOWN;
    wrong.ulps = isnan(wrong.found.value) || isnan(wrong.expected.value)
                     ? -1
                     : llabs(ordinal(wrong.found.bits, wrong.format) -
                             ordinal(wrong.expected.bits, wrong.format));
    return wrong;
}

// With no majority, ranks are held against lower ones.
static bool is_held_against(const Comparison *comparison, const Witness *suspect,
                            const Witness *sound) {
    if (!comparison->has_majority)
        return sound < suspect;
    return suspect->odd && !sound->odd;
}

static bool comes_first(const WrongElement *a, const WrongElement *b) {
    if (a->finding != b->finding)
        return a->finding > b->finding;
    return a->row != b->row ? a->row < b->row : a->col < b->col;
}

static bool search(Arena *arena, const Comparison *comparison, WrongElement *first, Error *error) {
    Buffer *list = buffer_new(arena, error);
    TRY(list);
    for (int i = 0; i < comparison->witness_count; i++)
        TRY(read_pieces(arena, comparison, &comparison->witnesses[i], list, error));
    const Piece *pieces = (const Piece *)list->data;
    size_t count = list->size / sizeof *pieces;
    const Witness *last_wrong = NULL; // a rank's pieces are next to each other
    int wrong_ranks = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++) {
            const Piece *suspect = &pieces[i], *sound = &pieces[j];
            if (!is_held_against(comparison, suspect->witness, sound->witness) ||
                suspect->tensor.format != sound->tensor.format)
                continue;
            WrongElement wrong = compare_pieces(suspect, sound);
            wrong.found.trace = comparison->sources[suspect->witness->side].label;
            wrong.expected.trace = comparison->sources[sound->witness->side].label;
            if (comes_first(&wrong, first))
                *first = wrong;
            if (wrong.finding == ELEMENTS_DIFFER && suspect->witness != last_wrong) {
                last_wrong = suspect->witness;
                wrong_ranks++;
            }
        }
    first->wrong_ranks = comparison->has_majority ? wrong_ranks : 0;
    return true;
}

bool elements_compare(const Comparison *comparison, WrongElement *element, Error *error) {
    *element = (WrongElement){ELEMENTS_UNKNOWN};
    Arena scratch = {0};
    bool searched = search(&scratch, comparison, element, error);
    arena_release(&scratch);
    return searched;
}
