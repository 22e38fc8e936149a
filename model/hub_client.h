// The hub's protocol: what a file is, and its bytes. It follows redirects and repeats what failed.
#pragma once

#include "base/http.h"
#include "model/hub.h"

#define HUB_SIZE_UNKNOWN UINT64_MAX

typedef struct {
    HubRepository repository;
    HubSettings settings;
    Notices notices;
    bool impatient; // a question is asked once, since the cache can stand in
    Http *http;
    bool has_token;
} HubClient;

typedef struct {
    const char *name, *url;
    const char *commit; // NULL if the file is absent and the hub named none
    const char *etag;   // a plain file name; NULL if the file is absent
    uint64_t size;
} HubFile;

// The caller has set the first three members.
bool hub_connect(Arena *arena, HubClient *client, Error *error);

// Succeeds also if the revision has no such file.
bool hub_describe(Arena *arena, HubClient *client, const char *revision, const char *name,
                  HubFile *file, Error *error);

// Completes the file that `request.receive` writes. *held is how many bytes that holds so far.
bool hub_download(Arena *arena, HubClient *client, const HubFile *file, HttpRequest request,
                  const uint64_t *held, Error *error);
