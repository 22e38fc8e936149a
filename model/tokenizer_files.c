#include "model/tokenizer_files.h"

#include "base/digest.h"
#include "model/hub.h"
#include "model/source.h"

// What transformers needs in order to open a bare SentencePiece model.
static const char sentencepiece_config[] =
    "{\"tokenizer_class\": \"LlamaTokenizer\", \"add_bos_token\": true}\n";

static void add(TokenizerFiles *files, int file, Text contents) {
    files->files[files->count].name = tokenizer_file_names[file];
    files->files[files->count++].contents = contents;
}

static bool add_if_present(Arena *arena, const char *folder, int file, TokenizerFiles *files,
                           Error *error) {
    const char *path = path_join(arena, folder, tokenizer_file_names[file], error);
    Text contents;
    TRY(path);
    if (!path_exists(path))
        return true;
    TRY(file_read(arena, path, &contents, error));
    add(files, file, contents);
    return true;
}

static bool read_from_disk(Arena *arena, const char *path, TokenizerFiles *files, Error *error) {
    const char *folder = path;
    int first = TOKENIZER_JSON;
    if (!path_is_folder(path)) {
        Text contents;
        TRY(file_read(arena, path, &contents, error) &&
            (folder = path_beside(arena, path, "", error)));
        add(files, tokenizer_is_json(contents) ? TOKENIZER_JSON : TOKENIZER_MODEL, contents);
        first = TOKENIZER_CONFIG;
    }
    for (int file = first; file < TOKENIZER_FILE_COUNT; file++)
        TRY(add_if_present(arena, folder, file, files, error));
    return true;
}

bool tokenizer_files_read(Arena *arena, const char *name, TokenizerFiles *files, Error *error) {
    *files = (TokenizerFiles){0};
    if (strcmp(name, BUILTIN_MODEL) == 0)
        add(files, TOKENIZER_MODEL, tokenizer_builtin_model());
    else
        TRY(hub_resolve(arena, name, &name, error) && read_from_disk(arena, name, files, error));
    Text first = files->files[0].contents;
    if (files->count == 1 && !tokenizer_is_json(first) && !tokenizer_is_tiktoken(first))
        add(files, TOKENIZER_CONFIG, text_of(sentencepiece_config));
    files->digest = digest_bytes(first.data, first.size, 0);
    return true;
}
