// Rank 0 makes the golden, holds every run's outputs and judges them. The others only take part in
// the runs that need several ranks.
#include "base/digest.h"
#include "base/progress.h"
#include "integration/accuracy/check.h"
#include "integration/accuracy/fp64_pass.h"

#include <stdio.h>

typedef struct {
    Outputs outputs;
    uint64_t *digests; // of each output, on every rank; 0 for one without data
} Run;

typedef struct {
    Arena *arena;
    const ModelCheck *check;
    World *world;
    World alone; // this rank as a job of its own
    Group *alone_group;
    Rule rule;
    Outputs golden;
    Run reference;
    Error *error;
} Checker;

static bool save(const Checker *checker, const char *name, const Outputs *outputs) {
    const char *folder = checker->check->save_folder;
    if (!folder)
        return true;
    const char *path =
        arena_printf(checker->arena, checker->error, "%s/%s.safetensors", folder, name);
    return world_settle(checker->world,
                        checker->world->rank != 0 ||
                            (path && outputs_save(outputs, path, checker->error)),
                        checker->error);
}

static bool share_digests(Arena *arena, const Checker *checker, Run *run) {
    World *world = checker->world;
    size_t count = (size_t)run->outputs.count;
    TRY(ALLOC(arena, run->digests, count * world->size, checker->error));
    for (size_t i = 0; i < count; i++, progress_note()) {
        const Output *output = &run->outputs.list[i];
        if (output->data)
            run->digests[i] = digest_bytes(output->data, sizeof(float) * output_size(output), 0);
    }
    return world_gather(world, run->digests, count * sizeof(uint64_t), run->digests,
                        checker->error);
}

static bool run_candidate(Arena *arena, Checker *checker, const Candidate *candidate, bool is_last,
                          Run *run) {
    const ModelCheck *check = checker->check;
    Error *error = checker->error;
    Runtime runtime = *check->runtime;
    bool alone = candidate->spread == ON_ONE_RANK;
    if (alone) {
        runtime.world = &checker->alone;
        runtime.everyone = checker->alone_group;
    }
    if (!is_last)
        runtime.fault = (Fault){.kind = FAULT_NONE};
    TRY(outputs_plan(arena, &check->source->config, check->batch, false, &run->outputs, error));
    bool ran =
        (alone && checker->world->rank != 0) ||
        candidate_run(candidate, &runtime, check->source, check->batch, &run->outputs, error);
    check->runtime->fault.fired |= runtime.fault.fired;
    return (alone ? world_follow_first(checker->world, ran, error) : ran) &&
           share_digests(arena, checker, run);
}

static void trace_run(const Checker *checker, const char *candidate, const Run *run) {
    const Runtime *runtime = checker->check->runtime;
    for (int i = 0; i < run->outputs.count; i++) {
        const Output *output = &run->outputs.list[i];
        char name[sizeof output->name + 32];
        snprintf(name, sizeof name, "%s.%s", candidate, output->name);
        if (run->digests[i] && (role_is_checked(output->role) || runtime->trace_ops))
            trace_digest(runtime->trace, (RecordKey){0, 1, name}, run->digests[i]);
    }
}

static void judge_output(const Checker *checker, const Candidate *candidate, int index,
                         const Output *output, TensorFinding *finding) {
    const Output *reference = &checker->reference.outputs.list[index];
    Values golden = {checker->golden.list[index].data, ELEMENT_F64};
    Values result = {output->data, ELEMENT_F32};
    Format format = checker->check->runtime->format;
    Bounds stated = format == FORMAT_F32 ? f32_bounds : bf16_bounds;
    *finding =
        (TensorFinding){reference->name, output->role, output_size(output), output->is_vector};
    if (output->is_vector)
        snprintf(finding->layout, sizeof finding->layout, "F32 [%zu]", finding->count);
    else
        snprintf(finding->layout, sizeof finding->layout, "F32 [%d, %d]", output->rows,
                 output->cols);
    if (!output->data || !reference->data)
        finding->defect = "it was not computed";
    else if (checker->rule.cosine || (candidate != candidates && !candidate->float8.enabled))
        judge_by_rule(checker->rule, format == FORMAT_BF16, golden,
                      (Values){reference->data, ELEMENT_F32}, result, finding);
    else
        judge_by_bound(candidate->float8.enabled ? float8_bounds
                                                 : rule_reference_bounds(checker->rule, stated),
                       golden, result, finding);
}

