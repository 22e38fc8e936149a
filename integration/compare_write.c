#include "integration/compare_write.h"

#include "base/json_write.h"
#include "base/numbers.h"
#include "integration/escape.h"

enum { MOST_CAMPS = 8, MOST_FLAWS = 4, MOST_PLACES = 3 };

// Whether a witness belongs to the group that `model` stands for.
typedef bool (*Alike)(const Witness *witness, const Witness *model);

static bool same_value(const Witness *witness, const Witness *model) {
    return witness->side == model->side && !witness->value == !model->value &&
           witness->fingerprint == model->fingerprint;
}

static bool same_oddness(const Witness *witness, const Witness *model) {
    return witness->side == model->side && witness->odd == model->odd;
}

static bool same_flaw(const Witness *witness, const Witness *model) {
    return witness->side == model->side && strcmp(witness->file->flaw, model->file->flaw) == 0;
}

static const Witness *witnesses_end(const Comparison *comparison) {
    return comparison->witnesses + comparison->witness_count;
}

static bool leads_group(const Comparison *comparison, const Witness *model, Alike alike) {
    const Witness *first = comparison->witnesses;
    while (!alike(first, model))
        first++;
    return first == model;
}

static bool has_reference(const Comparison *comparison) {
    return comparison->sources[REFERENCE].folder != NULL;
}

static void write_label(Buffer *out, const Comparison *comparison, int side) {
    escape_line(out, text_of(comparison->sources[side].label));
}

// Writes "ranks 0-2, 5" for the group that `leader` is the first of, and returns its size.
static int write_ranks(Buffer *out, const Comparison *comparison, const Witness *leader,
                       Alike alike) {
    const Witness *end = witnesses_end(comparison);
    int count = 0;
    for (const Witness *witness = leader; witness < end; witness++)
        count += alike(witness, leader);
    buffer_printf(out, count == 1 ? "rank " : "ranks ");
    for (const Witness *witness = leader; witness < end; witness++) {
        if (!alike(witness, leader))
            continue;
        const Witness *first = witness;
        while (witness + 1 < end && alike(witness + 1, leader))
            witness++;
        buffer_printf(out, "%s%d", first == leader ? "" : ", ", first->file->rank);
        if (witness > first)
            buffer_printf(out, "-%d", witness->file->rank);
    }
    if (has_reference(comparison)) {
        buffer_printf(out, " of ");
        write_label(out, comparison, leader->side);
    }
    return count;
}

static void write_places(Buffer *out, const Comparison *comparison, const Witness *leader) {
    const char *previous = "";
    int count = 0;
    for (const Witness *witness = leader; witness < witnesses_end(comparison); witness++) {
        const char *place = witness->file->place;
        if (!same_value(witness, leader) || !*place || strcmp(place, previous) == 0 ||
            count > MOST_PLACES)
            continue;
        buffer_printf(out, count++ ? "; " : " (");
        escape_line(out, text_of(count > MOST_PLACES ? "..." : place));
        previous = place;
    }
    buffer_printf(out, "%s", count ? ")" : "");
}

// The subject's first odd rank, or else the reference's; NULL if no rank is odd.
static const Witness *first_odd(const Comparison *comparison) {
    const Witness *found = NULL;
    for (const Witness *witness = comparison->witnesses; witness < witnesses_end(comparison);
         witness++)
        if (witness->odd && (!found || found->side != witness->side))
            found = witness;
    return found;
}

// A rank that has another value than `odd`, and if possible the right one.
static const Witness *counterpart(const Comparison *comparison, const Witness *odd) {
    const Witness *found = NULL;
    for (const Witness *witness = comparison->witnesses; witness < witnesses_end(comparison);
         witness++)
        if (witness->value && witness->fingerprint != odd->fingerprint &&
            (!found || (found->odd && !witness->odd)))
            found = witness;
    return found;
}

static void write_key(Buffer *out, const Comparison *comparison) {
    buffer_printf(out, "step %d, seq %d: ", comparison->step, comparison->sequence);
    escape_line(out, comparison->name);
}

