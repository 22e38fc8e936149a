#include "parallel/runtime.h"

#include "device/system.h"
#include "parallel/agreement.h"
#include "parallel/placement.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

const char *const dtype_names[] = {"bf16", "f32", NULL};
const char *const device_names[] = {"auto", "cpu", "cuda", NULL};
static const char *const level_names[] = {"step", "op", NULL};

#define AT(field) offsetof(RuntimeOptions, field)

const Option runtime_option_table[] = {
    {"seed", OPTION_SEED, AT(determinism.seed), "N", "0 to 2^64-1; drawn and printed if absent"},
    {"deterministic", OPTION_FLAG, AT(determinism.deterministic), NULL,
     "the same bits on any ranks, batch, CPU or GPU"},
    {"arithmetic", OPTION_CHOICE, AT(determinism.arithmetic), NULL,
     "the definition that --deterministic follows (default ieee)", .choices = arithmetic_names},
    {"dtype", OPTION_CHOICE, AT(dtype), NULL, "matrix operands and KV cache",
     .choices = dtype_names},
    {"device", OPTION_CHOICE, AT(device), NULL, "auto takes a GPU unless the model is tiny",
     .choices = device_names},
    {"isa", OPTION_CHOICE, AT(isa), NULL, "the CPU kernels", .choices = isa_names},
    {"autotune", OPTION_FLAG, AT(autotune), NULL, "time the matrix kernels' variants at start-up"},
    {"threads", OPTION_INT, AT(threads), "N", "for each rank (default: its share of the cores)", 1,
     MOST_THREADS},
    {"transport", OPTION_CHOICE, AT(transport), NULL, "how ranks exchange data",
     .choices = transport_names},
    {"timeout", OPTION_REAL, AT(timeout_seconds), "SECONDS",
     "longest wait for a rank that makes no progress", 0.01, 1e7},
    {"expect-ranks", OPTION_INT, AT(expected_ranks), "N", "refuse any other rank count", 1,
     INT_MAX},
    {"trace", OPTION_STRING, AT(trace_folder), "DIR", "write DIR/rank-R.jsonl; or LOCKSTEP_TRACE"},
    {"trace-level", OPTION_CHOICE, AT(trace_level), NULL, "or LOCKSTEP_TRACE_LEVEL (default step)",
     .choices = level_names},
    {"trace-values", OPTION_STRING, AT(traced_values), "SEQ,STEP,NAME",
     "keep that record's values too; or LOCKSTEP_TRACE_VALUES"},
    {"inject", OPTION_STRING, AT(fault), "KIND,rank=R,step=S[,op=NAME]",
     "plant a fault: seed, flip, nan, stall or kill"},
    {0},
};

RuntimeOptions runtime_defaults(void) {
    return (RuntimeOptions){.determinism.arithmetic = ARITHMETIC_UNSET,
                            .dtype = FORMAT_BF16,
                            .timeout_seconds = DEFAULT_TIMEOUT_SECONDS,
                            .trace_level = -1};
}

double runtime_early_timeout(int count, char **arguments) {
    const Option *timeout = runtime_option_table;
    while (timeout->offset != AT(timeout_seconds))
        timeout++;
    double seconds = DEFAULT_TIMEOUT_SECONDS;
    for (int i = 1; i < count; i++) {
        bool joined = text_starts_with(text_of(arguments[i]), "--timeout=");
        const char *text = arguments[i] + (joined ? strlen("--timeout=") : 0);
        RuntimeOptions options;
        if ((joined || strcmp(arguments[i - 1], "--timeout") == 0) &&
            option_set(timeout, &options, "", text, &(Error){0}))
            seconds = options.timeout_seconds;
    }
    return seconds;
}

static bool complete_trace_options(RuntimeOptions *options, Error *error) {
    static const Option level = {"", OPTION_CHOICE, AT(trace_level), .choices = level_names};
    if (!options->trace_folder)
        options->trace_folder = system_variable("LOCKSTEP_TRACE");
    if (options->trace_level >= 0)
        return options->trace_folder || BAD_INPUT(error, "--trace-level needs --trace DIR");
    const char *name = system_variable("LOCKSTEP_TRACE_LEVEL");
    return option_set(&level, options, "LOCKSTEP_TRACE_LEVEL", name ? name : "step", error);
}

