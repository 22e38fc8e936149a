#include "base/http.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/progress.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define POLL_MILLISECONDS 20

// clang-format off
#define CURL_FUNCTIONS(X) \
    X(global_init) X(global_cleanup) X(free) X(url) X(url_set) X(url_get) X(url_cleanup) \
    X(easy_init) X(easy_cleanup) X(easy_setopt) X(easy_getinfo) X(easy_header) X(easy_strerror) \
    X(multi_init) X(multi_cleanup) X(multi_add_handle) X(multi_remove_handle) X(multi_perform) \
    X(multi_poll) X(multi_info_read)
// clang-format on

struct Http {
#define DECLARE(name) __typeof__(curl_##name) *(name);
    CURL_FUNCTIONS(DECLARE)
    CURL *easy;
    CURLM *multi; // its loop, unlike curl_easy_perform's, returns often enough for the watchdog
    const char *home, *token;
    char cause[CURL_ERROR_SIZE];
};

typedef struct {
    Http *http;
    HttpRequest request;
    uint64_t received;
    double last_heard;
    bool refused; // by us, with the error set
    Error *error;
} Transfer;

static bool load_library(Http *http, Error *error) {
    void *handle = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    bool found = handle != NULL;
#define RESOLVE(name)                                                                              \
    found = found && (http->name = (__typeof__(http->name))dlsym(handle, "curl_" #name));
    CURL_FUNCTIONS(RESOLVE)
    if (!found)
        return BROKEN(error, "downloads need libcurl 7.87 or newer: %s", dlerror());
    return http->global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ||
           BROKEN(error, "libcurl failed to start");
}

static void close_http(void *resource) {
    Http *http = resource;
    http->easy_cleanup(http->easy);
    http->multi_cleanup(http->multi);
    http->global_cleanup();
}

// Uses the parser that the request will use, so the two cannot see different hosts.
static bool find_origin(Arena *arena, Http *http, const char *url, const char **origin,
                        Error *error) {
    char *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *parts = http->url();
    bool valid = parts && !http->url_set(parts, CURLUPART_URL, url, 0) &&
                 !http->url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
                 (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
                 !http->url_get(parts, CURLUPART_HOST, &host, 0) &&
                 !http->url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
    *origin = valid ? arena_printf(arena, error, "%s://%s:%s", scheme, host, port) : NULL;
    http->free(scheme);
    http->free(host);
    http->free(port);
    http->url_cleanup(parts);
    return valid ? *origin != NULL : BAD_INPUT(error, "the address is no http or https URL");
}

// libcurl itself reads none of the variables with which people add their own authority.
static void trust_authorities(Http *http) {
    static const struct {
        const char *variable;
        CURLoption option;
    } weakest_first[] = {{"CURL_CA_BUNDLE", CURLOPT_CAINFO},
                         {"REQUESTS_CA_BUNDLE", CURLOPT_CAINFO},
                         {"SSL_CERT_FILE", CURLOPT_CAINFO},
                         {"SSL_CERT_DIR", CURLOPT_CAPATH}};
    for (size_t i = 0; i < COUNT_OF(weakest_first); i++) {
        const char *path = getenv(weakest_first[i].variable);
        if (path && *path)
            http->easy_setopt(http->easy, weakest_first[i].option, path);
    }
}

static size_t take_header(char *bytes, size_t one, size_t size, void *transfer) {
    (void)bytes;
    ((Transfer *)transfer)->last_heard = clock_seconds();
    return one * size;
}

static int last_status(Http *http) {
    long status = 0;
    http->easy_getinfo(http->easy, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

static bool pass_on(Transfer *transfer, Text bytes) {
    HttpRequest request = transfer->request;
    uint64_t first = 0;
    if (last_status(transfer->http) == 206) {
        char wanted[32];
        const char *range = http_header(transfer->http, "Content-Range");
        first = request.first_byte;
        snprintf(wanted, sizeof wanted, "bytes %" PRIu64 "-", first);
        if (!range || !text_starts_with(text_of(range), wanted))
            return BROKEN(transfer->error, "the server sent another range than %s", wanted);
    }
    return request.receive(request.context, first + transfer->received, bytes, transfer->error);
}

static size_t take_body(char *bytes, size_t one, size_t size, void *context) {
    Transfer *transfer = context;
    // The text of an error is no sign of life, so an endless one times out.
    if (last_status(transfer->http) / 100 != 2 || !transfer->request.receive)
        return one * size;
    transfer->refused = !pass_on(transfer, (Text){bytes, size});
    transfer->received += size;
    transfer->last_heard = clock_seconds();
    return transfer->refused ? CURL_WRITEFUNC_ERROR : size;
}

bool http_open(Arena *arena, const char *home, const char *token, Http **out, Error *error) {
    Http *http;
    TRY(ALLOC(arena, http, 1, error) && load_library(http, error) &&
        arena_own(arena, close_http, http, error) &&
        find_origin(arena, http, home, &http->home, error));
    http->token = token;
    CURL *easy = http->easy = http->easy_init();
    if (!easy || !(http->multi = http->multi_init()))
        return BROKEN(error, "libcurl failed to start");
    http->easy_setopt(easy, CURLOPT_USERAGENT, "lockstep/" LOCKSTEP_VERSION);
    http->easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    http->easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); // a time-out does not wait for the resolver
    http->easy_setopt(easy, CURLOPT_BUFFERSIZE, 1L << 19);
    http->easy_setopt(easy, CURLOPT_ERRORBUFFER, http->cause);
    http->easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_header);
    http->easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    trust_authorities(http);
    *out = http;
    return true;
}

const char *http_home(const Http *http) {
    return http->home;
}

static CURLcode run_transfer(Http *http, Transfer *transfer) {
    for (;;) {
        int running, queued;
        if (http->multi_perform(http->multi, &running) != CURLM_OK)
            return CURLE_FAILED_INIT;
        if (!running) {
            const CURLMsg *message = http->multi_info_read(http->multi, &queued);
            return message ? message->data.result : CURLE_FAILED_INIT;
        }
        if (clock_seconds() - transfer->last_heard > transfer->request.silence_seconds) {
            snprintf(http->cause, sizeof http->cause, "nothing came for %g s",
                     transfer->request.silence_seconds);
            return CURLE_OPERATION_TIMEDOUT;
        }
        http->multi_poll(http->multi, NULL, 0, POLL_MILLISECONDS, NULL);
        progress_note();
    }
}

static CURLcode perform(Http *http, Transfer *transfer, bool at_home) {
    CURL *easy = http->easy;
    HttpRequest request = transfer->request;
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", request.first_byte);
    bool with_token = at_home && http->token;
    http->cause[0] = '\0';
    http->easy_setopt(easy, CURLOPT_HTTPAUTH, with_token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    http->easy_setopt(easy, request.receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    http->easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    http->easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    if (http->easy_setopt(easy, CURLOPT_URL, request.url) ||
        http->easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, with_token ? http->token : NULL) ||
        http->easy_setopt(easy, CURLOPT_RANGE, request.first_byte ? range : NULL) ||
        http->multi_add_handle(http->multi, easy))
        return CURLE_FAILED_INIT;
    CURLcode code = run_transfer(http, transfer);
    http->multi_remove_handle(http->multi, easy);
    return code;
}

bool http_send(Arena *arena, Http *http, HttpRequest request, HttpAnswer *answer, Error *error) {
    const char *origin;
    *answer = (HttpAnswer){0};
    TRY(find_origin(arena, http, request.url, &origin, error));
    if (text_starts_with(text_of(http->home), "https:") &&
        !text_starts_with(text_of(origin), "https:"))
        return BROKEN(error, "%s leads to %s, which is not encrypted", http->home, origin);
    Transfer transfer = {http, request, .last_heard = clock_seconds(), .error = error};
    CURLcode code = perform(http, &transfer, strcasecmp(origin, http->home) == 0);
    TRY(!transfer.refused);
    if (code != CURLE_OK) {
        answer->transient =
            code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE;
        return BROKEN(error, "%s: %s", origin,
                      http->cause[0] ? http->cause : http->easy_strerror(code));
    }
    const char *redirect = NULL;
    answer->status = last_status(http);
    http->easy_getinfo(http->easy, CURLINFO_REDIRECT_URL, &redirect);
    return !redirect || (answer->redirect = arena_printf(arena, error, "%s", redirect));
}

const char *http_header(Http *http, const char *name) {
    struct curl_header *header;
    return http->easy_header(http->easy, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : NULL;
}

void http_write_segment(Buffer *url, const char *text) {
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text, lower = byte | 0x20;
        bool plain = (lower >= 'a' && lower <= 'z') || strchr("0123456789-._~", byte);
        buffer_printf(url, plain ? "%c" : "%%%02X", byte);
    }
}