// Writes the flaws that come `first` to before `end`, each after `prefix`, and counts them all.
static int write_flaws(Buffer *out, const Comparison *comparison, int first, int end,
                       const char *prefix, const char *suffix) {
    int count = 0;
    for (int side = SUBJECT; side <= REFERENCE; side++) {
        const char *flaw = comparison->folders[side].flaw;
        if (!*flaw || count++ < first || count > end)
            continue;
        buffer_printf(out, "%s", prefix);
        write_label(out, comparison, side);
        buffer_printf(out, ": ");
        escape_line(out, text_of(flaw));
        buffer_printf(out, "%s", suffix);
    }
    for (const Witness *witness = comparison->witnesses;
         witness < witnesses_end(comparison) && count <= end; witness++) {
        if (!witness->file->flaw[0] || !leads_group(comparison, witness, same_flaw) ||
            count++ < first || count > end)
            continue;
        buffer_printf(out, "%s", prefix);
        write_ranks(out, comparison, witness, same_flaw);
        buffer_printf(out, ": ");
        escape_line(out, text_of(witness->file->flaw));
        buffer_printf(out, "%s", suffix);
    }
    return count;
}

static void write_agreement(Buffer *out, const Comparison *comparison) {
    int ranks = comparison->folders[SUBJECT].world_size;
    if (has_reference(comparison))
        buffer_printf(out, "both runs (%d and %d ranks) agree on",
                      comparison->folders[REFERENCE].world_size, ranks);
    else if (ranks > 1)
        buffer_printf(out, "%d ranks agree on", ranks);
    else
        buffer_printf(out, "1 rank, with no other to compare it with, has");
    buffer_printf(out, " %zu record%s", comparison->records, comparison->records == 1 ? "" : "s");
}

void comparison_write_headline(Buffer *out, const Comparison *comparison) {
    const Witness *odd = first_odd(comparison);
    if (comparison->finding == TRACES_EQUAL) {
        write_agreement(out, comparison);
    } else if (comparison->finding == TRACES_DIFFER) {
        int count = write_ranks(out, comparison, odd, same_oddness);
        buffer_printf(out, " %s at ",
                      count == 1                 ? "differs"
                      : comparison->has_majority ? "differ"
                                                 : "disagree");
        write_key(out, comparison);
    } else if (write_flaws(out, comparison, 0, 1, "incomplete trace: ", "") == 0) {
        buffer_printf(out, "incomplete trace: %s ",
                      odd->value ? "an extra record on" : "a record is missing from");
        write_ranks(out, comparison, odd, same_oddness);
        buffer_printf(out, " at ");
        write_key(out, comparison);
    }
}

static void write_camps(Buffer *out, const Comparison *comparison) {
    int count = 0;
    for (const Witness *witness = comparison->witnesses;
         witness < witnesses_end(comparison) && count <= MOST_CAMPS; witness++) {
        if (!leads_group(comparison, witness, same_value))
            continue;
        if (++count > MOST_CAMPS) {
            buffer_printf(out, "  ...\n");
            break;
        }
        buffer_printf(out, "  ");
        escape_line(out, text_of(witness->value ? witness->value : "no such record"));
        buffer_printf(out, " on ");
        write_ranks(out, comparison, witness, same_value);
        write_places(out, comparison, witness);
        buffer_printf(out, "\n");
    }
    if (!comparison->has_majority)
        buffer_printf(out, "  no value has a majority; a second run shows which is right\n");
}

static bool has_tokens(const Witness *witness) {
    bool any = false;
    for (size_t i = 0; i < COUNT_OF(witness->tokens); i++)
        any |= witness->tokens[i].data != NULL;
    return any;
}

// The token at the comparison's `text_step` is in brackets.
static void join_tokens(Buffer *out, const Witness *witness) {
    for (size_t i = 0; i < COUNT_OF(witness->tokens); i++) {
        Text token = witness->tokens[i];
        bool marked = i == TOKENS_AROUND && token.data;
        buffer_printf(out, "%s", marked ? "[[" : "");
        buffer_append(out, token.data, token.size);
        buffer_printf(out, "%s", marked ? "]]" : "");
    }
}

static void write_tokens(Buffer *out, const Witness *witness, void (*write)(Buffer *, Text)) {
    Buffer joined = {0};
    join_tokens(&joined, witness);
    write(out, buffer_text(&joined));
    out->out_of_memory |= joined.out_of_memory;
    buffer_free(&joined);
}

