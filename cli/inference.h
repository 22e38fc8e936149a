// What generate, score and replay share: their flags, and the way from flags to a loaded engine.
#pragma once

#include "cli/command.h"
#include "cli/prompts.h"
#include "generate/logits_file.h"
#include "generate/result.h"
#include "model/hub_fetch.h"
#include "train/trainer.h"

typedef struct {
    const char *model, *revision, *job_config, *tokenizer;
} ModelOptions;

extern const Option model_option_table[];

// Collective. Applies --revision, --config and the default model, and downloads what they name.
bool model_options_complete(Invocation *invocation, ModelOptions *options, HubParts parts,
                            Error *error);

typedef struct {
    RuntimeOptions runtime_options;
    ModelOptions model_options;
    PromptOptions prompts;
    const char *logits_path;
    Sampling sampling; // all but the seed
    int samples;
    bool through_trainer;
    Workload workload; // without requests, it gets them from `prompts`

    Runtime runtime;
    ModelSource source;
    Engine engine;
    Trainer *trainer;        // with --trainer, what runs the model in the engine's place
    LogitsFile *logits_file; // rank 0's, with --save-logits
} Inference;

// Its values are the Inference.
extern const Option engine_option_table[];

Inference inference_defaults(void);

// Collective. Everything between parsing the flags and running the engine.
bool inference_prepare(Invocation *invocation, Inference *inference, Error *error);

// Its first steps, for a command that has checks of its own between them. The third is local: it
// checks the requests and opens the logits file.
bool inference_open_model(Invocation *invocation, Inference *inference, Error *error);
bool inference_start_runtime(Invocation *invocation, Inference *inference, Error *error);
bool inference_accept_workload(Invocation *invocation, Inference *inference, Error *error);

// Collective. Runs the engine, telling `listener` of each step, and completes the output files.
bool inference_run(Inference *inference, Listener listener, Error *error);

// Collective.
bool inference_print_json(Invocation *invocation, Inference *inference, Error *error);

// Prints the speed and then the verdict.
bool inference_print_verdict(Invocation *invocation, const Inference *inference, Error *error);
