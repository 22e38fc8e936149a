#include "generate/step_check.h"

#include "base/digest.h"
#include "parallel/agreement.h"

#include <stdio.h>

// Goes through one record in causal order, to say what is wrong with it.
static bool explain(World *world, StepRecord record, Error *error) {
    char place[64], what[5][128];
    snprintf(place, sizeof place, "at step %d of sequence %d", record.label.step,
             record.label.sequence);
    const char *const names[] = {"final residual", "logits", "token", "log-probability",
                                 "finish reason"};
    for (int i = 0; i < 5; i++)
        snprintf(what[i], sizeof what[i], "the %s %s", names[i], place);
    bool finite = record.result.token != NOT_FINITE || BROKEN(error,
                                                              "%s are not finite (NaN or "
                                                              "infinity)",
                                                              what[1]);
    return world_settle(world, finite, error) &&
           agree_on(world, error, what[0], DIGEST_FORMAT, record.residual_digest) &&
           agree_on(world, error, what[1], DIGEST_FORMAT, record.logits_digest) &&
           agree_on(world, error, what[2], "%d", record.result.token) &&
           agree_on(world, error, what[3], "%.9g", record.result.logprob) &&
           agree_on(world, error, what[4], "%s", finish_names[record.finish]);
}

bool steps_are_compared(const Runtime *runtime) {
    return runtime->trace || runtime->world->size > 1;
}

bool check_step(Runtime *runtime, const StepRecord *records, int count, Error *error) {
    bool sound;
    TRY(trace_flush(runtime->trace, error) &&
        group_is_unanimous(runtime->everyone, records, count * sizeof *records, &sound, error));
    for (int i = 0; i < count; i++)
        sound &= records[i].result.token != NOT_FINITE;
    for (int i = 0; i < count && !sound; i++)
        TRY(explain(runtime->world, records[i], error));
    return sound || MISMATCH(error, "ranks disagree on which step comes next");
}
