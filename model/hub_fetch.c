#include "model/hub_fetch.h"

#include "base/digest.h"
#include "base/files.h"
#include "model/checkpoint.h"
#include "model/hub_blob.h"
#include "tokenizer/tokenizer.h"

#include <fcntl.h>

// One walk over the files of a commit. Before the client connects, it only looks at the cache.
typedef struct {
    Arena *arena;
    HubClient client;
    HubParts parts;
    const char *commit, *snapshot;
    bool in_doubt; // about a file that the cache neither has nor knows to be absent
} Fetch;

static bool is_cached(Fetch *fetch, const char *name) {
    const char *path = path_join(fetch->arena, fetch->snapshot, name, &(Error){0});
    return path && path_exists(path);
}

static bool ask_hub(Fetch *fetch, const char *name, const char *path, const char *absence,
                    Error *error) {
    Arena *arena = fetch->arena;
    HubFile file;
    File *mark;
    TRY(hub_describe(arena, &fetch->client, fetch->commit, name, &file, error));
    if (file.commit && strcmp(file.commit, fetch->commit) != 0)
        return BROKEN(error, "the hub sent commit %s in place of %s", file.commit, fetch->commit);
    if (file.etag)
        return folder_create(fetch->snapshot, error) &&
               hub_blob_install(&fetch->client, &file, path, error);
    // A 404 that names no commit may be a proxy's, so it is not remembered.
    return !file.commit || (folder_create_for(arena, absence, error) &&
                            file_open_with(arena, absence, O_WRONLY | O_CREAT, &mark, error));
}

// Gets a file if the commit has it. is_cached then says whether it does.
static bool want(Fetch *fetch, const char *name, Error *error) {
    const char *path = path_join(fetch->arena, fetch->snapshot, name, error);
    const char *absence = arena_printf(fetch->arena, error, "%s/.no_exist/%s/%s",
                                       fetch->client.repository.folder, fetch->commit, name);
    TRY(path && absence);
    if (path_exists(path) || path_exists(absence))
        return true;
    fetch->in_doubt = true;
    return !fetch->client.http || ask_hub(fetch, name, path, absence, error) ||
           IN_CONTEXT(error, "%s", name);
}

static bool want_either(Fetch *fetch, const char *first, const char *second, bool *found,
                        Error *error) {
    TRY(is_cached(fetch, second) || want(fetch, first, error));
    TRY(is_cached(fetch, first) || want(fetch, second, error));
    *found = is_cached(fetch, first) || is_cached(fetch, second);
    return true;
}

static bool lacks(const Fetch *fetch, const char *what, Error *error) {
    return BAD_INPUT(error, "the %s has no %s", fetch->client.http ? "repository" : "cache", what);
}

static bool need(Fetch *fetch, const char *name, Error *error) {
    return want(fetch, name, error) && (is_cached(fetch, name) || lacks(fetch, name, error));
}

static bool fetch_tokenizer(Fetch *fetch, Error *error) {
    const char *const *names = tokenizer_file_names;
    bool found;
    TRY(want_either(fetch, names[TOKENIZER_JSON], names[TOKENIZER_MODEL], &found, error));
    for (int file = TOKENIZER_CONFIG; found && file < TOKENIZER_FILE_COUNT; file++)
        TRY(want(fetch, names[file], error));
    return found || fetch->parts == HUB_MODEL ||
           lacks(fetch, "tokenizer.json or tokenizer.model", error);
}

static bool fetch_shards(Fetch *fetch, Error *error) {
    const char *path = path_join(fetch->arena, fetch->snapshot, INDEX_NAME, error);
    const Value *map;
    TRY(path && checkpoint_read_index(fetch->arena, path, &map, error));
    for (size_t i = 0; i < map->count; i++) {
        Text shard = map->items[i].text;
        TRY((i > 0 && text_equal(shard, map->items[i - 1].text)) || need(fetch, shard.data, error));
    }
    return true;
}

// A model that cannot run is refused before its weights are downloaded.
static bool check_config(Fetch *fetch, Error *error) {
    const char *path = path_join(fetch->arena, fetch->snapshot, CONFIG_NAME, error);
    const Value *root;
    return path && json_read_object(fetch->arena, path, &root, error) &&
           (config_from_json(root, &(ModelConfig){0}, error) || IN_CONTEXT(error, CONFIG_NAME));
}

