// HTTP requests, through libcurl. It is loaded on first use, so other runs start without it.
#pragma once

#include "base/text.h"

#include <stdint.h>

typedef struct Http Http;

// `token` (or NULL) goes only to the scheme, host and port of `home`, which is a URL.
bool http_open(Arena *arena, const char *home, const char *token, Http **http, Error *error);

// "scheme://host:port" of `home`, which holds no password.
const char *http_home(const Http *http);

typedef struct {
    const char *url;
    double silence_seconds; // the longest wait for the next bytes
    uint64_t first_byte;    // a wish: the server may still start at 0
    // Gets the body of a 2xx answer, piece by piece. Without it, the request is a HEAD.
    bool (*receive)(void *context, uint64_t offset, Text bytes, Error *error);
    void *context;
} HttpRequest;

typedef struct {
    int status;
    const char *redirect; // an absolute URL, or NULL
    bool transient;       // of a failure: the network's, so another try could work
} HttpAnswer;

// One request, which follows no redirect. Any status is a success. Waiting counts as progress.
bool http_send(Arena *arena, Http *http, HttpRequest request, HttpAnswer *answer, Error *error);

// A header of the last answer, or NULL. It lasts until the next call of any function here.
const char *http_header(Http *http, const char *name);

// Appends a text as one segment of a URL's path.
void http_write_segment(Buffer *url, const char *text);
