// What the fuzz targets share. Each runs in a scratch folder, and may refuse its input.
#pragma once

#include "base/text.h"

// Returns what the parser did: false with the error set, or true.
typedef bool FuzzTarget(Arena *arena, Text input, Error *error);

FuzzTarget fuzz_text, fuzz_json, fuzz_safetensors, fuzz_flags, fuzz_job_config, fuzz_model_config,
    fuzz_model_folder, fuzz_tokenizer, fuzz_pattern, fuzz_requests, fuzz_dataset, fuzz_metrics,
    fuzz_suite, fuzz_result, fuzz_logprobs, fuzz_trace, fuzz_expected, fuzz_tensors;

// Ends the process, which libFuzzer reports as a finding.
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);
#define EXPECT(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

// Removes the first part from an input whose parts are divided by a line "8<".
Text take_part(Text *input);

// Writes a file and returns its name. With empty contents there is no such file.
const char *put_file(const char *name, Text contents);

bool is_utf8(Text text);
bool is_safe_to_print(Text text);

extern const Notices no_notices;
