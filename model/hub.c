#include "model/hub.h"

#include "base/files.h"
#include "base/numbers.h"
#include "device/system.h"

#include <stdlib.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

enum { LONGEST_PART = 96, COMMIT_DIGITS = 40, DEFAULT_SILENCE_SECONDS = 10 };

static bool is_on(const char *name) {
    static const char *const words[] = {"1", "on", "yes", "true"};
    const char *value = system_variable(name);
    for (size_t i = 0; value && i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

// The path in `chosen` if that is not NULL, or else `name` in the folder of HF_HOME.
static char *find_place(Arena *arena, const char *chosen, const char *name, Error *error) {
    const char *home = system_variable("HOME") ? system_variable("HOME") : "", *below = "";
    if (chosen)
        name = "";
    else if (!(chosen = system_variable("HF_HOME"))) {
        chosen = system_variable("XDG_CACHE_HOME") ? system_variable("XDG_CACHE_HOME") : "~/.cache";
        below = "/huggingface";
    }
    bool in_home = strncmp(chosen, "~/", 2) == 0;
    return arena_printf(arena, error, "%s%s%s%s", in_home ? home : "", chosen + in_home, below,
                        name);
}

// The size of the ORG, NAME or part of a revision at the start of `text`; 0 if there is none.
// Without "--", no two names share a folder.
static size_t part_size(const char *text) {
    size_t size = strspn(text, NAME_CHARACTERS);
    bool valid = size <= LONGEST_PART && text[0] != '.' && !memmem(text, size, "..", 2) &&
                 !memmem(text, size, "--", 2);
    return valid ? size : 0;
}

static bool is_revision(const char *text) {
    for (size_t size; (size = part_size(text)) > 0; text += size + 1)
        if (text[size] != '/')
            return text[size] == '\0';
    return false;
}

static bool has_form(const char *name) {
    size_t size = part_size(name);
    if (size == 0 || name[size] != '/')
        return false;
    name += size + 1;
    size = part_size(name);
    return size > 0 && (name[size] == '\0' || (name[size] == '@' && is_revision(name + size + 1)));
}

bool hub_is_name(const char *name) {
    return has_form(name) && !path_exists(name);
}

bool hub_is_commit(const char *text) {
    return strspn(text, "0123456789abcdef") == COMMIT_DIGITS && text[COMMIT_DIGITS] == '\0';
}

const char *hub_name_at(Arena *arena, const char *name, const char *revision, Error *error) {
    return arena_printf(arena, error, "%.*s@%s", (int)strcspn(name, "@"), name, revision);
}

bool hub_repository(Arena *arena, const char *name, HubRepository *out, Error *error) {
    if (!has_form(name))
        return BAD_INPUT(error, "'%s' does not exist, and is no hub name (ORG/NAME[@REVISION])",
                         name);
    int slash = (int)strcspn(name, "/"), end = (int)strcspn(name, "@");
    const char *chosen = system_variable("HF_HUB_CACHE"), *own;
    chosen = chosen ? chosen : system_variable("HUGGINGFACE_HUB_CACHE");
    *out = (HubRepository){.name = name, .revision = name[end] ? name + end + 1 : NULL};
    const char *revision = out->revision ? out->revision : "main";
    return (out->id = arena_printf(arena, error, "%.*s", end, name)) &&
           (own =
                arena_printf(arena, error, "models--%.*s--%s", slash, name, out->id + slash + 1)) &&
           (out->cache = find_place(arena, chosen, "/hub", error)) &&
           (out->folder = path_join(arena, out->cache, own, error)) &&
           (out->locks = arena_printf(arena, error, "%s/.locks/%s", out->cache, own)) &&
           (hub_is_commit(revision) ||
            (out->reference = arena_printf(arena, error, "%s/refs/%s", out->folder, revision)));
}

// The text of a file, without the white space around it.
static bool read_word(Arena *arena, const char *path, const char **word, Error *error) {
    Text text;
    TRY(file_read_text(arena, path, &text, error));
    text = text_trim(text);
    return (*word = arena_printf(arena, error, "%.*s", (int)text.size, text.data)) != NULL;
}

bool hub_cached_commit(Arena *arena, const HubRepository *repository, const char **commit,
                       Error *error) {
    const char *reference = repository->reference;
    *commit = reference ? NULL : repository->revision;
    if (!reference || !path_exists(reference) || path_is_folder(reference))
        return true;
    TRY(read_word(arena, reference, commit, error));
    *commit = hub_is_commit(*commit) ? *commit : NULL;
    return true;
}

bool hub_resolve(Arena *arena, const char *name, const char **path, Error *error) {
    *path = name;
    if (path_exists(name))
        return true;
    HubRepository repository;
    const char *commit;
    TRY(hub_repository(arena, name, &repository, error) &&
        hub_cached_commit(arena, &repository, &commit, error));
    TRY(!commit ||
        (*path = arena_printf(arena, error, "%s/snapshots/%s", repository.folder, commit)));
    return (commit && path_is_folder(*path)) ||
           BAD_INPUT(error, "'%s' is neither a folder nor in the hub cache (%s)", name,
                     repository.cache);
}

static bool read_seconds(const char *name, double *seconds, Error *error) {
    const char *text = system_variable(name);
    char *end = NULL;
    long whole = text ? strtol(text, &end, 10) : DEFAULT_SILENCE_SECONDS;
    *seconds = (double)whole;
    return !text || (!*end && whole > 0) ||
           BAD_INPUT(error, "%s must be a whole number of seconds, not '%s'", name, text);
}

bool hub_settings(Arena *arena, HubSettings *settings, Error *error) {
    const char *endpoint = system_variable("HF_ENDPOINT");
    endpoint = endpoint ? endpoint : "https://huggingface.co";
    int size = (int)strlen(endpoint);
    while (size > 0 && endpoint[size - 1] == '/')
        size--;
    *settings = (HubSettings){.endpoint = arena_printf(arena, error, "%.*s", size, endpoint),
                              .offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
                              .quiet = is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
                              .avoid_symlinks = is_on("HF_HUB_DISABLE_SYMLINKS")};
    return settings->endpoint &&
           read_seconds("HF_HUB_ETAG_TIMEOUT", &settings->metadata_seconds, error) &&
           read_seconds("HF_HUB_DOWNLOAD_TIMEOUT", &settings->download_seconds, error);
}

bool hub_token(Arena *arena, const char **token, Error *error) {
    *token = NULL;
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    const char *source = system_variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *word = system_variable(source);
    if (word) {
        Text text = text_trim(text_of(word));
        TRY(word = arena_printf(arena, error, "%.*s", (int)text.size, text.data));
    } else {
        TRY(source = find_place(arena, system_variable("HF_TOKEN_PATH"), "/token", error));
        TRY(!path_exists(source) || read_word(arena, source, &word, error));
    }
    // A line break would start a header of its own.
    for (const char *at = word; at && *at; at++)
        if (*at <= ' ' || *at > '~')
            return BAD_INPUT(error, "the token in %s is not one word of ASCII", source);
    *token = word && *word ? word : NULL;
    return true;
}
