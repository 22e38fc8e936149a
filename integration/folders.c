#include "integration/folders.h"

#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define MARK ".lockstep-output"

bool path_resolve(Arena *arena, const char *path, const char **resolved, Error *error) {
    char absolute[PATH_MAX];
    if (!realpath(path, absolute))
        return BAD_INPUT(error, "cannot find %s: %s", path, strerror(errno));
    return (*resolved = arena_printf(arena, error, "%s", absolute)) != NULL;
}

// Spares the folder and its mark, so that a removal that fails half-way can be taken up again.
static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where) {
    (void)status, (void)kind;
    bool is_mark = where->level == 1 && strcmp(path + where->base, MARK) == 0;
    return where->level == 0 || is_mark ? 0 : remove(path);
}

bool folder_empty(const char *path, Error *error) {
    return nftw(path, remove_entry, 32, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0 ||
           BAD_INPUT(error, "cannot empty %s: %s", path, strerror(errno));
}

bool in_the_way(const char *path, Error *error) {
    return BAD_INPUT(
        error, "%s is in the way, and no suite made it; move it or choose another output folder",
        path);
}

bool folder_renew(const char *path, Error *error) {
    char mark[PATH_MAX + sizeof MARK];
    snprintf(mark, sizeof mark, "%s/" MARK, path);
    // Behind a link nothing would be removed, and old traces would pass for new ones.
    struct stat status;
    if (path_exists(mark) && lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return folder_empty(path, error);
    if (rmdir(path) != 0 && errno != ENOENT)
        return in_the_way(path, error);
    return file_replace(mark, text_of(""), error);
}

bool folder_lock(Arena *arena, const char *path, Error *error) {
    File *folder;
    TRY(file_open_with(arena, path, O_RDONLY | O_DIRECTORY, &folder, error));
    return file_lock(folder, error) ||
           BAD_INPUT(error,
                     "another suite is running in %s; start only one, and not under mpirun: it "
                     "launches the ranks itself",
                     path);
}

static bool read_end(Arena *scratch, const char *path, char *bytes, size_t *size, Error *error) {
    File *file;
    TRY(file_open(scratch, path, &file, error));
    *size = MIN(*size, file->size);
    return file_read_at(file, file->size - *size, bytes, *size, error);
}

bool file_read_tail(Arena *arena, const char *path, Text *tail, Error *error) {
    enum { MOST_BYTES = 4096, MOST_LINES = 20 };
    *tail = text_of("");
    if (!path_exists(path))
        return true;
    char *bytes;
    size_t size = MOST_BYTES;
    Arena scratch = {0};
    bool read = ALLOC(arena, bytes, size, error) && read_end(&scratch, path, bytes, &size, error);
    arena_release(&scratch);
    TRY(read);
    size_t start = size;
    for (int lines = 0; start > 0 && (lines += bytes[start - 1] == '\n') <= MOST_LINES;)
        start--;
    *tail = (Text){bytes + start, size - start};
    return true;
}