static bool fetch_commit(Fetch *fetch, const char *commit, Error *error) {
    fetch->commit = commit;
    TRY(fetch->snapshot = arena_printf(fetch->arena, error, "%s/snapshots/%s",
                                       fetch->client.repository.folder, commit));
    if (fetch->parts == HUB_TOKENIZER) // transformers looks for the tokenizer's class in the config
        return fetch_tokenizer(fetch, error) && want(fetch, CONFIG_NAME, error);
    bool found;
    TRY(need(fetch, CONFIG_NAME, error) && (!fetch->client.http || check_config(fetch, error)) &&
        want(fetch, GENERATION_CONFIG_NAME, error) && fetch_tokenizer(fetch, error) &&
        want_either(fetch, WEIGHTS_NAME, INDEX_NAME, &found, error));
    if (!found)
        return lacks(fetch, "safetensors weights, the only kind that lockstep reads", error);
    return !is_cached(fetch, INDEX_NAME) || fetch_shards(fetch, error);
}

static bool find_commit(Fetch *fetch, const char **commit, Error *error) {
    HubClient *client = &fetch->client;
    const char *revision = client->repository.revision;
    HubFile file;
    TRY(hub_describe(fetch->arena, client, revision ? revision : "main", CONFIG_NAME, &file,
                     error));
    return (*commit = file.commit) ||
           BAD_INPUT(error, "%s has no such model (HTTP 404)", http_home(client->http));
}

// The reference moves last, so an update that is cut short leaves the old commit in use.
static bool fetch_online(Fetch *fetch, const char *cached, bool follows, Error *error) {
    const char *commit = cached;
    return hub_connect(fetch->arena, &fetch->client, error) &&
           ((cached && !follows) || find_commit(fetch, &commit, error)) &&
           fetch_commit(fetch, commit, error) &&
           ((cached && strcmp(commit, cached) == 0) ||
            file_replace(fetch->client.repository.reference, text_of(commit), error));
}

static bool fetch_repository(Fetch *fetch, Error *error) {
    HubClient *client = &fetch->client;
    const HubRepository *repository = &client->repository;
    const char *cached, *name = repository->name;
    TRY(hub_settings(fetch->arena, &client->settings, error) &&
        hub_cached_commit(fetch->arena, repository, &cached, error));
    bool usable = cached ? fetch_commit(fetch, cached, error) : lacks(fetch, "such model", error);
    // A bare name keeps its commit, so that a run can be repeated. A named branch is followed.
    bool follows = repository->revision && repository->reference;
    if (usable && (client->settings.offline || !(follows || fetch->in_doubt)))
        return true;
    if (client->settings.offline)
        return IN_CONTEXT(error,
                          "'%s' is no folder, and offline mode (HF_HUB_OFFLINE or "
                          "TRANSFORMERS_OFFLINE) keeps to the hub cache %s",
                          name, repository->cache);
    client->impatient = usable;
    if (fetch_online(fetch, cached, follows, error))
        return true;
    if (!usable)
        return IN_CONTEXT(error, "'%s' is no folder, and cannot be downloaded", name);
    notice(client->notices, "warning: using the cached %s (commit %.7s) as it is: %s", name, cached,
           error->message);
    return true;
}

static bool fetch_in_turn(Fetch *fetch, World *world, const char *name, Error *error) {
    HubRepository *repository = &fetch->client.repository;
    uint64_t task = 0, *tasks;
    if (name && hub_is_name(name)) {
        TRY(hub_repository(fetch->arena, name, repository, error));
        task = digest_bytes(name, strlen(name), (uint64_t)world->ranks[world->rank].host_index);
        task = digest_bytes(repository->cache, strlen(repository->cache), task) | 1;
    }
    TRY(ALLOC(fetch->arena, tasks, world->size, error) &&
        world_gather(world, &task, sizeof task, tasks, error));
    bool is_mine = task != 0;
    for (int rank = 0; rank < world->rank; rank++)
        is_mine &= tasks[rank] != task;
    return world_settle(world, !is_mine || fetch_repository(fetch, error), error);
}

bool hub_fetch(World *world, const char *name, HubParts parts, Notices notices, Error *error) {
    Arena scratch = {0};
    bool fetched =
        fetch_in_turn(&(Fetch){&scratch, {.notices = notices}, parts}, world, name, error);
    arena_release(&scratch);
    return fetched;
}
