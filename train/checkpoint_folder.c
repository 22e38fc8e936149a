#include "train/checkpoint_folder.h"

#include "base/progress.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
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
    return file_lock(handle, error);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    progress_note();
    return remove(path);
}

static bool remove_tree(const char *path, Error *error) {
    TRY(path);
    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           BROKEN(error, "cannot remove %s: %s", path, strerror(errno));
}

bool checkpoints_tidy(Arena *arena, const char *folder, Error *error) {
    Error ignored; // trash that stays is in no save's way
    remove_tree(path_join(arena, folder, TRASH_NAME, &ignored), &ignored);
    return remove_tree(checkpoint_draft_path(arena, folder, error), error);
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

// The newest goes first, so that a kill in between leaves one unbroken history.
static bool set_aside_later(Arena *arena, Commit commit, Error *error) {
    int *steps, count;
    TRY(checkpoints_list(arena, commit.folder, &steps, &count, error));
    while (count-- > 0 && steps[count] > commit.previous_step) {
        const char *path = checkpoint_path(arena, commit.folder, steps[count], error), *aside;
        TRY(path && (aside = path_unused(arena, path, "superseded", error)) &&
            move(path, aside, error));
        notice(commit.notices, "%s belongs to an earlier run, and is now %s", path, aside);
    }
    return true;
}

// Each gets a name of its own in the trash, where an earlier one may be stuck: NFS keeps the files
// that a job has open, such as those that it resumed from.
static bool discard(Arena *arena, const char *folder, int step, Error *error) {
    const char *trash = path_join(arena, folder, TRASH_NAME, error), *place;
    TRY(trash && folder_create(trash, error) &&
        (place = checkpoint_path(arena, trash, step, error)) &&
        (place = path_unused(arena, place, "removed", error)) &&
        move(checkpoint_path(arena, folder, step, error), place, error) &&
        remove_tree(place, error));
    rmdir(trash); // unless something is stuck there
    return true;
}

static bool prune(Arena *arena, Commit commit, Error *error) {
    int *steps, count;
    TRY(checkpoints_list(arena, commit.folder, &steps, &count, error));
    for (int i = 0; commit.keep_latest > 0 && i < count - commit.keep_latest; i++)
        TRY(steps[i] == 0 || discard(arena, commit.folder, steps[i], error));
    return true;
}

bool checkpoints_commit(Arena *arena, Commit commit, int step, Error *error) {
    const char *draft = checkpoint_draft_path(arena, commit.folder, error);
    const char *resume = draft ? path_join(arena, draft, RESUME_FOLDER, error) : NULL;
    TRY(resume && (!path_exists(resume) || sync_folder(arena, resume, error)) &&
        sync_folder(arena, draft, error) && set_aside_later(arena, commit, error) &&
        move(draft, checkpoint_path(arena, commit.folder, step, error), error) &&
        sync_folder(arena, commit.folder, error));
    if (!prune(arena, commit, error))
        notice(commit.notices, "an old checkpoint stays: %s", error->message);
    return true;
}
