// What a command of the program is, and what all of them share.
#pragma once

#include "base/options.h"
#include "parallel/world.h"

typedef struct Command Command;

typedef struct {
    const Command *command;
    Arena *arena;
    World *world;
    int argument_count;
    char **arguments;
    Notices notices; // rank 0's go to standard error
    bool completes;  // the arguments are an unfinished command line
    bool showed_help;
} Invocation;

struct Command {
    const char *name, *summary;
    const char *usage;    // what follows the name
    const char *examples; // lines, each indented
    bool (*run)(Invocation *invocation, Error *error);
};

extern const Command generate_command, score_command, train_command, replay_command,
    tokenize_command, info_command;
extern const Command suite_command, diff_command, accuracy_command, bench_command;

// Collective. Parses the arguments. After --help or completion it sets `showed_help` and returns
// false, which ends the command as a success.
bool parse_arguments(Invocation *invocation, const OptionGroup *groups, OptionList *operands,
                     Error *error);

// Gives a group its own copy of its table, for a command to change; NULL with the error set.
Option *copy_options(Arena *arena, OptionGroup *group, Error *error);

#define COLOUR_RED "\033[1;31m"
#define COLOUR_GREEN "\033[32m"
#define COLOUR_YELLOW "\033[33m"

// Appends `text`, in colour if a terminal will show what goes to `descriptor`.
void write_coloured(Buffer *out, int descriptor, const char *colour, Text text);

// On rank 0, writes to standard output and flushes it.
bool print_result(const Invocation *invocation, Text text, Error *error);

// On rank 0, writes a line to standard error.
PRINTF_LIKE(2) void print_remark(const Invocation *invocation, const char *format, ...);

// Appends the lines of `lockstep info`.
void info_write(Buffer *out);