static bool read_traced_values(const RuntimeOptions *options, RecordKey *key, Error *error) {
    const char *text =
        options->traced_values ? options->traced_values : system_variable("LOCKSTEP_TRACE_VALUES");
    if (!text)
        return true;
    char *step, *name = NULL;
    key->sequence = (int)strtol(text, &step, 10);
    if (*step == ',')
        key->step = (int)strtol(step + 1, &name, 10);
    if (!name || *name != ',' || !name[1])
        return BAD_INPUT(error, "--trace-values must be SEQ,STEP,NAME, not '%s'", text);
    key->name = name + 1;
    return (options->trace_folder && options->trace_level == TRACE_OP) ||
           BAD_INPUT(error, "--trace-values needs --trace DIR and --trace-level op");
}

static bool check_options(Arena *arena, RuntimeOptions *options, Runtime *runtime, Error *error) {
    World *world = runtime->world;
    if (options->expected_ranks > 0 && options->expected_ranks != world->size)
        return BAD_INPUT(error, "--expect-ranks is %d, but this job has %d",
                         options->expected_ranks, world->size);
    if (!isa_available(options->isa))
        return BAD_INPUT(error, "--isa %s is not available with this processor and build",
                         isa_names[options->isa]);
    if (options->determinism.arithmetic == ARITHMETIC_SM90 && options->dtype != FORMAT_BF16)
        return BAD_INPUT(error, "--arithmetic sm90 multiplies bf16 operands, so it cannot have "
                                "--dtype f32");
    return (options->never_traces ||
            (complete_trace_options(options, error) &&
             read_traced_values(options, &runtime->traced_values, error))) &&
           fault_parse(arena, world, options->fault, &runtime->fault, error);
}

static bool open_trace(Arena *arena, RuntimeOptions options, Runtime *runtime, Error *error) {
    if (!options.trace_folder)
        return true;
    World *world = runtime->world;
    Buffer *details = buffer_new(arena, error);
    TRY(details);
    buffer_printf(details, ", \"level\": \"%s\"", level_names[options.trace_level]);
    world_write_rank(world, world->rank, details);
    return buffer_check(details, error) &&
           trace_open(arena, options.trace_folder, world->rank, world->size, buffer_text(details),
                      &runtime->trace, error);
}

bool runtime_start(Arena *arena, World *world, RuntimeOptions options, bool small_model,
                   Notices notices, Runtime *runtime, Error *error) {
    *runtime = (Runtime){.world = world,
                         .format = options.dtype,
                         .isa = options.isa,
                         .autotune = options.autotune,
                         .notices = notices};
    TRY(world_settle(world, check_options(arena, &options, runtime, error), error) &&
        set_determinism(world, options.determinism, &runtime->determinism, error));
    // Tracing operations takes collectives, so all ranks do it or none.
    runtime->trace_ops = options.trace_folder && options.trace_level == TRACE_OP;
    TRY(agree_on(world, error, "--dtype", "%s", dtype_names[options.dtype]) &&
        agree_on(world, error, "--transport", "%s", transport_names[options.transport]) &&
        agree_on(world, error, "--timeout", "%g", options.timeout_seconds) &&
        agree_on(world, error, "--trace-level", "%s", level_names[runtime->trace_ops]));

    DeviceChoice device = options.device;
    if (device == USE_AUTO && options.transport != TRANSPORT_NCCL &&
        (small_model || options.isa != ISA_AUTO))
        device = USE_CPU;
    return place_rank(arena, world, device, options.threads, notices, &runtime->device, error) &&
           group_open(arena, world, runtime->device, options.transport, notices, &runtime->everyone,
                      error) &&
           world_settle(world, open_trace(arena, options, runtime, error), error);
}

void runtime_announce_seed(const Runtime *runtime) {
    if (runtime->determinism.seed_was_drawn)
        notice(runtime->notices, "no seed given; repeat this run with --seed %" PRIu64,
               runtime->determinism.seed);
}

bool runtime_finish(Runtime *runtime, Error *error) {
    World *world = runtime->world;
    return world_settle(world, fault_check_fired(&runtime->fault, error), error) &&
           world_settle(world, trace_finish(runtime->trace, error), error);
}

void runtime_write_mode(const Runtime *runtime, Buffer *out) {
    Determinism determinism = runtime->determinism;
    buffer_printf(out, "; seed %" PRIu64 "; ", determinism.seed);
    if (determinism.exact)
        buffer_printf(out, "deterministic (%s, %s)", arithmetic_names[determinism.arithmetic],
                      dtype_names[runtime->format]);
    else
        buffer_printf(out, "fast mode (add --deterministic for the same bits on any layout)");
}
