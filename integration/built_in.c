#include "integration/built_in.h"

#include "integration/folders.h"

static const BuiltInFile *find_suite(const char *name) {
    for (const BuiltInFile *file = built_in_files; file->path; file++)
        if (text_starts_with(text_of(file->path), name) &&
            strcmp(file->path + strlen(name), ".toml") == 0)
            return file;
    return NULL;
}

Text built_in_suite(const char *name) {
    const BuiltInFile *file = find_suite(name);
    return file ? file->contents() : (Text){0};
}

bool built_in_unpack(Arena *arena, const char *folder, Error *error) {
    TRY(folder_renew(folder, error));
    for (const BuiltInFile *file = built_in_files; file->path; file++) {
        const char *path = path_join(arena, folder, file->path, error);
        TRY(path && file_replace(path, file->contents(), error));
    }
    return true;
}
