// A first pass tallies every record. Only if something is wrong does a second one fetch what each
// rank says at that place.
#include "integration/compare.h"

#include "base/numbers.h"
#include "integration/record_table.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    Arena *arena;
    Comparison *comparison;
    RecordTable *table;
    int readable_files;
    const Tally *first;
    size_t expected[GRID_COLUMNS], seen[GRID_COLUMNS]; // records: in all, and in this file
    Witness *witness;                                  // whose file is being read
    int file_number;
} Survey;

static bool is_left_out(const Survey *survey, const Record *record) {
    return record->step < survey->comparison->sources[survey->witness->side].first_step;
}

// The Boyer-Moore majority vote. Where the reference has a record, it alone votes.
static void vote(Tally *tally, uint64_t fingerprint, int side) {
    tally->differs |= tally->holders++ > 0 && fingerprint != tally->leader;
    tally->in_reference |= side == REFERENCE;
    if (side == SUBJECT && tally->in_reference)
        return;
    if (tally->lead == 0)
        tally->leader = fingerprint;
    tally->lead += fingerprint == tally->leader ? 1 : -1;
}

static void note_loss(const Survey *survey, const Record *record) {
    const Value *value = record->value;
    if (survey->witness != comparison_subject(survey->comparison, 0) || !value ||
        record->sequence != 0 || !text_is(record->name, "loss"))
        return;
    LossPoint point = {record->step, value->real};
    if (value->kind == VALUE_INTEGER)
        point.loss = value->negative ? -(double)value->magnitude : (double)value->magnitude;
    if (value->kind == VALUE_INTEGER || value->kind == VALUE_REAL)
        buffer_append(survey->comparison->losses, &point, sizeof point);
}

static bool tally_record(void *context, const Record *record, Error *error) {
    Survey *survey = context;
    Tally *tally;
    if (is_left_out(survey, record))
        return true;
    TRY(record_table_add(survey->table, tally_key(record->sequence, record->step, record->name),
                         &tally, error));
    if (tally->last_file == survey->file_number) {
        flaw_note(survey->witness->file->flaw, "a duplicate record: step %d, seq %d, %s",
                  record->step, record->sequence, record->name.data);
        return true;
    }
    tally->last_file = survey->file_number;
    vote(tally, record->fingerprint, survey->witness->side);
    note_loss(survey, record);
    return true;
}

static bool read_witness(Survey *survey, Witness *witness, RecordVisitor visit, Error *error) {
    survey->witness = witness;
    survey->file_number++;
    return rank_file_read(witness->file, visit, survey, error);
}

// These three follow from each other, in whatever order a file lists them.
static const Tally *earliest_cause(const RecordTable *table, const Tally *tally) {
    static const char *const chain[] = {"residual", "logits", "token"};
    const Tally *cause = NULL;
    for (size_t i = 0; i < COUNT_OF(chain); i++) {
        const Tally *link = record_table_find(
            table, tally_key(tally->key.sequence, tally->key.step, text_of(chain[i])));
        if (!cause && link && link->differs)
            cause = link;
        if (link == tally)
            return cause;
    }
    return tally;
}

// Causal order is by step, and within a step the order of the file.
static void find_first(Survey *survey) {
    Comparison *comparison = survey->comparison;
    const Tally *differing = NULL, *missing = NULL;
    comparison->records = survey->table->count;
    comparison->first_step = comparison->records ? INT_MAX : 0;
    for (size_t i = 0; i < comparison->records; i++) {
        const Tally *tally = record_table_at(survey->table, i);
        int step = tally->key.step;
        comparison->first_step = MIN(comparison->first_step, step);
        comparison->last_step = MAX(comparison->last_step, step);
        if (tally->differs && (!differing || step < differing->key.step))
            differing = tally;
        if (tally->holders < survey->readable_files && (!missing || step < missing->key.step))
            missing = tally;
    }
    survey->first = differing ? earliest_cause(survey->table, differing) : missing;
    comparison->finding = differing ? TRACES_DIFFER : missing ? TRACES_INCOMPLETE : TRACES_EQUAL;
}

static void place_first(const Survey *survey) {
    Comparison *comparison = survey->comparison;
    comparison->sequence = survey->first->key.sequence;
    comparison->step = survey->first->key.step;
    uint64_t token = tally_key(0, 0, text_of("token")).name;
    int *found = &comparison->first_token_step;
    for (size_t i = 0; i < comparison->records; i++) {
        const Tally *tally = record_table_at(survey->table, i);
        if (tally->differs && tally->key.name == token &&
            tally->key.sequence == comparison->sequence && (*found < 0 || tally->key.step < *found))
            *found = tally->key.step;
    }
    comparison->text_step = *found >= 0 ? *found : comparison->step;
}

static int column_of(const Comparison *comparison, int step) {
    return (step - comparison->first_step) / comparison->steps_per_cell;
}

