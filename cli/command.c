#include "cli/command.h"

#include "cli/completion.h"
#include "parallel/agreement.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool wants_help(const Invocation *invocation) {
    for (int i = 0; i < invocation->argument_count; i++)
        if (strcmp(invocation->arguments[i], "--help") == 0 ||
            (i == 0 && strcmp(invocation->arguments[i], "-h") == 0))
            return true;
    return false;
}

static bool print_help(Invocation *invocation, const OptionGroup *groups, Error *error) {
    const Command *command = invocation->command;
    Buffer *help = buffer_new(invocation->arena, error);
    TRY(help);
    buffer_printf(help, "%s.\n\nUsage: lockstep %s%s%s\n", command->summary, command->name,
                  *command->usage ? " " : "", command->usage);
    options_write_help(help, groups);
    buffer_printf(help, "\nExamples:\n%s", command->examples);
    return print_result(invocation, buffer_text(help), error);
}

static bool print_completions(Invocation *invocation, const OptionGroup *groups, Error *error) {
    Buffer *offers = buffer_new(invocation->arena, error);
    TRY(offers);
    completion_offer_options(offers, groups, invocation->argument_count, invocation->arguments);
    return print_result(invocation, buffer_text(offers), error);
}

bool parse_arguments(Invocation *invocation, const OptionGroup *groups, OptionList *operands,
                     Error *error) {
    if (invocation->completes) {
        invocation->showed_help = print_completions(invocation, groups, error);
        return false;
    }
    // A rank that only printed help would leave the others waiting.
    TRY(agree_on(invocation->world, error, "--help", wants_help(invocation) ? "on" : "off"));
    if (wants_help(invocation)) {
        invocation->showed_help = print_help(invocation, groups, error);
        return false;
    }
    return world_settle(invocation->world,
                        options_parse(invocation->arena, groups, invocation->argument_count,
                                      invocation->arguments, operands, error),
                        error);
}

Option *copy_options(Arena *arena, OptionGroup *group, Error *error) {
    size_t count = 0;
    while (group->options[count].name)
        count++;
    Option *copy = arena_alloc(arena, count + 1, sizeof *copy, error);
    if (copy)
        group->options = memcpy(copy, group->options, count * sizeof *copy);
    return copy;
}

// mpirun gives its ranks a terminal even when its own output goes to a file.
static bool shows_colour(int descriptor) {
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(descriptor) && !getenv("PMIX_RANK") && !(refusal && *refusal) && terminal &&
           strcmp(terminal, "dumb") != 0;
}

void write_coloured(Buffer *out, int descriptor, const char *colour, Text text) {
    bool shown = shows_colour(descriptor);
    buffer_printf(out, "%s%.*s%s", shown ? colour : "", (int)text.size, text.data,
                  shown ? "\033[0m" : "");
}

bool print_result(const Invocation *invocation, Text text, Error *error) {
    if (invocation->world->rank != 0 ||
        (fwrite(text.data, 1, text.size, stdout) == text.size && fflush(stdout) == 0))
        return true;
    return BROKEN(error, "cannot write to standard output: %s", strerror(errno));
}

void print_remark(const Invocation *invocation, const char *format, ...) {
    if (invocation->world->rank != 0)
        return;
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s\n", line);
}
