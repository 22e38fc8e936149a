// lockstep bench
#include "base/digest.h"
#include "base/numbers.h"
#include "bench/contest.h"
#include "cli/command.h"
#include "parallel/agreement.h"
#include "parallel/placement.h"
#include "parallel/runtime.h"

#include <limits.h>
#include <stdlib.h>

enum { LARGEST_SIZE = LARGEST_VOCABULARY };

typedef enum { FORWARD, BACKWARD, BOTH, FORWARD_NO_GRAD } Mode;

static const char *const mode_names[] = {"fwd", "bwd", "fwd_bwd", "fwd_no_grad", NULL};

typedef struct {
    int op, mode, dtype, device, threads, first_input, input_count;
    const char *only, *skip, *baseline, *metrics;
    OptionList shapes;
    double warmup, iterations, rtol, atol;
    bool csv, cudagraph;
} BenchOptions;

#define AT(field) offsetof(BenchOptions, field)

static const Option bench_option_table[] = {
    {"op", OPTION_CHOICE, AT(op), NULL, "what to time", .choices = operator_names},
    {"only", OPTION_STRING, AT(only), "A,B", "these providers only"},
    {"skip", OPTION_STRING, AT(skip), "A,B", "all providers but these"},
    {"baseline", OPTION_STRING, AT(baseline), "NAME", "to compare with (default: the first)"},
    {"metrics", OPTION_STRING, AT(metrics), "A,B",
     "of latency, tflops, gbps, speedup, accuracy and bitwise"},
    {"mode", OPTION_CHOICE, AT(mode), NULL, "which passes", .choices = mode_names},
    {"precision", OPTION_CHOICE, AT(dtype), NULL, "of matrix operands", .choices = dtype_names,
     .aliases = "dtype"},
    {"device", OPTION_CHOICE, AT(device), NULL, "auto takes a GPU", .choices = device_names},
    {"threads", OPTION_INT, AT(threads), "N", "for each rank (default: its share of the cores)", 1,
     1024},
    {"shape", OPTION_LIST, AT(shapes), "A,B,...", "an input instead of the usual ones; repeatable"},
    {"input-id", OPTION_INT, AT(first_input), "N", "the first input to run", 0, INT_MAX},
    {"num-inputs", OPTION_INT, AT(input_count), "N", "at most this many", 1, INT_MAX},
    {"warmup", OPTION_REAL, AT(warmup), "MS", "of untimed runs", 0, 1e7},
    {"iter", OPTION_REAL, AT(iterations), "MS", "of timed runs", 0, 1e7},
    {"rtol", OPTION_REAL, AT(rtol), "X", "accuracy's relative tolerance", 0, 1e9},
    {"atol", OPTION_REAL, AT(atol), "X", "and its absolute one", 0, 1e9},
    {"csv", OPTION_FLAG, AT(csv), NULL, "put semicolons between the cells"},
    {"cudagraph", OPTION_FLAG, AT(cudagraph), NULL, "time replays of a CUDA graph"},
    {0},
};

static bool parse_shape(const Operator *op, const char *text, BenchShape *shape, Error *error) {
    const char *rest = text;
    bool valid = true;
    int count = 0;
    for (Text item; valid && take_item(&rest, &item); count++) {
        char *end;
        long size = strtol(item.data, &end, 10);
        valid = count < op->axis_count && end == item.data + item.size && size >= 1 &&
                size <= LARGEST_SIZE;
        if (valid)
            shape->size[count] = (int)size;
    }
    return (valid && count == op->axis_count) ||
           BAD_INPUT(error, "--shape must be %s for %s, each from 1 to %d, not '%s'", op->axes,
                     op->name, LARGEST_SIZE, text);
}

static bool choose_shapes(Arena *arena, BenchOptions options, Contest *contest, Error *error) {
    const BenchShape *shapes = contest->op->shapes[contest->device->kind];
    BenchShape *given;
    int count = 0;
    TRY(ALLOC(arena, given, options.shapes.count + 1, error));
    for (int i = 0; i < options.shapes.count; i++)
        TRY(parse_shape(contest->op, options.shapes.uses[i].value, &given[i], error));
    shapes = options.shapes.count > 0 ? given : shapes;
    while (shapes[count].size[0] > 0)
        count++;
    if (options.first_input >= count)
        return BAD_INPUT(error, "--input-id must be below %d, the number of inputs", count);
    contest->shapes = shapes + options.first_input;
    contest->shape_count = count - options.first_input;
    if (options.input_count > 0)
        contest->shape_count = MIN(contest->shape_count, options.input_count);
    return true;
}

