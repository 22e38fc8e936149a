#include "integration/launch.h"

#include "base/numbers.h"
#include "integration/escape.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <wordexp.h>

#define DEFAULT_LAUNCHER "mpirun --allow-run-as-root --oversubscribe --bind-to none -n {ranks}"

// Settings, such as OMPI_MCA_btl, stay.
static const char *const leftover_patterns[] = {"OMPI_[!AM]*=*",
                                                "OMPI_A[PR]*=*",
                                                "OMPI_MCA_ess*",
                                                "OMPI_MCA_pmix=*",
                                                "OMPI_MCA_initial_wdir=*",
                                                "OMPI_MCA_orte_ess_*",
                                                "OMPI_MCA_orte_*_uri=*",
                                                "OMPI_MCA_orte_*_session_dir=*",
                                                "OMPI_MCA_orte_launch=*",
                                                "OMPI_MCA_orte_app_num=*",
                                                "OMPI_MCA_orte_num_nodes=*",
                                                "OMPI_MCA_orte_bound_at_launch=*",
                                                "OMPI_MCA_orte_precondition_transports=*",
                                                "PMIX_[!M]*",
                                                "PMI_*",
                                                "PRTE_LAUNCHED=*",
                                                "SLURM_STEP_NUM_TASKS=*",
                                                "SLURM_PROCID=*",
                                                "RANK=*",
                                                "LOCAL_RANK=*",
                                                "WORLD_SIZE=*",
                                                "LOCAL_WORLD_SIZE=*",
                                                "TORCHELASTIC_*",
                                                "LOCKSTEP_TRACE*"};

