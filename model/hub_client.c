#include "model/hub_client.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/progress.h"

#include <stdlib.h>

enum { MOST_REDIRECTS = 10, MOST_TRIES = 5, LONGEST_PAUSE_SECONDS = 300, LONGEST_ETAG = 128 };

#define FIRST_PAUSE_SECONDS 0.5

typedef struct {
    int failures;
    bool transient;       // of the last failure
    double asked_seconds; // its Retry-After, or -1
} Tries;

bool hub_connect(Arena *arena, HubClient *client, Error *error) {
    const char *token;
    TRY(hub_token(arena, &token, error));
    client->has_token = token != NULL;
    return http_open(arena, client->settings.endpoint, token, &client->http, error) ||
           (error->status == STATUS_BAD_INPUT && IN_CONTEXT(error, "HF_ENDPOINT"));
}

static bool header_number(Http *http, const char *name, uint64_t *number) {
    const char *text = http_header(http, name);
    size_t digits = text ? strspn(text, "0123456789") : 0;
    if (digits == 0 || digits > 18 || text[digits])
        return false;
    *number = strtoull(text, NULL, 10);
    return true;
}

static bool error_code_is(Http *http, const char *code) {
    const char *given = http_header(http, "X-Error-Code");
    return given && strcmp(given, code) == 0;
}

static bool refuse_status(HubClient *client, int status, Tries *tries, Error *error) {
    Http *http = client->http;
    const char *home = http_home(http);
    const char *token =
        client->has_token ? "the token gives no access to it" : "it needs a token: set HF_TOKEN";
    uint64_t seconds;
    tries->transient = status == 408 || status == 429 || status >= 500;
    if (header_number(http, "Retry-After", &seconds))
        tries->asked_seconds = (double)MIN(seconds, (uint64_t)LONGEST_PAUSE_SECONDS);
    if (error_code_is(http, "RevisionNotFound"))
        return BAD_INPUT(error, "%s has no such revision", home);
    if (error_code_is(http, "GatedRepo"))
        return BAD_INPUT(error, "the model is gated; accept its terms on its page, and then %s",
                         client->has_token ? "use that account's token" : "set HF_TOKEN");
    if (status == 401 || status == 403 || status == 404)
        return BAD_INPUT(error, "%s has no such model (HTTP %d), or %s", home, status, token);
    return BROKEN(error, "%s answered HTTP %d", home, status);
}

// After a failure: waits and returns true if another try is due.
static bool pause_for_retry(const HubClient *client, const char *name, Tries *tries,
                            const Error *error) {
    if (!tries->transient || ++tries->failures >= MOST_TRIES)
        return false;
    double seconds = tries->asked_seconds >= 0 ? tries->asked_seconds
                                               : FIRST_PAUSE_SECONDS * (1 << (tries->failures - 1));
    notice(client->notices, "%s: %s; trying again in %g s", name, error->message, seconds);
    for (double end = clock_seconds() + seconds; clock_seconds() < end; progress_note())
        clock_sleep(0.01);
    return true;
}

static bool send_request(Arena *arena, HubClient *client, HttpRequest request, int redirects,
                         HttpAnswer *answer, Tries *tries, Error *error) {
    *tries = (Tries){tries->failures, .asked_seconds = -1};
    if (redirects > MOST_REDIRECTS)
        return BROKEN(error, "more than %d redirects", MOST_REDIRECTS);
    bool sent = http_send(arena, client->http, request, answer, error);
    tries->transient = answer->transient;
    return sent;
}

// Keeps the first value that a chain of redirects gives, without an ETag's quotes and W/.
static bool keep_header(Arena *arena, Http *http, const char *name, const char **kept,
                        Error *error) {
    const char *value = *kept ? NULL : http_header(http, name);
    if (!value)
        return true;
    value += strncmp(value, "W/", 2) == 0 ? 2 : 0;
    value += *value == '"';
    return (*kept = arena_printf(arena, error, "%.*s", (int)strcspn(value, "\""), value)) != NULL;
}

