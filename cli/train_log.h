// What train prints as it goes: a summary of the job, and torchtitan's log line.
#pragma once

#include "cli/command.h"
#include "train/job.h"

typedef struct {
    const Job *job;
    bool shown;      // LOG_RANK lists this rank
    char prefix[24]; // names it, unless it is rank 0 alone
    double flops_per_token, peak_flops;
    double seconds; // since the last line
    int steps;
} TrainLog;

bool train_log_start(const Invocation *invocation, const Job *job, TrainLog *log, Error *error);
void train_log_step(TrainLog *log, StepMetrics metrics);

// Fails once the log's reader has left, as under `| head`. A full disk stops no training.
bool train_log_check(Error *error);
