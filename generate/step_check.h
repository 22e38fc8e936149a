// The comparison that ranks make at every step.
#pragma once

#include "generate/workload.h"
#include "model/observer.h"
#include "parallel/runtime.h"

// What one rank made of one row. It has no padding, so its bytes can be compared.
typedef struct {
    RowLabel label;
    uint64_t residual_digest, logits_digest;
    SampleResult result;
    int64_t finish; // a FinishReason, which with stop strings depends on the tokenizer
} StepRecord;

// Whether other ranks, or the readers of a trace, see the records.
bool steps_are_compared(const Runtime *runtime);

// Collective. Fails, naming the step and the ranks, if the ranks' records differ or if any rank's
// logits were not finite. The traces are flushed first, for they show where it began.
bool check_step(Runtime *runtime, const StepRecord *records, int count, Error *error);