// Both become parts of paths.
static bool check_description(const HubClient *client, const HubFile *file, Error *error) {
    if (!file->commit || !file->etag)
        return BROKEN(error, "%s does not answer as a model hub does: it sent no %s",
                      http_home(client->http), file->commit ? "ETag" : "X-Repo-Commit");
    return (path_is_plain_name(text_of(file->etag)) && strlen(file->etag) <= LONGEST_ETAG) ||
           BROKEN(error, "the hub sent the ETag '%s', which cannot name a file", file->etag);
}

static bool describe_once(Arena *arena, HubClient *client, HubFile *file, Tries *tries,
                          Error *error) {
    Http *http = client->http;
    HttpRequest request = {file->url, client->settings.metadata_seconds};
    HttpAnswer answer = {0};
    *file = (HubFile){file->name, file->url, .size = HUB_SIZE_UNKNOWN};
    // The redirect to a large file's storage describes it, and the storage does not.
    for (int redirects = 0; request.url && !(file->commit && file->etag); redirects++) {
        TRY(send_request(arena, client, request, redirects, &answer, tries, error) &&
            keep_header(arena, http, "X-Repo-Commit", &file->commit, error) &&
            keep_header(arena, http, "X-Linked-Etag", &file->etag, error));
        header_number(http, "X-Linked-Size", &file->size);
        request.url = answer.redirect;
    }
    if (file->commit && !hub_is_commit(file->commit))
        return BROKEN(error, "the hub sent '%s' as a commit", file->commit);
    if (answer.status == 404 &&
        (error_code_is(http, "EntryNotFound") || !http_header(http, "X-Error-Code"))) {
        file->etag = NULL;
        return true;
    }
    if (answer.redirect)
        return check_description(client, file, error);
    if (answer.status != 200)
        return refuse_status(client, answer.status, tries, error);
    if (file->size == HUB_SIZE_UNKNOWN)
        header_number(http, "Content-Length", &file->size);
    return keep_header(arena, http, "ETag", &file->etag, error) &&
           check_description(client, file, error);
}

bool hub_describe(Arena *arena, HubClient *client, const char *revision, const char *name,
                  HubFile *file, Error *error) {
    Buffer *url = buffer_new(arena, error);
    TRY(url);
    buffer_printf(url, "%s/%s/resolve/", client->settings.endpoint, client->repository.id);
    http_write_segment(url, revision);
    buffer_printf(url, "/");
    http_write_segment(url, name);
    TRY(buffer_check(url, error));
    *file = (HubFile){name, url->data};
    for (Tries tries = {0}; !describe_once(arena, client, file, &tries, error);)
        TRY(!client->impatient && pause_for_retry(client, name, &tries, error));
    return true;
}

// Each try starts at the hub, since the address of the storage expires.
static bool download_once(Arena *arena, HubClient *client, const HubFile *file, HttpRequest request,
                          const uint64_t *held, Tries *tries, Error *error) {
    HttpAnswer answer = {.redirect = file->url};
    request.first_byte = *held;
    request.silence_seconds = client->settings.download_seconds;
    for (int redirects = 0; (request.url = answer.redirect); redirects++)
        TRY(send_request(arena, client, request, redirects, &answer, tries, error));
    bool nothing_is_left = answer.status == 416 && *held > 0;
    if (answer.status / 100 != 2 && !nothing_is_left)
        return refuse_status(client, answer.status, tries, error);
    tries->transient = true;
    return file->size == HUB_SIZE_UNKNOWN || *held == file->size ||
           BROKEN(error, "the answer ended at byte %ju of %ju", (uintmax_t)*held,
                  (uintmax_t)file->size);
}

bool hub_download(Arena *arena, HubClient *client, const HubFile *file, HttpRequest request,
                  const uint64_t *held, Error *error) {
    Tries tries = {0};
    for (uint64_t most = *held; *held != file->size;) {
        if (download_once(arena, client, file, request, held, &tries, error))
            return true;
        // A bad link that gains ground each time is worth any number of tries.
        tries.failures = *held > most ? 0 : tries.failures;
        most = MAX(most, *held);
        TRY(pause_for_retry(client, file->name, &tries, error));
    }
    return true;
}
