#include "base/files.h"

#include "base/digest.h"
#include "base/numbers.h"
#include "base/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

// Above any tokenizer or prompt file, and it stops a read of an endless device.
#define LARGEST_WHOLE_FILE ((size_t)1 << 30)

// Reads, writes and flushes go in pieces, so that a slow disk still shows progress.
#define PIECE_BYTES ((size_t)16 << 20)

bool path_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_is_plain_name(Text name) {
    return name.size > 0 && !memchr(name.data, '/', name.size) &&
           !memchr(name.data, '\0', name.size) && !text_is(name, ".") && !text_is(name, "..");
}

char *path_join(Arena *arena, const char *folder, const char *name, Error *error) {
    size_t size = strlen(folder);
    return arena_printf(arena, error, "%s%s%s", folder, size && folder[size - 1] != '/' ? "/" : "",
                        name);
}

char *path_beside(Arena *arena, const char *path, const char *name, Error *error) {
    const char *slash = strrchr(path, '/');
    return arena_printf(arena, error, "%.*s%s", slash ? (int)(slash - path) + 1 : 0, path, name);
}

char *path_unused(Arena *arena, const char *path, const char *label, Error *error) {
    for (int number = 1;; number++) {
        char *candidate = arena_printf(arena, error, "%s.%s-%d", path, label, number);
        if (!candidate || !path_exists(candidate))
            return candidate;
    }
}

bool folder_create(const char *path, Error *error) {
    char prefix[PATH_MAX];
    size_t size = strlen(path);
    if (size == 0 || size >= sizeof prefix)
        return BAD_INPUT(error, "cannot create a folder whose path has %zu bytes", size);
    for (size_t end = 1; end <= size; end++) {
        if (end < size && path[end] != '/')
            continue;
        memcpy(prefix, path, end);
        prefix[end] = '\0';
        int cause = mkdir(prefix, 0777) == 0 ? 0 : errno;
        if (cause && !path_is_folder(prefix))
            return BAD_INPUT(error, "cannot create the folder %s: %s", prefix, strerror(cause));
    }
    return true;
}

static void close_file(void *file) {
    close(((File *)file)->descriptor);
}

bool file_open_with(Arena *arena, const char *path, int flags, File **out, Error *error) {
    File *file;
    TRY(ALLOC(arena, file, 1, error) && (file->path = arena_printf(arena, error, "%s", path)));
    file->descriptor = open(path, O_CLOEXEC | flags, 0666);
    if (file->descriptor < 0)
        return BAD_INPUT(error, "cannot open %s: %s", path, strerror(errno));
    *out = file;
    return arena_own(arena, close_file, file, error);
}

bool file_read(Arena *arena, const char *path, Text *contents, Error *error) {
    File *file;
    Buffer *buffer = buffer_new(arena, error);
    TRY(buffer && file_open_with(arena, path, O_RDONLY, &file, error));
    struct stat status = {0};
    fstat(file->descriptor, &status);
    for (;;) {
        if (MAX(buffer->size, (size_t)status.st_size) > LARGEST_WHOLE_FILE)
            return BAD_INPUT(error, "%s is larger than 1 GiB, the limit for this input", path);
        buffer_reserve(buffer, 1 << 16);
        TRY(buffer_check(buffer, error));
        ssize_t got = read(file->descriptor, buffer->data + buffer->size,
                           MIN(buffer->capacity - buffer->size - 1, PIECE_BYTES));
        progress_note();
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return BAD_INPUT(error, "cannot read %s: %s", path, strerror(errno));
        buffer->size += got > 0 ? (size_t)got : 0;
        buffer->data[buffer->size] = '\0';
    }
    *contents = buffer_text(buffer);
    return true;
}

bool file_open(Arena *arena, const char *path, File **file, Error *error) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    TRY(file_open_with(arena, path, O_RDONLY | O_NONBLOCK, file, error));
    struct stat status;
    if (fstat((*file)->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return BAD_INPUT(error, "%s is not a regular file", path);
    uint64_t location[] = {status.st_dev, status.st_ino};
    (*file)->size = (uint64_t)status.st_size;
    (*file)->identity = digest_bytes(location, sizeof location, 0);
    return true;
}

bool file_read_at(const File *file, uint64_t offset, void *bytes, size_t size, Error *error) {
    if (file->memory) {
        memcpy(bytes, file->memory + offset, size);
        return true;
    }
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->descriptor, (char *)bytes + done, MIN(size - done, PIECE_BYTES),
                            (off_t)(offset + done));
        progress_note();
        if (got == 0 || (got < 0 && errno != EINTR))
            return BROKEN(error, "cannot read %s: %s", file->path,
                          got == 0 ? "it became shorter" : strerror(errno));
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

bool file_write_at(const File *file, uint64_t offset, const void *bytes, size_t size,
                   Error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(file->descriptor, (const char *)bytes + done,
                             MIN(size - done, PIECE_BYTES), (off_t)(offset + done));
        progress_note();
        if (put < 0 && errno != EINTR)
            return BROKEN(error, "cannot write %s: %s", file->path, strerror(errno));
        done += put > 0 ? (size_t)put : 0;
    }
    return true;
}

