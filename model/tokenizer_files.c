#include "model/tokenizer_files.h"

#include "base/digest.h"
#include "base/numbers.h"
#include "model/hub.h"
#include "model/source.h"

// What transformers needs in order to open a bare SentencePiece model.
static const char sentencepiece_config[] =
    "{\"tokenizer_class\": \"LlamaTokenizer\", \"add_bos_token\": true}\n";

static void add(TokenizerFiles *files, const char *name, Text contents) {
    files->files[files->count].name = name;
    files->files[files->count++].contents = contents;
}

static bool add_if_present(Arena *arena, const char *folder, const char *name,
                           TokenizerFiles *files, Error *error) {
    const char *path = path_join(arena, folder, name, error);
    Text contents;
    TRY(path);
    if (!path_exists(path))
        return true;
    TRY(file_read(arena, path, &contents, error));
    add(files, name, contents);
    return true;
}

static bool read_from_disk(Arena *arena, const char *path, TokenizerFiles *files, Error *error) {
    static const char *const names[] = {"tokenizer.json", "tokenizer.model",
                                        "tokenizer_config.json", "special_tokens_map.json",
                                        "chat_template.jinja"};
    size_t first = 0;
    if (!path_is_folder(path)) {
        Text contents;
        TRY(file_read(arena, path, &contents, error));
        add(files, names[tokenizer_is_json(contents) ? 0 : 1], contents);
        first = 2;
        const char *slash = strrchr(path, '/');
        TRY(path = arena_printf(arena, error, "%.*s", slash ? (int)(slash - path) + 1 : 0, path));
    }
    for (size_t i = first; i < COUNT_OF(names); i++)
        TRY(add_if_present(arena, path, names[i], files, error));
    return true;
}

bool tokenizer_files_read(Arena *arena, const char *name, TokenizerFiles *files, Error *error) {
    *files = (TokenizerFiles){0};
    if (strcmp(name, BUILTIN_MODEL) == 0)
        add(files, "tokenizer.model", tokenizer_builtin_model());
    else
        TRY(hub_resolve(arena, name, &name, error) && read_from_disk(arena, name, files, error));
    Text first = files->files[0].contents;
    if (files->count == 1 && !tokenizer_is_json(first) && !tokenizer_is_tiktoken(first))
        add(files, "tokenizer_config.json", text_of(sentencepiece_config));
    files->digest = digest_bytes(first.data, first.size, 0);
    return true;
}
