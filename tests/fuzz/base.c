// Text, JSON, safetensors and settings.
#include "tests/fuzz/fuzz.h"

#include "base/json_write.h"
#include "base/safetensors.h"
#include "integration/escape.h"
#include "model/hub.h"
#include "train/job.h"

bool fuzz_text(Arena *arena, Text input, Error *error) {
    Buffer *out = buffer_new(arena, error);
    const Value *string;
    TRY(out);
    json_write_string(out, input);
    EXPECT(json_parse(arena, buffer_text(out), &string, error));
    EXPECT(!is_utf8(input) || text_equal(string->text, input));
    buffer_clear(out);
    escape_line(out, input);
    EXPECT(!strpbrk(buffer_text(out).data, "\n\r\x1b"));
    buffer_clear(out);
    escape_markup(out, input);
    EXPECT(is_utf8(buffer_text(out)) && !strpbrk(buffer_text(out).data, "<>\""));
    Text text;
    TRY(file_read_text(arena, put_file("text", input), &text, error));
    EXPECT(is_utf8(text) && text.data[text.size] == '\0');
    return true;
}

// Our scanner and simdjson must agree on what JSON is, except for numbers that no double holds.
bool fuzz_json(Arena *arena, Text input, Error *error) {
    const Value *root;
    bool parsed = json_parse(arena, input, &root, error);
    if (!text_starts_with(input, "\xef\xbb\xbf"))
        EXPECT(parsed == json_check_syntax(input, &(Error){0}) ||
               (!parsed && strstr(error->message, "parsing a number")));
    return parsed;
}

bool fuzz_safetensors(Arena *arena, Text input, Error *error) {
    File file = {"weights", .size = input.size, .memory = input.data};
    TensorSet set;
    TRY(safetensors_open(arena, &file, &set, error));
    for (const StoredTensor *tensor = set.tensors; tensor < set.tensors + set.count; tensor++) {
        EXPECT(tensor->offset <= input.size && tensor->bytes <= input.size - tensor->offset);
        EXPECT(tensor_set_find(set, tensor->name) == tensor);
    }
    return true;
}

static bool check_job(Arena *arena, JobConfig *config, Error *error) {
    Buffer *out = buffer_new(arena, error);
    TRY(out && job_config_check_foreign(config, no_notices, error) &&
        job_check_config(config, error));
    options_write_values(out, &(OptionGroup){"", job_option_table, config});
    Job job = {*config};
    return job_plan(&job, 4, no_notices, &(TrainerSetup){0}, error);
}

bool fuzz_job_config(Arena *arena, Text input, Error *error) {
    JobConfig config;
    return job_config_read(arena, put_file("job.toml", input), &config, error) &&
           check_job(arena, &config, error);
}

// A line is an argument of `train`.
bool fuzz_flags(Arena *arena, Text input, Error *error) {
    char **arguments;
    int count = 0;
    TRY(ALLOC(arena, arguments, input.size, error));
    while (input.size > 0) {
        Text line = text_take_line(&input);
        TRY(arguments[count++] = arena_printf(arena, error, "%.*s", (int)line.size, line.data));
    }
    static Arena forever;
    static JobConfig defaults;
    EXPECT(defaults.flavor || job_config_read(&forever, NULL, &defaults, error));
    JobConfig config = defaults;
    Fault fault;
    const OptionGroup groups[] = {{"", job_option_table, &config},
                                  {"", runtime_option_table, &config.runtime},
                                  {"", foreign_option_table, &config},
                                  {0}};
    TRY(options_parse(arena, groups, count, arguments, NULL, error) &&
        fault_parse(arena, &(World){.size = 4}, config.runtime.fault, &fault, error));
    if (config.checkpoint.initial_path) {
        HubRepository hub;
        TRY(hub_repository(arena, config.checkpoint.initial_path, &hub, error));
        size_t cache = strlen(hub.cache);
        EXPECT(path_is_plain_name(text_of(hub.folder + cache + 1)));
        EXPECT(!hub.reference || !strstr(hub.reference + cache, "/."));
    }
    return check_job(arena, &config, error);
}
