// What jobs read and what they leave.
#include "tests/fuzz/fuzz.h"

#include "cli/prompts.h"
#include "integration/compare_write.h"
#include "integration/elements.h"
#include "integration/foreign_logprobs.h"
#include "integration/stored_result.h"
#include "integration/suite.h"
#include "train/documents.h"
#include "train/metrics.h"

static const Tokenizer *builtin_tokenizer(void) {
    static Arena forever;
    static Tokenizer *tokenizer;
    EXPECT(tokenizer ||
           tokenizer_open_bytes(&forever, tokenizer_builtin_model(), &tokenizer, &(Error){0}));
    return tokenizer;
}

static bool check_workload(const Workload *workload, Error *error) {
    ModelConfig config;
    EXPECT(config_from_preset("tiny", &config));
    return workload_check(workload, &config, builtin_tokenizer(), error);
}

// The first part chooses the chat format by its length.
bool fuzz_requests(Arena *arena, Text input, Error *error) {
    PromptOptions options = {.chat = (int)(take_part(&input).size % (CHAT_MISTRAL + 1))};
    options.list = (OptionList){&(struct OptionUse){"prompts", put_file("requests", input)}, 1};
    PromptRules rules = {builtin_tokenizer(), true, 1, 1, {.temperature = 1, .top_p = 1}};
    Workload workload = {0};
    return prompts_read(arena, options, rules, &workload, error) &&
           check_workload(&workload, error);
}

bool fuzz_dataset(Arena *arena, Text input, Error *error) {
    Documents documents;
    uint64_t digest;
    TRY(documents_open(arena, put_file("data", input), &documents, error) &&
        documents_digest(&documents, UINT64_MAX, &digest, error));
    for (uint64_t offset = 0;;) {
        uint64_t before = offset;
        Text text;
        TRY(documents_read(arena, &documents, &offset, &text, error));
        if (!text.data)
            return true;
        EXPECT(offset > before && is_utf8(text));
    }
}

bool fuzz_metrics(Arena *arena, Text input, Error *error) {
    MetricsFile metrics;
    put_file("metrics.jsonl", input);
    TRY(metrics_open(arena, ".", 1, false, no_notices, &metrics, error));
    uint64_t kept = metrics.file->size;
    EXPECT(kept == 0 || (kept <= input.size && input.data[kept - 1] == '\n'));
    return true;
}

// Labels become folders.
bool fuzz_suite(Arena *arena, Text input, Error *error) {
    Suite suite;
    TRY(suite_read(arena, put_file("suite.toml", input), &suite, error));
    for (const Test *test = suite.tests; test < suite.tests + suite.test_count; test++) {
        EXPECT(path_is_plain_name(text_of(test->label)));
        for (const Test *other = suite.tests; other < test; other++)
            EXPECT(strcmp(other->label, test->label) != 0);
        for (int i = 0; i < test->step_count; i++)
            EXPECT(path_is_plain_name(text_of(test->steps[i].label)) && test->steps[i].same_as < i);
    }
    return true;
}

bool fuzz_result(Arena *arena, Text input, Error *error) {
    Workload workload = {0};
    return stored_result_read(arena, put_file("result", input), &(StoredResult){0}, &workload,
                              error) &&
           check_workload(&workload, error);
}

bool fuzz_logprobs(Arena *arena, Text input, Error *error) {
    ForeignLogprobs foreign;
    Workload workload = {.score = true};
    TRY(foreign_logprobs_read(arena, put_file("logprobs", input), &foreign, &workload, error) &&
        check_workload(&workload, error));
    for (int i = 0; i < workload.count; i++)
        EXPECT((size_t)foreign.entries[i].count < workload.requests[i].prompt.count);
    return true;
}

// The subject has two ranks, and the reference one.
bool fuzz_trace(Arena *arena, Text input, Error *error) {
    static const char *const names[] = {"a/rank-0.jsonl", "a/rank-1.jsonl", "b/rank-0.jsonl",
                                        "a/values-0.bin", "a/values-1.bin", "b/values-0.bin"};
    Buffer *out = buffer_new(arena, error);
    TRY(out && folder_create("a", error) && folder_create("b", error));
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        put_file(names[i], take_part(&input));
    Comparison comparison;
    TraceSource reference = {path_exists(names[2]) ? "b" : NULL, "b"};
    TRY(compare_traces(arena, (TraceSource){"a", "a"}, reference, &comparison, error));
    comparison_write_headline(out, &comparison);
    comparison_write_details(out, &comparison);
    EXPECT(is_safe_to_print(buffer_text(out)));
    buffer_clear(out);
    buffer_printf(out, "{");
    comparison_write_json(out, &comparison);
    buffer_printf(out, "}");
    EXPECT(json_check_syntax(buffer_text(out), error));
    return comparison.finding != TRACES_DIFFER ||
           elements_compare(&comparison, &(WrongElement){0}, error);
}
