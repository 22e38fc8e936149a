#include "model/hub.h"

#include "base/files.h"
#include "base/numbers.h"

#include <stdlib.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static char *cache_folder(Arena *arena, Error *error) {
    static const struct {
        const char *variable, *below;
    } places[] = {{"HF_HUB_CACHE", ""},
                  {"HUGGINGFACE_HUB_CACHE", ""},
                  {"HF_HOME", "/hub"},
                  {"XDG_CACHE_HOME", "/huggingface/hub"}};
    const char *home = getenv("HOME") ? getenv("HOME") : "";
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *value = getenv(places[i].variable);
        bool in_home = value && strncmp(value, "~/", 2) == 0;
        if (value && *value)
            return arena_printf(arena, error, "%s%s%s", in_home ? home : "", value + in_home,
                                places[i].below);
    }
    return arena_printf(arena, error, "%s/.cache/huggingface/hub", home);
}

// The length of ORG in ORG/NAME, or 0 if `name` has another form.
static int organization_size(const char *name) {
    size_t size = strspn(name, NAME_CHARACTERS);
    if (size == 0 || name[0] == '.' || name[size] != '/')
        return 0;
    const char *rest = name + size + 1;
    return *rest && !rest[strspn(rest, NAME_CHARACTERS)] ? (int)size : 0;
}

bool hub_resolve(Arena *arena, const char *name, const char **path, Error *error) {
    *path = name;
    if (path_exists(name))
        return true;
    int organization = organization_size(name);
    if (organization == 0)
        return BAD_INPUT(error, "'%s' does not exist, and is no hub name (ORG/NAME)", name);
    const char *cache = cache_folder(arena, error), *repository, *reference;
    TRY(cache &&
        (repository = arena_printf(arena, error, "%s/models--%.*s--%s", cache, organization, name,
                                   name + organization + 1)) &&
        (reference = path_join(arena, repository, "refs/main", error)));
    if (path_exists(reference)) {
        Text commit;
        TRY(file_read(arena, reference, &commit, error));
        int digits = (int)strspn(commit.data, "0123456789abcdef");
        TRY(*path =
                arena_printf(arena, error, "%s/snapshots/%.*s", repository, digits, commit.data));
        if (digits > 0 && path_is_folder(*path))
            return true;
    }
    return BAD_INPUT(error,
                     "'%s' is neither a folder nor in the hub cache (%s); to fetch a model, run "
                     "`hf download %s`",
                     name, cache, name);
}
