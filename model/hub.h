// Names of the form ORG/NAME[@REVISION], and the cache that lockstep shares with transformers.
#pragma once

#include "base/text.h"

typedef struct {
    const char *name;      // as given
    const char *id;        // ORG/NAME
    const char *revision;  // NULL if the name has none, which means main
    const char *cache;     // the folder of all repositories
    const char *folder;    // this one's, in the cache
    const char *locks;     // the folder of its locks
    const char *reference; // the file that holds the revision's commit; NULL if it is a commit
} HubRepository;

// Whether `name` has the form, and no file or folder has that path.
bool hub_is_name(const char *name);

bool hub_is_commit(const char *text);

// The name with this revision in place of any that it has; NULL without memory.
const char *hub_name_at(Arena *arena, const char *name, const char *revision, Error *error);

bool hub_repository(Arena *arena, const char *name, HubRepository *repository, Error *error);

// *commit is NULL if the cache does not know the revision.
bool hub_cached_commit(Arena *arena, const HubRepository *repository, const char **commit,
                       Error *error);

// The folder that a model's name stands for: itself if it is a path, or else the cached snapshot of
// that revision. It downloads nothing: hub_fetch comes first.
bool hub_resolve(Arena *arena, const char *name, const char **path, Error *error);

// What huggingface_hub's environment variables say.
typedef struct {
    const char *endpoint; // with no final slash
    bool offline, quiet, avoid_symlinks;
    double metadata_seconds, download_seconds; // the longest silences
} HubSettings;

bool hub_settings(Arena *arena, HubSettings *settings, Error *error);

// *token is NULL if there is none.
bool hub_token(Arena *arena, const char **token, Error *error);