static void lay_out_grid(Survey *survey) {
    Comparison *comparison = survey->comparison;
    comparison->steps_per_cell =
        (comparison->last_step - comparison->first_step) / GRID_COLUMNS + 1;
    comparison->columns = column_of(comparison, comparison->last_step) + 1;
    for (size_t i = 0; i < comparison->records; i++)
        survey->expected[column_of(comparison, record_table_at(survey->table, i)->key.step)]++;
    for (int i = 0; i < comparison->witness_count; i++)
        for (int column = 0; column < comparison->columns; column++)
            comparison->witnesses[i].cells[column] =
                survey->expected[column] ? CELL_AGREES : CELL_UNUSED;
}

// With no more digits than it takes to tell the number from its neighbours.
static void write_real(Buffer *out, double number) {
    char digits[32];
    for (int precision = 9; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, number);
        if (strtod(digits, NULL) == number)
            break;
    }
    buffer_printf(out, "%s", digits);
}

static void write_value(Buffer *out, const Value *value) {
    enum { MOST_ITEMS = 8, MOST_BYTES = 120 };
    if (value->kind == VALUE_INTEGER)
        buffer_printf(out, "%s%" PRIu64, value->negative ? "-" : "", value->magnitude);
    else if (value->kind == VALUE_REAL)
        write_real(out, value->real);
    else if (value->kind == VALUE_STRING)
        buffer_printf(out, "\"%.*s\"", MOST_BYTES, value->text.data);
    else if (value->kind == VALUE_BOOL || value->kind == VALUE_NULL)
        buffer_printf(out, value->kind == VALUE_NULL ? "null" : value->flag ? "true" : "false");
    if (value->kind != VALUE_LIST && value->kind != VALUE_TABLE)
        return;
    buffer_printf(out, "[");
    for (size_t i = 0; i < MIN(value->count, (size_t)MOST_ITEMS); i++) {
        buffer_printf(out, "%s", i ? ", " : "");
        if (value->kind == VALUE_TABLE)
            buffer_printf(out, "%.*s: ", MOST_BYTES, value->items[i].key.data);
        write_value(out, &value->items[i]);
    }
    buffer_printf(out, value->count > MOST_ITEMS ? ", ...]" : "]");
}

static bool keep_first(const Survey *survey, const Record *record, Error *error) {
    Buffer *value = buffer_new(survey->arena, error), *name = buffer_new(survey->arena, error);
    TRY(value && name);
    if (record->value)
        write_value(value, record->value);
    if (record->digest)
        buffer_printf(value, record->value ? " (%.120s)" : "%.120s", record->digest->text.data);
    buffer_append(name, record->name.data, record->name.size);
    survey->comparison->name = buffer_text(name);
    survey->witness->value = buffer_text(value).data;
    survey->witness->fingerprint = record->fingerprint;
    return buffer_check(value, error) && buffer_check(name, error);
}

// A token that has no text is shown as its id.
static bool keep_token(const Survey *survey, const Record *record, Error *error) {
    int64_t offset = (int64_t)record->step - survey->comparison->text_step;
    if (record->sequence != survey->comparison->sequence || offset < -TOKENS_AROUND ||
        offset > TOKENS_AROUND || !text_is(record->name, "token"))
        return true;
    Buffer *shown = buffer_new(survey->arena, error);
    TRY(shown);
    buffer_append(shown, record->text.data, record->text.size);
    if (shown->size == 0 && record->value) {
        buffer_printf(shown, "<");
        write_value(shown, record->value);
        buffer_printf(shown, ">");
    }
    survey->witness->tokens[offset + TOKENS_AROUND] = buffer_text(shown);
    return buffer_check(shown, error);
}

static bool inspect_record(void *context, const Record *record, Error *error) {
    Survey *survey = context;
    Tally *tally =
        record_table_find(survey->table, tally_key(record->sequence, record->step, record->name));
    if (!tally || is_left_out(survey, record) || tally->last_file == survey->file_number)
        return true;
    tally->last_file = survey->file_number;
    int column = column_of(survey->comparison, record->step);
    survey->seen[column]++;
    if (record->fingerprint != tally->leader || tally->lead == 0)
        survey->witness->cells[column] = CELL_DIFFERS;
    return (tally != survey->first || keep_first(survey, record, error)) &&
           (!survey->first || keep_token(survey, record, error));
}

static bool inspect_witness(Survey *survey, Witness *witness, Error *error) {
    memset(survey->seen, 0, sizeof survey->seen);
    TRY(read_witness(survey, witness, inspect_record, error));
    for (int column = 0; column < GRID_COLUMNS; column++)
        if (survey->seen[column] < survey->expected[column])
            witness->cells[column] = MAX(witness->cells[column], CELL_MISSING);
    return true;
}

