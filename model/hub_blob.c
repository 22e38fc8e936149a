#include "model/hub_blob.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/progress.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    PIECE_BYTES = 1 << 22,
    ANNOUNCED_BYTES = 100000,
    SILENCES_FOR_ANOTHER_JOB = 60, // time for all of its own tries and pauses
};

typedef struct {
    HubClient *client;
    const HubFile *source;
    const char *folder, *path; // of all blobs, and of this one
    bool locked;               // false in a file system without locks
    File *partial;
    uint64_t held;
    double reported_at;
    uint64_t reported_bytes;
} Blob;

static double megabytes(uint64_t bytes) {
    return (double)bytes / 1e6;
}

// Changes while any program downloads the blob: all of them name a partial file after its ETag.
static uint64_t partial_bytes(const Blob *blob) {
    uint64_t bytes = 0;
    DIR *folder = opendir(blob->folder);
    struct stat status;
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (text_starts_with(text_of(entry->d_name), blob->source->etag) &&
            fstatat(dirfd(folder), entry->d_name, &status, 0) == 0)
            bytes += (uint64_t)status.st_blocks + (uint64_t)status.st_size;
    if (folder)
        closedir(folder);
    return bytes;
}

static bool wait_for_lock(Blob *blob, const File *lock, Error *error) {
    const HubClient *client = blob->client;
    double patience = SILENCES_FOR_ANOTHER_JOB * client->settings.download_seconds, since = 0;
    uint64_t seen = UINT64_MAX;
    while (!(blob->locked = flock(lock->descriptor, LOCK_EX | LOCK_NB) == 0) &&
           errno == EWOULDBLOCK) {
        if (seen == UINT64_MAX)
            notice(client->notices, "waiting for another job's download of %s", blob->source->name);
        uint64_t bytes = partial_bytes(blob);
        since = bytes == seen ? since : clock_seconds();
        seen = bytes;
        if (clock_seconds() - since > patience)
            return BROKEN(error, "the job that holds %s has downloaded nothing for %g s",
                          lock->path, patience);
        clock_sleep(0.05);
        progress_note();
    }
    return true;
}

// huggingface_hub's lock. Some of its versions remove the file, and a lock on that guards nothing.
static bool take_lock(Arena *arena, Blob *blob, Error *error) {
    const char *folder = blob->client->repository.locks;
    const char *path = arena_printf(arena, error, "%s/%s.lock", folder, blob->source->etag);
    TRY(path && folder_create(folder, error));
    struct stat status = {0};
    while (status.st_nlink == 0) {
        File *lock;
        TRY(file_open_with(arena, path, O_RDWR | O_CREAT | O_NOFOLLOW, &lock, error) &&
            wait_for_lock(blob, lock, error));
        if (fstat(lock->descriptor, &status) != 0)
            status.st_nlink = errno != ESTALE;
    }
    return true;
}

// A line for each tenth, but none within 2 seconds of the last, and one at least each half minute.
static void report_progress(Blob *blob) {
    uint64_t size = blob->source->size, gained = blob->held - MIN(blob->held, blob->reported_bytes);
    double seconds = clock_seconds() - blob->reported_at;
    if (blob->client->settings.quiet || seconds < (gained >= size / 10 ? 2 : 30))
        return;
    char share[32] = "";
    if (size != HUB_SIZE_UNKNOWN)
        snprintf(share, sizeof share, " (%.0f%%)", 100 * (double)blob->held / (double)size);
    notice(blob->client->notices, "%s: %.1f MB%s at %.1f MB/s", blob->source->name,
           megabytes(blob->held), share, megabytes(gained) / seconds);
    blob->reported_at += seconds;
    blob->reported_bytes = blob->held;
}

static bool cut_to(Blob *blob, uint64_t size, Error *error) {
    blob->held = size;
    return ftruncate(blob->partial->descriptor, (off_t)size) == 0 ||
           BROKEN(error, "cannot write %s: %s", blob->partial->path, strerror(errno));
}

static bool receive(void *context, uint64_t offset, Text bytes, Error *error) {
    Blob *blob = context;
    if (offset + bytes.size > blob->source->size)
        return BROKEN(error, "the server sent more than the file's %ju bytes",
                      (uintmax_t)blob->source->size);
    TRY((offset == blob->held || cut_to(blob, offset, error)) &&
        file_write_at(blob->partial, offset, bytes.data, bytes.size, error));
    blob->held += bytes.size;
    report_progress(blob);
    return true;
}

// A large file's ETag is its SHA-256, and a small one's is its name in git. A mirror's may be
// neither.
static const struct nettle_hash *hash_of(const char *etag) {
    if (hub_is_commit(etag))
        return &nettle_sha1;
    return strspn(etag, "0123456789abcdef") == 64 && !etag[64] ? &nettle_sha256 : NULL;
}

