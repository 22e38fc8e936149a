// The program: finds the command, runs it, and turns its outcome into an exit code.
#include "base/numbers.h"
#include "cli/command.h"
#include "cli/completion.h"
#include "integration/escape.h"
#include "integration/launch.h"
#include "kernels/arithmetic.h"
#include "parallel/agreement.h"
#include "parallel/runtime.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static const Command *const commands[] = {
    &generate_command, &score_command,    &train_command, &suite_command,    &diff_command,
    &replay_command,   &accuracy_command, &bench_command, &tokenize_command, &info_command};

static char *help_flag[] = {"--help"};

// Messages quote input files, which must not be able to steer the terminal.
static void write_message(Buffer *out, const char *message) {
    for (Text rest = text_of(message); rest.size > 0;) {
        escape_line(out, text_take_line(&rest));
        buffer_printf(out, "%s", rest.size > 0 ? "\n" : "");
    }
}

static void print_notice(void *invocation, const char *message) {
    Buffer line = {0};
    write_message(&line, message);
    print_remark(invocation, "lockstep: %s", buffer_text(&line).data);
    buffer_free(&line);
}

static bool print_overview(Invocation *invocation, Error *error) {
    Buffer *help = buffer_new(invocation->arena, error);
    TRY(help);
    buffer_printf(help, "Distributed text generation that checks every rank.\n\n"
                        "Usage: [mpirun -n RANKS] lockstep COMMAND [flags]\n\nCommands:\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        buffer_printf(help, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    buffer_printf(help, "\nExamples:\n"
                        "  mpirun -n 8 lockstep generate --seed 42\n"
                        "  lockstep suite out\n"
                        "\n`lockstep COMMAND --help` has a command's flags and examples.\n");
    return print_result(invocation, buffer_text(help), error);
}

static bool offer_commands(Invocation *invocation, const char *typed, Error *error) {
    Buffer *offers = buffer_new(invocation->arena, error);
    TRY(offers);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        completion_offer(offers, typed, commands[i]->name);
    if (*typed) {
        completion_offer(offers, typed, "--help");
        completion_offer(offers, typed, "--version");
    }
    return print_result(invocation, buffer_text(offers), error);
}

static bool find_command(Invocation *invocation, const char *name, Error *error) {
    if (!name || *name == '-')
        return BAD_INPUT(error, "no command given%s%s; `lockstep --help` lists them",
                         name ? " before " : "", name ? name : "");
    Nearest nearest = {.wanted = text_of(name)};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            invocation->command = commands[i];
        nearest_offer(&nearest, commands[i]->name);
    }
    return invocation->command ||
           BAD_INPUT(error, "unknown command '%s'; the nearest is %s", name, nearest.best);
}

static bool run(Invocation *invocation, int argc, char **argv, Error *error) {
    World *world = invocation->world;
    // The link named `generate` stands for `lockstep generate`.
    bool linked = strcmp(basename(argv[0]), generate_command.name) == 0;
    invocation->completes = argc > 1 && strcmp(argv[1], "--complete") == 0;
    argc -= invocation->completes;
    argv += invocation->completes;
    if (invocation->completes && !linked && argc <= 2)
        return offer_commands(invocation, argc == 2 ? argv[1] : "", error);
    const char *name = linked ? generate_command.name : argv[1];
    int used = linked || !name ? 1 : 2;
    invocation->argument_count = argc - used;
    invocation->arguments = argv + used;
    TRY(agree_on(world, error, "lockstep's version", LOCKSTEP_VERSION " with arithmetic %d",
                 ARITHMETIC_VERSION) &&
        agree_on(world, error, "the command", "%s", name ? name : "none"));
    if (name && strcmp(name, "help") == 0 && argc > 2 && !invocation->completes) {
        name = argv[2];
        invocation->argument_count = 1;
        invocation->arguments = help_flag;
    }
    if (name && !invocation->completes &&
        (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0))
        return print_overview(invocation, error);
    if (name && !invocation->completes && strcmp(name, "--version") == 0)
        return print_result(invocation, text_of("lockstep " LOCKSTEP_VERSION "\n"), error);
    bool found = find_command(invocation, name, error);
    return world_settle(world, found, error) && found &&
           (invocation->command->run(invocation, error) || invocation->showed_help);
}

static void print_error(const World *world, const Error *error) {
    if (error->shared && world->rank != 0)
        return;
    Buffer line = {0};
    write_coloured(&line, STDERR_FILENO, COLOUR_RED, text_of("error:"));
    buffer_printf(&line, " ");
    write_message(&line, error->message);
    if (!error->shared && world->size > 1)
        buffer_printf(&line, " (reported by rank %d)", world->rank);
    fprintf(stderr, "lockstep: %s\n",
            line.out_of_memory ? "error: out of memory" : buffer_text(&line).data);
    buffer_free(&line);
}

// The launcher ends the other ranks. The stuck thread may hold any lock, so nothing is flushed.
static void give_up(const Error *error) {
    alarm(5); // standard error may be what blocks
    dprintf(STDERR_FILENO, "lockstep: error: %s\n", error->message);
    _exit((int)error->status);
}

static void report_failure(const World *world, const Error *error) {
    print_error(world, error);
    fflush(NULL); // the trace, above all
    world_abandon_if_alone(world, error);
}

int main(int argc, char **argv) {
    // A closed pipe and a limit on a file's size are then ordinary errors.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    // A suite launches jobs and is never part of one.
    if (argc > 1 && strcmp(argv[1], suite_command.name) == 0)
        launcher_forget_job();
    Arena world_arena = {0}, arena = {0};
    World world;
    Error error = {0};
    Invocation invocation = {.arena = &arena, .world = &world};
    invocation.notices = (Notices){print_notice, &invocation};
    Deadline deadline = {runtime_early_timeout(argc, argv), give_up};
    bool succeeded =
        world_join(&world_arena, deadline, &world, &error) && run(&invocation, argc, argv, &error);
    if (!succeeded)
        report_failure(&world, &error);
    arena_release(&arena);
    if (!world_leave(&world, &error)) {
        succeeded = false;
        report_failure(&world, &error);
    }
    arena_release(&world_arena);
    return succeeded ? 0 : (int)error.status;
}
