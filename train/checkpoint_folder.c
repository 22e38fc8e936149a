#include "train/checkpoint_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define DRAFT_NAME ".draft"
#define TRASH_NAME ".trash"

static int ascending(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

// -1 unless the name is step-N, with N written the one way.
static int step_of(const char *name) {
    if (strncmp(name, "step-", 5) != 0)
        return -1;
    long step = strtol(name + 5, NULL, 10);
    char canonical[32];
    snprintf(canonical, sizeof canonical, "step-%d", (int)step);
    return step >= 0 && strcmp(name, canonical) == 0 ? (int)step : -1;
}

bool checkpoints_list(Arena *arena, const char *folder, int **steps, int *count, Error *error) {
    Buffer *found = buffer_new(arena, error);
    TRY(found);
    DIR *listing = opendir(folder);
    if (!listing && errno != ENOENT)
        return BAD_INPUT(error, "cannot open %s: %s", folder, strerror(errno));
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        int step = step_of(entry->d_name);
        buffer_append(found, &step, step >= 0 ? sizeof step : 0);
    }
    if (listing)
        closedir(listing);
    *steps = (int *)found->data;
    *count = (int)(found->size / sizeof **steps);
    if (*count > 0)
        qsort(*steps, (size_t)*count, sizeof **steps, ascending);
    return buffer_check(found, error);
}

char *checkpoint_path(Arena *arena, const char *folder, int step, Error *error) {
    return arena_printf(arena, error, "%s/step-%d", folder, step);
}

char *checkpoint_draft_path(Arena *arena, const char *folder, Error *error) {
    return path_join(arena, folder, DRAFT_NAME, error);
}

bool checkpoint_file_open(Arena *arena, const char *folder, const char *name, bool creates,
                          File **file, Error *error) {
    const char *path = path_join(arena, folder, name, error);
    if (path && file_open_with(arena, path, O_RDWR | (creates ? O_CREAT | O_EXCL : 0), file, error))
        return true;
    error->status = STATUS_BROKEN;
    return creates ? false : IN_CONTEXT(error, "all ranks must share the checkpoint folder");
}

bool checkpoints_lock(Arena *arena, const char *folder, Error *error) {
    File *handle;
    TRY(folder_create(folder, error) &&
        file_open_with(arena, folder, O_RDONLY | O_DIRECTORY, &handle, error));
    // Some network file systems have no locks; there the job goes on without one.
    if (flock(handle->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return BAD_INPUT(error, "another job is saving checkpoints in %s", folder);
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static bool remove_tree(const char *path, Error *error) {
    TRY(path);
    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           BROKEN(error, "cannot remove %s: %s", path, strerror(errno));
}

bool checkpoints_tidy(Arena *arena, const char *folder, Error *error) {
    return remove_tree(checkpoint_draft_path(arena, folder, error), error) &&
           remove_tree(path_join(arena, folder, TRASH_NAME, error), error);
}

static bool sync_folder(Arena *arena, const char *path, Error *error) {
    File *handle;
    return file_open_with(arena, path, O_RDONLY | O_DIRECTORY, &handle, error) &&
           file_sync(handle, error);
}

static bool move(const char *from, const char *to, Error *error) {
    TRY(from && to);
    return rename(from, to) == 0 ||
           BROKEN(error, "cannot rename %s to %s: %s", from, to, strerror(errno));
}

static bool put_in_place(Arena *arena, const char *folder, const char *draft, const char *path,
                         Error *error) {
    if (!path_exists(path))
        return move(draft, path, error);
    // Where the file system cannot swap, a kill between the renames leaves the old one in the
    // trash.
    return renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_EXCHANGE) == 0 ||
           (move(path, path_join(arena, folder, TRASH_NAME, error), error) &&
            move(draft, path, error));
}

bool checkpoints_commit(Arena *arena, const char *folder, int step, int keep, Error *error) {
    const char *draft = checkpoint_draft_path(arena, folder, error);
    const char *path = checkpoint_path(arena, folder, step, error);
    const char *resume = draft ? path_join(arena, draft, RESUME_FOLDER, error) : NULL;
    int *steps, count;
    TRY(path && resume && (!path_exists(resume) || sync_folder(arena, resume, error)) &&
        sync_folder(arena, draft, error) && put_in_place(arena, folder, draft, path, error) &&
        sync_folder(arena, folder, error) && checkpoints_tidy(arena, folder, error) &&
        checkpoints_list(arena, folder, &steps, &count, error));
    for (int i = count - 1, kept = 0; keep > 0 && i >= 0; i--)
        if (steps[i] > 0 && steps[i] <= step && ++kept > keep)
            TRY(move(checkpoint_path(arena, folder, steps[i], error),
                     path_join(arena, folder, TRASH_NAME, error), error) &&
                checkpoints_tidy(arena, folder, error));
    return true;
}