bool file_lock(const File *file, Error *error) {
    return flock(file->descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           BAD_INPUT(error, "another job is writing to %s", file->path);
}

// Only fsync makes the file safe; the pieces leave it little to do.
static bool flush(int descriptor) {
    const unsigned and_wait =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    struct stat status;
    TRY(fstat(descriptor, &status) == 0);
    for (off_t start = 0; start + (off_t)PIECE_BYTES < status.st_size; start += PIECE_BYTES) {
        // The disk's failure is reported once, so fsync would not repeat it.
        TRY(sync_file_range(descriptor, start, PIECE_BYTES, and_wait) == 0 || errno == ENOSYS ||
            errno == EOPNOTSUPP || errno == ESPIPE || errno == EINVAL);
        progress_note();
    }
    TRY(fsync(descriptor) == 0);
    progress_note();
    return true;
}

bool file_sync(const File *file, Error *error) {
    return flush(file->descriptor) ||
           BROKEN(error, "cannot write %s: %s", file->path, strerror(errno));
}

struct Draft {
    File file; // under its final path
    const char *temporary_path;
    bool has_name; // it exists at `temporary_path`
};

static void discard_draft(void *resource) {
    Draft *draft = resource;
    close(draft->file.descriptor);
    if (draft->has_name)
        unlink(draft->temporary_path);
}

// A file with no name vanishes even if the process is killed. Not every file system has them, and
// naming one later takes /proc.
static int open_unnamed(const char *folder) {
    return path_is_folder("/proc/self/fd") ? open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666)
                                           : -1;
}

static bool give_name(Draft *draft) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", draft->file.descriptor);
    if (!draft->has_name) {
        unlink(draft->temporary_path);
        draft->has_name =
            linkat(AT_FDCWD, link, AT_FDCWD, draft->temporary_path, AT_SYMLINK_FOLLOW) == 0;
    }
    return draft->has_name;
}

bool draft_open(Arena *arena, const char *path, Draft **out, Error *error) {
    struct stat status;
    if (!*path)
        return BAD_INPUT(error, "cannot write a file whose name is empty");
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return BAD_INPUT(error, "cannot write %s: it exists and is not a regular file", path);
    // Renaming would replace a link, such as /dev/stdout, and not the file that it leads to.
    char target[PATH_MAX];
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode)) {
        if (!realpath(path, target))
            return BAD_INPUT(error, "cannot follow the link %s: %s", path, strerror(errno));
        path = target;
    }
    Draft *draft;
    const char *folder = path_beside(arena, path, ".", error);
    TRY(folder && ALLOC(arena, draft, 1, error));
    TRY(draft->file.path = arena_printf(arena, error, "%s", path));
    TRY(draft->temporary_path = arena_printf(arena, error, "%s.%d.part", path, (int)getpid()));
    // Creating the name finds a bad one before the work, and serves where a draft must have one.
    draft->file.descriptor =
        open(draft->temporary_path, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (draft->file.descriptor < 0)
        return BAD_INPUT(error, "cannot write %s: %s", path, strerror(errno));
    draft->has_name = true;
    int unnamed = open_unnamed(folder);
    if (unnamed >= 0) {
        discard_draft(draft);
        draft->file.descriptor = unnamed;
        draft->has_name = false;
    }
    *out = draft;
    return arena_own(arena, discard_draft, draft, error);
}

bool draft_write_at(Draft *draft, uint64_t offset, const void *bytes, size_t size, Error *error) {
    return file_write_at(&draft->file, offset, bytes, size, error);
}

bool draft_read_at(Draft *draft, uint64_t offset, void *bytes, size_t size, Error *error) {
    return file_read_at(&draft->file, offset, bytes, size, error);
}

bool draft_commit(Draft *draft, uint64_t size, Error *error) {
    int descriptor = draft->file.descriptor;
    if (ftruncate(descriptor, (off_t)size) != 0 || !flush(descriptor) || !give_name(draft) ||
        rename(draft->temporary_path, draft->file.path) != 0)
        return BROKEN(error, "cannot write %s: %s", draft->file.path, strerror(errno));
    draft->has_name = false;
    return true;
}

bool folder_create_for(Arena *arena, const char *path, Error *error) {
    const char *folder = path_beside(arena, path, ".", error);
    return folder && folder_create(folder, error);
}

bool file_replace(const char *path, Text contents, Error *error) {
    Arena scratch = {0};
    Draft *draft;
    bool written = folder_create_for(&scratch, path, error) &&
                   draft_open(&scratch, path, &draft, error) &&
                   draft_write_at(draft, 0, contents.data, contents.size, error) &&
                   draft_commit(draft, contents.size, error);
    arena_release(&scratch);
    return written;
}