static bool judge(const Checker *checker, const Candidate *candidate, const Run *run,
                  Judgement *judgement) {
    const Outputs *outputs = &run->outputs;
    trace_run(checker, candidate->name, run);
    TRY(ALLOC(checker->arena, judgement->findings, outputs->count, checker->error));
    for (int i = 0; i < outputs->count && checker->world->rank == 0; i++) {
        TensorRole role = outputs->list[i].role;
        if (!candidate->generator || (role != ROLE_GRADIENT && role != ROLE_BACKWARD))
            judge_output(checker, candidate, i, &outputs->list[i],
                         &judgement->findings[judgement->finding_count++]);
    }
    judgement_conclude(judgement);
    return save(checker, candidate->name, outputs);
}

// Turns the error of a run into the status of `count` judgements. Bad input stays an error, and so
// does a failure that leaves the ranks out of step.
static bool blame(const Checker *checker, AccuracyStatus status, const char *subject,
                  Judgement *judgements, int count) {
    Error *error = checker->error;
    TRY(error->status != STATUS_BAD_INPUT && (error->shared || checker->world->size == 1));
    const char *cause = arena_printf(checker->arena, error, "%s: %s", subject, error->message);
    TRY(cause);
    for (int i = 0; i < count; i++)
        judgements[i] = (Judgement){judgements[i].name, status, cause};
    *error = (Error){0};
    return true;
}

static bool check_repeats(Checker *checker, bool *differs) {
    Arena arena = {0};
    Run again;
    bool same =
        run_candidate(&arena, checker, candidates, checker->check->chosen_count == 1, &again);
    for (int i = 0; same && i < again.outputs.count; i++) {
        *differs = again.digests[i] != checker->reference.digests[i];
        same = !*differs || MISMATCH(checker->error, "first at %s", again.outputs.list[i].name);
        checker->error->shared = *differs;
    }
    arena_release(&arena);
    return same;
}

// The reference has taken the same input, so a refusal is about the candidate, such as sm90 on
// another GPU.
static bool account_for_failure(const Checker *checker, const Candidate *candidate,
                                AccuracyReport *report) {
    Error *error = checker->error;
    if (error->status == STATUS_BAD_INPUT && error->shared && !checker->check->named) {
        notice(checker->check->runtime->notices, "left out: %s: %s", candidate->name,
               error->message);
        *error = (Error){0};
        return true;
    }
    bool lacks_memory = strstr(error->message, " memory") != NULL;
    return blame(checker, lacks_memory ? ACCURACY_OUT_OF_MEMORY : ACCURACY_FAIL_TO_RUN,
                 "the run failed", &report->judgements[report->count++], 1);
}

static bool check_candidate(Checker *checker, int index, AccuracyReport *report) {
    const Candidate *candidate = checker->check->chosen[index];
    Arena arena = {0};
    Run run;
    report->judgements[report->count].name = candidate->name;
    bool checked =
        run_candidate(&arena, checker, candidate, index == checker->check->chosen_count - 1, &run)
            ? judge(checker, candidate, &run, &report->judgements[report->count++])
            : account_for_failure(checker, candidate, report);
    arena_release(&arena);
    return checked;
}

static bool make_golden(Checker *checker) {
    const ModelCheck *check = checker->check;
    return world_follow_first(checker->world,
                              checker->world->rank != 0 ||
                                  fp64_pass(&checker->alone, check->source, check->batch,
                                            &checker->golden, checker->error),
                              checker->error);
}

bool accuracy_check_model(Arena *arena, const ModelCheck *check, AccuracyReport *report,
                          Error *error) {
    Runtime *runtime = check->runtime;
    Checker checker = {
        arena,         check, runtime->world, world_alone(runtime->world), .rule = report->rule,
        .error = error};
    int count = report->count = check->chosen_count;
    TRY(ALLOC(arena, report->judgements, count, error) &&
        group_open(arena, &checker.alone, runtime->device, TRANSPORT_AUTO, runtime->notices,
                   &checker.alone_group, error) &&
        outputs_plan(arena, &check->source->config, check->batch, true, &checker.golden, error));
    Judgement *judgements = report->judgements;
    for (int i = 0; i < count; i++)
        judgements[i].name = check->chosen[i]->name;

    if (!report->rule.cosine && !make_golden(&checker))
        return blame(&checker, ACCURACY_FP64_FAILED, "the fp64 run failed", judgements, count);
    TRY(report->rule.cosine || save(&checker, "fp64", &checker.golden));
    bool differs = false;
    if (!run_candidate(arena, &checker, candidates, false, &checker.reference) ||
        !check_repeats(&checker, &differs))
        return blame(&checker, differs ? ACCURACY_REFERENCE_DIFFERS : ACCURACY_REFERENCE_FAILED,
                     differs ? "two runs of the reference differ" : "the reference's run failed",
                     judgements, count);
    TRY(judge(&checker, candidates, &checker.reference, judgements));
    report->count = 1;
    for (int i = 1; i < count; i++)
        TRY(check_candidate(&checker, i, report));
    return true;
}
