#include "integration/chain.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "integration/folders.h"
#include "integration/golden.h"
#include "integration/process.h"

const char *chain_dir(const Workbench *bench, const Run *run, Error *error) {
    return arena_printf(bench->arena, error, "%s/%s/dir", bench->test_folder, run->label);
}

TraceSource chain_source(const Workbench *bench, const Run *run, int step, Error *error) {
    const StepResult *result = &run->steps[step];
    const char *label = arena_printf(bench->arena, error, "%s/%s", run->label, result->step->label);
    return (TraceSource){label ? result->trace_folder : NULL, label};
}

bool chain_begin(const Workbench *bench, Run *run, Error *error) {
    const char *dir = chain_dir(bench, run, error);
    run->step_count = 0;
    return dir && folder_create(dir, error) &&
           ALLOC(bench->arena, run->steps, bench->test->step_count, error);
}

static const char *describe_exit(Arena *arena, const Process *process, ProcessExit ending,
                                 Error *error) {
    switch (ending.end) {
    case PROCESS_EXITED:
        return arena_printf(arena, error, "exit code %d", ending.code);
    case PROCESS_KILLED:
        return arena_printf(arena, error, "killed by signal %d (%s)", ending.code,
                            strsignal(ending.code));
    case PROCESS_NOT_STARTED:
        return arena_printf(arena, error, "cannot start %s: %s", process->arguments[0],
                            strerror(ending.code));
    case PROCESS_TIMED_OUT:
        return arena_printf(arena, error, "timed out after %g s", process->timeout_seconds);
    default:
        return "interrupted";
    }
}

static bool execute(Arena *arena, const CommandLine *command, StepResult *result, Error *error) {
    Process process = {command->arguments, command->environment,
                       arena_printf(arena, error, "%s.out", result->trace_folder),
                       arena_printf(arena, error, "%s.log", result->trace_folder),
                       result->step->timeout_seconds};
    ProcessExit ending;
    double start = clock_seconds();
    TRY(process.output_path && process.log_path && folder_create(result->trace_folder, error) &&
        process_run(&process, &ending, error));
    result->seconds = clock_seconds() - start;
    result->command = command->line;
    result->log_path = process.log_path;
    if (ending.end == PROCESS_EXITED && ending.code == 0)
        return true;
    result->exited_1 = ending.end == PROCESS_EXITED && ending.code == STATUS_MISMATCH;
    result->crashed = !result->exited_1;
    return (result->trouble = describe_exit(arena, &process, ending, error)) &&
           file_read_tail(arena, process.log_path, &result->log_tail, error) &&
           (result->log_tail.size > 0 ||
            file_read_tail(arena, process.output_path, &result->log_tail, error));
}

bool chain_launch(const Workbench *bench, Run *run, int trace_level, const char *values,
                  Error *error) {
    const Step *step = &bench->test->steps[run->step_count];
    int ranks = step->ranks ? step->ranks : run->ranks;
    StepResult *result = &run->steps[run->step_count++];
    *result =
        (StepResult){step, ranks == RANKS_OF_GPUS ? bench->gpu_ranks : ranks,
                     .trace_folder = arena_printf(bench->arena, error, "%s/%s/%s",
                                                  bench->test_folder, run->label, step->label),
                     .counterpart = COUNTERPART_NONE};
    Launch launch = {step,
                     result->ranks,
                     run->variation,
                     run->as_reference,
                     chain_dir(bench, run, error),
                     result->trace_folder,
                     trace_level,
                     values};
    CommandLine command;
    TRY(launch.dir && launch.trace_folder &&
        launch_command(bench->arena, bench->launcher, &launch, &command, error));
    bench->progress.on_step(bench->progress.context, bench->test, run, step);
    return execute(bench->arena, &command, result, error);
}

// Keeps the worst of a step's comparisons, and of equally bad ones the first.
static bool check_against(const Workbench *bench, Run *run, TraceSource reference, int counterpart,
                          Error *error) {
    StepResult *result = &run->steps[run->step_count - 1];
    TraceSource subject = chain_source(bench, run, run->step_count - 1, error);
    Comparison comparison;
    TRY(subject.folder && (counterpart == COUNTERPART_NONE || reference.folder) &&
        compare_traces(bench->arena, subject, reference, &comparison, error));
    if (!result->traced || comparison.finding > result->comparison.finding) {
        result->comparison = comparison;
        result->counterpart = counterpart;
    }
    result->traced = true;
    return true;
}

// A resumed training run has only the steps after its checkpoint.
static bool check_same_as(const Workbench *bench, Run *run, Error *error) {
    const Step *step = run_last_step(run)->step;
    TraceSource reference = chain_source(bench, run, step->same_as, error);
    reference.first_step = MAX(step->first_step, 0);
    if (step->first_step < 0 && step->kind == STEP_TRAIN) {
        Comparison alone;
        TRY(compare_traces(bench->arena, (TraceSource){run_last_step(run)->trace_folder},
                           (TraceSource){0}, &alone, error));
        reference.first_step = alone.first_step;
    }
    return check_against(bench, run, reference, COUNTERPART_SAME_AS, error);
}

static int first_passed(Plan plan, int step) {
    for (int i = plan.first_earlier; i < plan.earlier_count; i++)
        if (chain_passed(&plan.earlier[i], step))
            return i;
    return COUNTERPART_NONE;
}

// A `run` step may be a helper that writes no trace, provided that it never does.
static bool check_step(const Workbench *bench, Plan plan, Run *run, Error *error) {
    int index = run->step_count - 1, baseline = first_passed(plan, index);
    const StepResult *result = &run->steps[index];
    const Step *step = result->step;
    TraceSource golden = {0};
    TRY(!plan.golden ||
        golden_source(bench->arena, plan.golden, bench->test, index, &golden, error));
    bool expected = step->trace == TRACE_REQUIRED ||
                    (golden.folder && trace_folder_is_used(golden.folder)) ||
                    (baseline >= 0 && plan.earlier[baseline].steps[index].traced);
    if (step->trace == TRACE_IGNORED || !(expected || trace_folder_is_used(result->trace_folder)))
        return true;
    TRY(step->same_as < 0 || check_same_as(bench, run, error));
    if (golden.folder)
        return check_against(bench, run, golden, COUNTERPART_GOLDEN, error);
    if (baseline >= 0)
        return check_against(bench, run, chain_source(bench, &plan.earlier[baseline], index, error),
                             baseline, error);
    return result->traced || check_against(bench, run, (TraceSource){0}, COUNTERPART_NONE, error);
}

bool chain_run(const Workbench *bench, Plan plan, Run *run, Error *error) {
    TRY(chain_begin(bench, run, error));
    for (int index = 0; index <= plan.last_step; index++) {
        StepResult *result = &run->steps[index];
        TRY(chain_launch(bench, run, bench->test->trace_level, NULL, error) &&
            (process_interruption() || check_step(bench, plan, run, error)));
        if (process_interruption())
            result->trouble = "interrupted";
        result->crashed |= result->trouble && !step_differs(result);
        if (!step_passed(result))
            break;
    }
    return true;
}

bool chain_recheck(const Workbench *bench, Plan plan, Run *run, Error *error) {
    run->step_count = plan.last_step + 1;
    run->steps[plan.last_step].traced = false;
    return check_step(bench, plan, run, error);
}
