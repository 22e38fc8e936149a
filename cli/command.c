#include "cli/command.h"

#include "parallel/agreement.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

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
    buffer_printf(help, "%s.\n\nUsage: lockstep %s %s\n", command->summary, command->name,
                  command->usage);
    options_write_help(help, groups);
    buffer_printf(help, "\nExamples:\n%s", command->examples);
    return print_result(invocation, buffer_text(help), error);
}

bool parse_arguments(Invocation *invocation, const OptionGroup *groups, OptionList *operands,
                     Error *error) {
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