// Reads the file back, so that it checks what the disk holds.
static bool verify(Arena *arena, const Blob *blob, bool *intact, Error *error) {
    const struct nettle_hash *hash = hash_of(blob->source->etag);
    *intact = true;
    if (!hash)
        return true;
    uint8_t *piece, *state, digest[32];
    TRY(ALLOC(arena, piece, PIECE_BYTES, error) && ALLOC(arena, state, hash->context_size, error));
    hash->init(state);
    if (hash == &nettle_sha1)
        hash->update(state, (size_t)sprintf((char *)piece, "blob %ju", (uintmax_t)blob->held) + 1,
                     piece);
    for (uint64_t done = 0; done < blob->held; done += PIECE_BYTES) {
        size_t size = MIN(blob->held - done, (uint64_t)PIECE_BYTES);
        TRY(file_read_at(blob->partial, done, piece, size, error));
        hash->update(state, size, piece);
        progress_note();
    }
    char digits[2 * sizeof digest + 1] = "";
    hash->digest(state, hash->digest_size, digest);
    base16_encode_update(digits, hash->digest_size, digest);
    *intact = strcmp(digits, blob->source->etag) == 0;
    return true;
}

static bool open_partial(Arena *arena, Blob *blob, Error *error) {
    char owner[96] = "", host[65] = "";
    gethostname(host, sizeof host - 1);
    if (!blob->locked)
        snprintf(owner, sizeof owner, ".%s-%d", host, (int)getpid());
    const char *path = arena_printf(arena, error, "%s%s.incomplete", blob->path, owner);
    TRY(path && file_open_with(arena, path, O_RDWR | O_CREAT | O_NOFOLLOW, &blob->partial, error));
    blob->held = (uint64_t)lseek(blob->partial->descriptor, 0, SEEK_END);
    // Only a checksum can vouch for what another run left.
    if (blob->held > blob->source->size || !hash_of(blob->source->etag))
        TRY(cut_to(blob, 0, error));
    struct statvfs disk;
    uint64_t needed = blob->source->size - blob->held;
    if (blob->source->size == HUB_SIZE_UNKNOWN || statvfs(blob->folder, &disk) != 0 ||
        disk.f_blocks == 0 || needed <= (uint64_t)disk.f_bavail * disk.f_frsize)
        return true;
    return BROKEN(error, "it needs %.1f MB, and %s has %.1f MB free; HF_HUB_CACHE moves the cache",
                  megabytes(needed), blob->client->repository.cache,
                  megabytes((uint64_t)disk.f_bavail * disk.f_frsize));
}

static void announce(Blob *blob) {
    const HubClient *client = blob->client;
    const HubFile *source = blob->source;
    blob->reported_at = clock_seconds();
    blob->reported_bytes = blob->held;
    if (!hash_of(source->etag))
        notice(client->notices, "warning: the hub gives no checksum of %s", source->name);
    if (client->settings.quiet || source->size == HUB_SIZE_UNKNOWN)
        return;
    if (blob->held > 0)
        notice(client->notices, "resuming %s of %s at %.1f of %.1f MB", source->name,
               client->repository.id, megabytes(blob->held), megabytes(source->size));
    else if (source->size >= ANNOUNCED_BYTES)
        notice(client->notices, "downloading %s of %s (%.1f MB)", source->name,
               client->repository.id, megabytes(source->size));
}

static bool download(Arena *arena, Blob *blob, Error *error) {
    HttpRequest request = {.receive = receive, .context = blob};
    TRY(open_partial(arena, blob, error));
    announce(blob);
    for (bool is_second = false;; is_second = true) {
        bool intact;
        TRY(hub_download(arena, blob->client, blob->source, request, &blob->held, error) &&
            verify(arena, blob, &intact, error));
        if (intact)
            break;
        TRY(cut_to(blob, 0, error));
        if (is_second)
            return BROKEN(error, "it failed its checksum (%s) twice", blob->source->etag);
        notice(blob->client->notices, "%s failed its checksum; downloading it afresh",
               blob->source->name);
    }
    return file_sync(blob->partial, error) &&
           (rename(blob->partial->path, blob->path) == 0 ||
            BROKEN(error, "cannot write %s: %s", blob->path, strerror(errno)));
}

static bool link_into_snapshot(Arena *arena, const Blob *blob, const char *path, Error *error) {
    const char *target = path_join(arena, "../../blobs", blob->source->etag, error);
    TRY(target);
    if (path_exists(path))
        return true;
    unlink(path); // a link whose blob was removed
    // Without symbolic links, huggingface_hub too keeps the file itself in the snapshot.
    return (!blob->client->settings.avoid_symlinks &&
            (symlink(target, path) == 0 || errno == EEXIST)) ||
           link(blob->path, path) == 0 || rename(blob->path, path) == 0 ||
           BROKEN(error, "cannot write %s: %s", path, strerror(errno));
}

static bool install(Arena *arena, Blob *blob, const char *path, Error *error) {
    const HubFile *source = blob->source;
    TRY((blob->folder = path_join(arena, blob->client->repository.folder, "blobs", error)) &&
        (blob->path = path_join(arena, blob->folder, source->etag, error)) &&
        folder_create(blob->folder, error) && take_lock(arena, blob, error));
    if (path_exists(path))
        return true;
    struct stat status;
    bool is_cached = stat(blob->path, &status) == 0 &&
                     (source->size == HUB_SIZE_UNKNOWN || (uint64_t)status.st_size == source->size);
    if (is_cached || download(arena, blob, error))
        return link_into_snapshot(arena, blob, path, error);
    if (blob->partial && (blob->held == 0 || !blob->locked))
        unlink(blob->partial->path); // no run could resume it
    return false;
}

bool hub_blob_install(HubClient *client, const HubFile *file, const char *path, Error *error) {
    Arena scratch = {0}; // releasing it gives up the lock
    bool installed = install(&scratch, &(Blob){client, file}, path, error);
    arena_release(&scratch);
    return installed;
}