static void write_text(Buffer *out, const Comparison *comparison, const Witness *witness) {
    buffer_printf(out, "    \"");
    write_tokens(out, witness, escape_line);
    buffer_printf(out, "\" on rank %d%s", witness->file->rank,
                  has_reference(comparison) ? " of " : "");
    if (has_reference(comparison))
        write_label(out, comparison, witness->side);
    buffer_printf(out, "\n");
}

static void write_texts(Buffer *out, const Comparison *comparison) {
    const Witness *odd = first_odd(comparison), *other = counterpart(comparison, odd);
    if (!other || (!has_tokens(odd) && !has_tokens(other)))
        return;
    if (comparison->first_token_step >= 0)
        buffer_printf(out, "  the tokens part at step %d:\n", comparison->first_token_step);
    else
        buffer_printf(out, "  no token of this sequence differs:\n");
    write_text(out, comparison, other);
    write_text(out, comparison, odd);
}

static bool levels_differ(const Comparison *comparison) {
    const TraceFolder *folders = comparison->folders;
    return folders[SUBJECT].world_size > 0 && folders[REFERENCE].world_size > 0 &&
           folders[SUBJECT].ranks[0].op_level != folders[REFERENCE].ranks[0].op_level;
}

void comparison_write_details(Buffer *out, const Comparison *comparison) {
    bool differs = comparison->finding == TRACES_DIFFER;
    if (!differs && comparison->name.data) {
        buffer_printf(out, "  no value differs; the first record that a rank lacks is at ");
        write_key(out, comparison);
        buffer_printf(out, "\n%s",
                      levels_differ(comparison) ? "  only one run was traced at level op\n" : "");
    }
    if (comparison->name.data)
        write_camps(out, comparison);
    if (differs)
        write_texts(out, comparison);
    if (write_flaws(out, comparison, !differs, MOST_FLAWS, "  also, ", "\n") > MOST_FLAWS)
        buffer_printf(out, "  and more\n");
}

static void write_witness_json(Buffer *out, const Comparison *comparison, const char *key,
                               const Witness *witness) {
    buffer_printf(out, ", \"%s\": {\"trace\": ", key);
    json_write_string(out, text_of(comparison->sources[witness->side].folder));
    buffer_printf(out, ", \"rank\": %d, \"value\": ", witness->file->rank);
    json_write_string(out, text_of(witness->value));
    buffer_printf(out, ", \"text\": ");
    write_tokens(out, witness, json_write_string);
    buffer_printf(out, "}");
}

static void write_difference_json(Buffer *out, const Comparison *comparison) {
    const Witness *odd = first_odd(comparison);
    bool differs = comparison->finding == TRACES_DIFFER;
    if (comparison->name.data) {
        buffer_printf(out, ", \"step\": %d, \"seq\": %d, \"name\": ", comparison->step,
                      comparison->sequence);
        json_write_string(out, comparison->name);
    } else {
        buffer_printf(out, ", \"step\": null, \"seq\": null, \"name\": null");
    }
    buffer_printf(out, ", \"ranks\": [");
    for (const Witness *witness = odd; odd && witness < witnesses_end(comparison); witness++)
        if (same_oddness(witness, odd))
            buffer_printf(out, "%s%d", witness == odd ? "" : ", ", witness->file->rank);
    buffer_printf(out, "], \"kind\": \"%s\"", differs ? "value" : "incomplete");
    const Witness *other = odd && differs ? counterpart(comparison, odd) : NULL;
    if (!other)
        return;
    buffer_printf(out, ", \"majority\": %s", comparison->has_majority ? "true" : "false");
    if (comparison->first_token_step >= 0)
        buffer_printf(out, ", \"first_token_step\": %d", comparison->first_token_step);
    write_witness_json(out, comparison, "found", odd);
    write_witness_json(out, comparison, "expected", other);
}

void comparison_write_json(Buffer *out, const Comparison *comparison) {
    bool equal = comparison->finding == TRACES_EQUAL;
    buffer_printf(out, "\"equal\": %s", equal ? "true" : "false");
    if (!equal)
        write_difference_json(out, comparison);
    Buffer message = {0};
    comparison_write_headline(&message, comparison);
    buffer_printf(out, ", \"records\": %zu, \"message\": ", comparison->records);
    json_write_string(out, buffer_text(&message));
    out->out_of_memory |= message.out_of_memory;
    buffer_free(&message);
}