// These let a `run` step's own mpirun work as root and on few cores, in Open MPI 4 and 5.
static const char *const permissions[][2] = {
    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
    {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"}};

static bool is_leftover(const char *entry) {
    for (size_t i = 0; i < COUNT_OF(leftover_patterns); i++)
        if (fnmatch(leftover_patterns[i], entry, 0) == 0)
            return true;
    return false;
}

void launcher_forget_job(void) {
    char **kept = environ;
    for (char **entry = environ; *entry; entry++)
        if (!is_leftover(*entry))
            *kept++ = *entry;
    *kept = NULL;
}

typedef struct {
    Arena *arena;
    const Launcher *launcher;
    const Launch *launch;
    Buffer *words; // of pointers
    Error *error;
} Builder;

static bool add(const Builder *builder, const char *word) {
    buffer_append(builder->words, &word, sizeof word);
    return word && buffer_check(builder->words, builder->error);
}

#define ADD_FORMAT(builder, ...)                                                                   \
    add(builder, arena_printf((builder)->arena, (builder)->error, __VA_ARGS__))

static bool finish_words(Builder *builder, char ***words) {
    const char *end = NULL;
    buffer_append(builder->words, &end, sizeof end);
    *words = (char **)builder->words->data;
    return buffer_check(builder->words, builder->error) &&
           (builder->words = buffer_new(builder->arena, builder->error));
}

static bool take_placeholder(const char **text, const char *placeholder) {
    bool found = strncmp(*text, placeholder, strlen(placeholder)) == 0;
    *text += found ? strlen(placeholder) : 0;
    return found;
}

static const char *launcher_line(const Launcher *launcher) {
    return launcher->launcher ? launcher->launcher : DEFAULT_LAUNCHER;
}

static void write_variation(const Builder *builder, Buffer *out);

// Other braces stay, since a prompt may hold them.
static void expand(const Builder *builder, const char *text, bool nested, Buffer *out) {
    const Launch *launch = builder->launch;
    const Launcher *launcher = builder->launcher;
    while (*text) {
        if (take_placeholder(&text, "{dir}"))
            buffer_printf(out, "%s", launch->dir);
        else if (take_placeholder(&text, "{ranks}"))
            buffer_printf(out, "%d", launch->ranks);
        else if (take_placeholder(&text, "{suite}"))
            buffer_printf(out, "%s", launcher->suite_folder);
        else if (take_placeholder(&text, "{lockstep}"))
            buffer_printf(out, "%s", launcher->program);
        else if (take_placeholder(&text, "{device}"))
            buffer_printf(out, "%s", launcher->device ? launcher->device : "auto");
        else if (!nested && take_placeholder(&text, "{launcher}"))
            expand(builder, launcher_line(launcher), true, out);
        else if (!nested && take_placeholder(&text, "{vary}"))
            write_variation(builder, out);
        else
            buffer_append(out, text++, 1);
    }
}

static const char *expanded(const Builder *builder, const char *text, bool nested) {
    Buffer *out = buffer_new(builder->arena, builder->error);
    if (!out)
        return NULL;
    expand(builder, text, nested, out);
    return buffer_check(out, builder->error) ? buffer_text(out).data : NULL;
}

static void write_variation(const Builder *builder, Buffer *out) {
    Words words = builder->launch->variation;
    for (int i = 0; i < words.count; i++) {
        const char *word = expanded(builder, words.items[i], true);
        out->out_of_memory |= !word;
        buffer_printf(out, "%s", i ? " " : "");
        escape_shell(out, word ? word : "");
    }
}

static bool add_launcher(const Builder *builder) {
    const char *line = expanded(builder, launcher_line(builder->launcher), true);
    wordexp_t split;
    TRY(line);
    if (wordexp(line, &split, WRDE_NOCMD) != 0)
        return BAD_INPUT(builder->error,
                         "--launcher '%s' is no simple command: check its quotes and braces",
                         launcher_line(builder->launcher));
    bool added = split.we_wordc > 0 || BAD_INPUT(builder->error, "--launcher is empty");
    for (size_t i = 0; i < split.we_wordc && added; i++)
        added = ADD_FORMAT(builder, "%s", split.we_wordv[i]);
    wordfree(&split);
    return added;
}

bool launcher_check(const Launcher *launcher, Error *error) {
    Arena scratch = {0};
    Builder builder = {&scratch, launcher, &(Launch){.ranks = 1, .dir = "."},
                       buffer_new(&scratch, error), error};
    bool sound = builder.words && add_launcher(&builder);
    arena_release(&scratch);
    return sound;
}

// How many words from `at` on make up this flag with its value; 0 if it is not there.
static int flag_size(Words words, int at, const char *flag) {
    const char *word = words.items[at];
    if (strcmp(word, flag) == 0)
        return at + 1 < words.count ? 2 : 0;
    return take_placeholder(&word, flag) && *word == '=';
}

static const char *last_value(Words words, const char *flag, const char *value) {
    for (int at = 0; at < words.count; at++) {
        int size = flag_size(words, at, flag);
        if (size)
            value = size == 2 ? words.items[at + 1] : words.items[at] + strlen(flag) + 1;
    }
    return value;
}

const char *launch_flag(const Step *step, Words variation, const char *flag) {
    return step->kind == STEP_RUN
               ? NULL
               : last_value(variation, flag, last_value(step->words, flag, NULL));
}

static bool add_flags(const Builder *builder, Words words) {
    for (int at = 0; at < words.count; at++) {
        int dropped = builder->launch->as_reference ? flag_size(words, at, "--inject") : 0;
        at += dropped == 2;
        TRY(dropped || add(builder, expanded(builder, words.items[at], true)));
    }
    return true;
}

static const char *level_name(const Launch *launch) {
    return launch->trace_level == TRACE_OP ? "op" : "step";
}

// The last of equal flags wins: the suite's defaults come first, and what it depends on last.
// Traces are asked for by flag because a launcher need not pass variables on to other hosts.
static bool add_lockstep_command(const Builder *builder) {
    const Launcher *launcher = builder->launcher;
    const Launch *launch = builder->launch;
    const Step *step = launch->step;
    TRY(((launch->ranks == 1 && !launcher->launcher) || add_launcher(builder)) &&
        add(builder, launcher->program) && add(builder, step_kind_names[step->kind]) &&
        (!launcher->device || ADD_FORMAT(builder, "--device=%s", launcher->device)) &&
        (step->kind != STEP_TRAIN || ADD_FORMAT(builder, "--job.dump_folder=%s", launch->dir)) &&
        add_flags(builder, step->words) && add_flags(builder, launch->variation));
    TRY(!launch->as_reference || (add(builder, "--device=cpu") && add(builder, "--isa=scalar") &&
                                  add(builder, "--transport=auto")));
    return ADD_FORMAT(builder, "--expect-ranks=%d", launch->ranks) &&
           ADD_FORMAT(builder, "--trace=%s", launch->trace_folder) &&
           ADD_FORMAT(builder, "--trace-level=%s", level_name(launch)) &&
           (!launch->trace_values ||
            ADD_FORMAT(builder, "--trace-values=%s", launch->trace_values));
}

static bool add_other_command(const Builder *builder) {
    Words words = builder->launch->step->words;
    for (int i = 0; i < words.count; i++) {
        if (strcmp(words.items[i], "{launcher}") == 0)
            TRY(add_launcher(builder));
        else if (strcmp(words.items[i], "{vary}") == 0)
            TRY(add_flags(builder, builder->launch->variation));
        else
            TRY(add(builder, expanded(builder, words.items[i], false)));
    }
    return builder->words->size > 0 || BAD_INPUT(builder->error, "a run step has no command");
}

static bool add_own_variables(const Builder *builder) {
    const Launch *launch = builder->launch;
    if (launch->step->kind != STEP_RUN)
        return true;
    for (size_t i = 0; i < COUNT_OF(permissions); i++)
        TRY(getenv(permissions[i][0]) ||
            ADD_FORMAT(builder, "%s=%s", permissions[i][0], permissions[i][1]));
    return ADD_FORMAT(builder, "LOCKSTEP_TRACE=%s", launch->trace_folder) &&
           ADD_FORMAT(builder, "LOCKSTEP_TRACE_LEVEL=%s", level_name(launch)) &&
           (!launch->trace_values ||
            ADD_FORMAT(builder, "LOCKSTEP_TRACE_VALUES=%s", launch->trace_values));
}

static void write_built_words(Buffer *out, const Builder *builder) {
    const char *const *words = (const char *const *)builder->words->data;
    for (size_t i = 0; i < builder->words->size / sizeof *words; i++) {
        buffer_printf(out, "%s", i ? " " : "");
        escape_shell(out, words[i]);
    }
}

bool launch_command(Arena *arena, const Launcher *launcher, const Launch *launch,
                    CommandLine *command, Error *error) {
    Builder builder = {arena, launcher, launch, buffer_new(arena, error), error};
    Buffer *line = buffer_new(arena, error);
    bool is_other = launch->step->kind == STEP_RUN;
    TRY(builder.words && line && add_own_variables(&builder));
    buffer_printf(line, "%s", is_other ? "env " : "");
    write_built_words(line, &builder);
    buffer_printf(line, "%s", is_other ? " " : "");
    for (char **entry = environ; *entry; entry++)
        TRY(add(&builder, *entry));
    TRY(finish_words(&builder, &command->environment) &&
        (is_other ? add_other_command(&builder) : add_lockstep_command(&builder)));
    write_built_words(line, &builder);
    command->line = buffer_text(line).data;
    return finish_words(&builder, &command->arguments) && buffer_check(line, error);
}