static bool check_options(const World *world, BenchOptions options, Error *error) {
    if (options.op < 0)
        return BAD_INPUT(error, "give --op matmul, attention, rmsnorm, sample or all_gather");
    const Operator *op = operators[options.op];
    if (options.cudagraph && op->collective)
        return BAD_INPUT(error, "--cudagraph cannot capture %s", op->name);
    if ((options.mode == BACKWARD || options.mode == BOTH) && !op->has_backward)
        return BAD_INPUT(error, "%s has no backward pass, so --mode must be fwd", op->name);
    if (op->collective && world->size == 1)
        return BAD_INPUT(error, "%s needs several ranks; start it with mpirun -n 2", op->name);
    return op->collective || world->size == 1 ||
           BAD_INPUT(error, "%s is timed on one rank; start it without mpirun", op->name);
}

// Ranks with other inputs, providers or budgets would make other numbers of calls.
static bool agree_on_contest(const Contest *contest, Error *error) {
    uint64_t digest =
        digest_bytes(contest->shapes, contest->shape_count * sizeof *contest->shapes, 0);
    for (int i = 0; i < contest->provider_count; i++)
        digest =
            digest_bytes(contest->providers[i].name, strlen(contest->providers[i].name), digest);
    return agree_on(contest->world, error, "the inputs and providers", DIGEST_FORMAT, digest) &&
           agree_on(contest->world, error, "--warmup and --iter", "%.17g and %.17g s",
                    contest->warmup_seconds, contest->timing_seconds);
}

static bool run_bench(Invocation *invocation, Error *error) {
    Arena *arena = invocation->arena;
    World *world = invocation->world;
    BenchOptions options = {.op = -1,
                            .metrics = "latency",
                            .warmup = 25,
                            .iterations = 100,
                            .rtol = 1e-2,
                            .atol = 2e-2};
    const OptionGroup groups[] = {{"Flags", bench_option_table, &options}, {0}};
    TRY(parse_arguments(invocation, groups, NULL, error) &&
        world_settle(world, check_options(world, options, error), error));
    Contest contest = {.world = world,
                       .notices = invocation->notices,
                       .op = operators[options.op],
                       .format = options.dtype,
                       .forward = options.mode != BACKWARD,
                       .backward = options.mode == BACKWARD || options.mode == BOTH,
                       .graphs = options.cudagraph,
                       .warmup_seconds = options.warmup / 1e3,
                       .timing_seconds = options.iterations / 1e3,
                       .relative_tolerance = options.rtol,
                       .absolute_tolerance = options.atol};
    Metrics metrics;
    TRY(place_rank(arena, world, options.device, options.threads, contest.notices, &contest.device,
                   error));
    bool valid =
        (!contest.graphs || contest.device->record ||
         BAD_INPUT(error, "--cudagraph needs a GPU")) &&
        metrics_parse(options.metrics, &metrics, error) &&
        choose_shapes(arena, options, &contest, error) &&
        contest_choose_providers(&contest, options.only, options.skip, options.baseline, error);
    TRY(world_settle(world, valid, error) && valid && agree_on_contest(&contest, error));
    print_remark(invocation, "%s %s in %s on %s; ranks %d, threads %d; the baseline is %s",
                 contest.op->name, mode_names[options.mode], dtype_names[options.dtype],
                 contest.device->name, world->size, world->ranks[0].threads,
                 contest.providers[0].name);
    Buffer *table = buffer_new(arena, error);
    return table && contest_run(arena, &contest, error) &&
           contest_write_table(arena, &contest, metrics, options.csv, table, error) &&
           print_result(invocation, buffer_text(table), error);
}

const Command bench_command = {
    "bench", "Time one operation's kernels beside a baseline", "--op NAME [flags]",
    "  lockstep bench --op matmul --metrics tflops,speedup,bitwise\n"
    "  lockstep bench --op attention --mode fwd_bwd --shape 1,32,8,512,512,64 --csv\n"
    "  mpirun -n 4 lockstep bench --op all_gather --metrics latency,gbps\n",
    run_bench};
