// libFuzzer's entry points. FUZZ_TARGET names the parser, and scripts/fuzz.sh runs them all.
#include "tests/fuzz/fuzz.h"

#include "base/numbers.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DIVIDER "\n8<\n"

// The kinds of tokenizer file share a function, and each has a corpus of its own.
static const struct {
    const char *name;
    FuzzTarget *run;
} targets[] = {{"text", fuzz_text},
               {"json", fuzz_json},
               {"safetensors", fuzz_safetensors},
               {"flags", fuzz_flags},
               {"job_config", fuzz_job_config},
               {"model_config", fuzz_model_config},
               {"model_folder", fuzz_model_folder},
               {"tokenizer_json", fuzz_tokenizer},
               {"sentencepiece", fuzz_tokenizer},
               {"tiktoken", fuzz_tokenizer},
               {"pattern", fuzz_pattern},
               {"requests", fuzz_requests},
               {"dataset", fuzz_dataset},
               {"metrics", fuzz_metrics},
               {"suite", fuzz_suite},
               {"result", fuzz_result},
               {"logprobs", fuzz_logprobs},
               {"trace", fuzz_trace},
               {"expected", fuzz_expected},
               {"tensors", fuzz_tensors}};

static FuzzTarget *chosen;

static void drop_notice(void *context, const char *message) {
    (void)context, (void)message;
}

const Notices no_notices = {drop_notice};

void fuzz_fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: ERROR: expected %s\n", file, line, condition);
    abort();
}

Text take_part(Text *input) {
    const char *end = memmem(input->data, input->size, DIVIDER, strlen(DIVIDER));
    Text part = {input->data, end ? (size_t)(end - input->data) : input->size};
    size_t taken = part.size + (end ? strlen(DIVIDER) : 0);
    *input = (Text){input->data + taken, input->size - taken};
    return part;
}

const char *put_file(const char *name, Text contents) {
    unlink(name);
    if (contents.size > 0) {
        FILE *file = fopen(name, "we");
        EXPECT(file && fwrite(contents.data, 1, contents.size, file) == contents.size);
        EXPECT(fclose(file) == 0);
    }
    return name;
}

bool is_utf8(Text text) {
    return text_valid_utf8_size(text) == text.size;
}

bool is_safe_to_print(Text text) {
    return is_utf8(text) && !memchr(text.data, '\x1b', text.size);
}

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

// Without a target it lists them.
int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        if (!name)
            puts(targets[i].name);
        else if (strcmp(name, targets[i].name) == 0)
            chosen = targets[i].run;
    }
    if (!name)
        exit(0);
    EXPECT(chosen);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Arena arena = {0};
    Error error = {0};
    bool accepted = chosen(&arena, (Text){(const char *)bytes, size}, &error);
    arena_release(&arena);
    if (!accepted && (error.status != STATUS_BAD_INPUT || !*error.message)) {
        fprintf(stderr, "refused with status %d: %s\n", error.status, error.message);
        fuzz_fail(__FILE__, __LINE__, "a refusal to be bad input, with a message");
    }
    return 0;
}
