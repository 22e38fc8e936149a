// lockstep diff
#include "base/files.h"
#include "cli/command.h"
#include "integration/compare_write.h"

#include <limits.h>

typedef struct {
    bool json;
    int first_step;
} DiffOptions;

static const Option diff_option_table[] = {
    {"json", OPTION_FLAG, offsetof(DiffOptions, json), NULL, "print the finding as a JSON object"},
    {"from-step", OPTION_INT, offsetof(DiffOptions, first_step), "N",
     "leave out earlier steps, as a resumed run does", 0, INT_MAX},
    {0},
};

static bool source_for(const char *folder, DiffOptions options, TraceSource *source, Error *error) {
    *source = (TraceSource){folder, folder, options.first_step};
    return path_is_folder(folder) ||
           BAD_INPUT(error, "%s %s; a trace is the folder that holds rank-0.jsonl", folder,
                     path_exists(folder) ? "is not a folder" : "does not exist");
}

static bool compare_folders(Invocation *invocation, OptionList folders, DiffOptions options,
                            Error *error) {
    if (folders.count < 1 || folders.count > 2)
        return BAD_INPUT(error, "diff takes one or two trace folders, not %d", folders.count);
    TraceSource subject, reference = {0};
    Comparison comparison;
    Buffer *out = buffer_new(invocation->arena, error);
    TRY(out &&
        (folders.count == 1 || source_for(folders.uses[0].value, options, &reference, error)) &&
        source_for(folders.uses[folders.count - 1].value, options, &subject, error) &&
        compare_traces(invocation->arena, subject, reference, &comparison, error));
    if (options.json) {
        buffer_printf(out, "{");
        comparison_write_json(out, &comparison);
        buffer_printf(out, "}\n");
    } else {
        comparison_write_headline(out, &comparison);
        buffer_printf(out, "\n");
        comparison_write_details(out, &comparison);
    }
    TRY(buffer_check(out, error) && print_result(invocation, buffer_text(out), error));
    return comparison.finding == TRACES_EQUAL ||
           MISMATCH(error, comparison.finding == TRACES_DIFFER ? "the traces differ"
                                                               : "the traces are incomplete");
}

static bool run_diff(Invocation *invocation, Error *error) {
    DiffOptions options = {0};
    OptionList folders = {0};
    const OptionGroup groups[] = {{"Flags", diff_option_table, &options}, {0}};
    return parse_arguments(invocation, groups, &folders, error) &&
           world_settle(invocation->world, compare_folders(invocation, folders, options, error),
                        error);
}

const Command diff_command = {
    "diff", "Find the first difference between the ranks of a trace, or between two runs",
    "A [B] [flags]",
    "  mpirun -n 8 generate --seed 42 --trace eight && lockstep diff eight\n"
    "  lockstep diff known-good suspect --json\n",
    run_diff};
