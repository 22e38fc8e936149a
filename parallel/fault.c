#include "parallel/fault.h"

#include "base/clock.h"
#include "base/options.h"

#include <limits.h>
#include <signal.h>

static const char *const kind_names[] = {"seed", "flip", "nan", "stall", "kill", NULL};

static const Option kind_option = {"kind", OPTION_CHOICE, offsetof(Fault, kind),
                                   .choices = kind_names};

static const Option fields[] = {
    {"rank", OPTION_INT, offsetof(Fault, rank), .high = INT_MAX},
    {"step", OPTION_INT, offsetof(Fault, step), .high = INT_MAX},
    {"seq", OPTION_INT, offsetof(Fault, sequence), .high = INT_MAX},
    {"op", OPTION_STRING, offsetof(Fault, op)},
    {"index", OPTION_INT, offsetof(Fault, index), .high = INT_MAX},
    {"bit", OPTION_INT, offsetof(Fault, bit), .high = 31},
    {0},
};

static bool damages_values(const Fault *fault) {
    return fault->kind == FAULT_FLIP || fault->kind == FAULT_NAN;
}

static bool parse_field(char *text, Fault *fault, Error *error) {
    const char *name = strsep(&text, "=");
    for (const Option *field = fields; field->name && text; field++)
        if (strcmp(field->name, name) == 0)
            return option_set(field, fault, name, text, error);
    return BAD_INPUT(error, "'%s' is none of rank=, step=, op=, seq=, index= and bit=", name);
}

static bool parse_fault(char *text, const World *world, Fault *fault, Error *error) {
    TRY(option_set(&kind_option, fault, "the kind", strsep(&text, ","), error));
    while (text)
        TRY(parse_field(strsep(&text, ","), fault, error));
    if (fault->rank < 0 || fault->rank >= world->size)
        return BAD_INPUT(error, "it needs rank=R, from 0 to %d in this job", world->size - 1);
    if (fault->op && !damages_values(fault))
        return BAD_INPUT(error, "op= goes with flip and nan only");
    return true;
}

bool fault_parse(Arena *arena, const World *world, const char *text, Fault *fault, Error *error) {
    *fault = (Fault){text, FAULT_NONE, .rank = -1, .step = -1, .sequence = -1, .bit = -1};
    if (!text)
        return true;
    char *copy = arena_printf(arena, error, "%s", text);
    TRY(copy);
    if (!parse_fault(copy, world, fault, error))
        return IN_CONTEXT(error, "--inject %s", text);
    if (fault->rank != world->rank)
        fault->kind = FAULT_NONE;
    return true;
}

bool fault_fires(Fault *fault, FaultKind kind, int sequence, int step) {
    if (fault->kind != (int)kind || (fault->sequence >= 0 && fault->sequence != sequence))
        return false;
    bool due = step >= fault->step;
    if (damages_values(fault))
        due = !fault->fired && (fault->step < 0 || step == fault->step);
    fault->fired |= due;
    return due;
}

bool fault_interrupt(Fault *fault, const World *world, int sequence, int step, Error *error) {
    if (fault_fires(fault, FAULT_KILL, sequence, step))
        raise(SIGKILL);
    if (!fault_fires(fault, FAULT_STALL, sequence, step))
        return true;
    // The other ranks end the job long before this; a lone rank has nobody to.
    double seconds = world->size > 1 ? 3 * world->timeout_seconds + 10 : world->timeout_seconds;
    clock_sleep(seconds);
    return BROKEN(error, "timed out: rank %d stalled for %g s", world->rank, seconds);
}

bool fault_damage(const Fault *fault, Tensor row, Error *error) {
    unsigned char *bytes = tensor_at(row, 0, fault->index % row.cols); // little-endian
    int width = row.format == FORMAT_F32 ? 32 : 16;
    int bit = fault->bit < 0 ? width - 10 : fault->bit;
    if (bit >= width)
        return BAD_INPUT(error, "--inject %s: that output has %d-bit elements", fault->text, width);
    if (fault->kind == FAULT_NAN)
        memset(bytes, 0xff, format_size(row.format));
    else
        bytes[bit / 8] ^= 1U << bit % 8;
    return true;
}

bool fault_check_fired(const Fault *fault, Error *error) {
    if (fault->kind == FAULT_NONE || fault->fired)
        return true;
    return BAD_INPUT(error,
                     "--inject %s never fired: this rank computed no such output at that step. In "
                     "generation the first logits have the prompt's length as their step; "
                     "--trace-level op lists every step and op",
                     fault->text);
}