// The value held by more of the first `count` witnesses than any other, and by how many.
static int commonest(const Comparison *comparison, int count, uint64_t *fingerprint) {
    const Witness *witnesses = comparison->witnesses;
    int most = 0;
    bool tied = false;
    for (int i = 0; i < count && most <= count - i; i++) {
        int holders = 0;
        for (int j = i; j < count && witnesses[i].value; j++)
            holders += witnesses[j].value && witnesses[j].fingerprint == witnesses[i].fingerprint;
        tied = holders == most || (tied && holders < most);
        if (holders > most)
            *fingerprint = witnesses[i].fingerprint;
        most = MAX(most, holders);
    }
    return tied ? 0 : most;
}

// A reference whose ranks agree is right. Otherwise the majority of all ranks is.
static void mark_odd_values(Comparison *comparison) {
    int references = comparison->folders[REFERENCE].world_size;
    uint64_t right = 0;
    comparison->has_majority =
        (references > 0 && commonest(comparison, references, &right) == references) ||
        commonest(comparison, comparison->witness_count, &right) > 0;
    for (int i = 0; i < comparison->witness_count; i++) {
        Witness *witness = &comparison->witnesses[i];
        witness->odd =
            witness->value && (!comparison->has_majority || witness->fingerprint != right);
    }
}

// With no flaw to explain it, a record that few ranks of one run have is theirs to answer for.
static void mark_odd_files(const Survey *survey, bool flawed) {
    Comparison *comparison = survey->comparison;
    bool extra = !flawed && survey->first && !comparison->sources[REFERENCE].folder &&
                 2 * survey->first->holders < survey->readable_files;
    comparison->has_majority = true;
    for (int i = 0; i < comparison->witness_count; i++) {
        Witness *witness = &comparison->witnesses[i];
        witness->odd = witness->file->flaw[0] || (survey->first && extra == !!witness->value);
    }
}

static bool has_flaw(const Comparison *comparison) {
    bool flawed = comparison->folders[SUBJECT].flaw[0] || comparison->folders[REFERENCE].flaw[0];
    for (int i = 0; i < comparison->witness_count; i++)
        flawed |= comparison->witnesses[i].file->flaw[0] != '\0';
    return flawed;
}

static bool call_witnesses(Arena *arena, Comparison *comparison, Error *error) {
    TraceFolder *folders = comparison->folders;
    for (int side = SUBJECT; side <= REFERENCE; side++)
        TRY(!comparison->sources[side].folder ||
            trace_folder_open(arena, comparison->sources[side].folder, &folders[side], error));
    TRY(ALLOC(arena, comparison->witnesses,
              folders[SUBJECT].world_size + folders[REFERENCE].world_size, error));
    for (int side = REFERENCE; side >= SUBJECT; side--)
        for (int rank = 0; rank < folders[side].world_size; rank++)
            comparison->witnesses[comparison->witness_count++] =
                (Witness){side, &folders[side].ranks[rank]};
    return true;
}

static bool run_survey(Survey *survey, Error *error) {
    Comparison *comparison = survey->comparison;
    for (int i = 0; i < comparison->witness_count; i++) {
        survey->readable_files += comparison->witnesses[i].file->readable;
        TRY(read_witness(survey, &comparison->witnesses[i], tally_record, error));
    }
    if (survey->table->count == 0 && !has_flaw(comparison))
        flaw_note(comparison->folders[SUBJECT].flaw, "no records from step %d on",
                  comparison->sources[SUBJECT].first_step);
    find_first(survey);
    lay_out_grid(survey);
    bool flawed = has_flaw(comparison);
    if (!survey->first && !flawed)
        return true;
    comparison->finding = MAX(comparison->finding, TRACES_INCOMPLETE);
    if (survey->first)
        place_first(survey);
    for (int i = 0; i < comparison->witness_count; i++)
        TRY(inspect_witness(survey, &comparison->witnesses[i], error));
    if (comparison->finding == TRACES_DIFFER)
        mark_odd_values(comparison);
    else
        mark_odd_files(survey, flawed);
    return true;
}

bool compare_traces(Arena *arena, TraceSource subject, TraceSource reference,
                    Comparison *comparison, Error *error) {
    *comparison = (Comparison){.sources = {subject, reference},
                               .first_token_step = -1,
                               .losses = buffer_new(arena, error)};
    Arena scratch = {0};
    Survey survey = {arena, comparison};
    bool compared = comparison->losses && call_witnesses(arena, comparison, error) &&
                    record_table_open(&scratch, &survey.table, error) &&
                    run_survey(&survey, error) && buffer_check(comparison->losses, error);
    arena_release(&scratch);
    return compared;
}

bool comparison_ranks_disagree(const Comparison *comparison) {
    const Witness *first = comparison_subject(comparison, 0);
    for (int rank = 1; rank < comparison->folders[SUBJECT].world_size; rank++)
        if (comparison_subject(comparison, rank)->fingerprint != first->fingerprint)
            return true;
    return false;
}

bool comparison_same_place(const Comparison *a, const Comparison *b) {
    return a->finding == TRACES_DIFFER && b->finding == TRACES_DIFFER &&
           a->sequence == b->sequence && a->step == b->step && text_equal(a->name, b->name);
}
