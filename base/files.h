// Files and folders. A function that is given a path names it in its errors.
#pragma once

#include "base/text.h"

#include <stdint.h>

bool path_exists(const char *path);
bool path_is_folder(const char *path);

// Whether it names an entry of a folder, and so cannot lead out of that folder.
bool path_is_plain_name(Text name);

// "folder/name", or NULL with the error set.
char *path_join(Arena *arena, const char *folder, const char *name, Error *error);

// The same for `name` in the folder that holds `path`.
char *path_beside(Arena *arena, const char *path, const char *name, Error *error);

// The first of PATH.LABEL-1, PATH.LABEL-2 and so on that does not exist, or NULL with the error
// set.
char *path_unused(Arena *arena, const char *path, const char *label, Error *error);

// Creates a folder and its missing parents.
bool folder_create(const char *path, Error *error);

// The same for the folder that is to hold `path`.
bool folder_create_for(Arena *arena, const char *path, Error *error);

// The whole of a file or pipe, followed by a NUL.
bool file_read(Arena *arena, const char *path, Text *contents, Error *error);

// The same for a text file: drops a byte-order mark, converts UTF-16 to UTF-8, and ends lines with
// line feeds.
bool file_read_text(Arena *arena, const char *path, Text *contents, Error *error);

// Fails on the start of what Git LFS leaves in place of a file that it has not fetched.
bool refuse_lfs_pointer(Text start, Error *error);

typedef struct {
    const char *path;
    int descriptor;
    uint64_t size;      // when it was opened
    uint64_t identity;  // equal for two opens of one file on one host
    const char *memory; // the contents, for a file that is compiled in or was converted
} File;

// Opens a regular file for reading until the arena is released.
bool file_open(Arena *arena, const char *path, File **file, Error *error);
bool file_read_at(const File *file, uint64_t offset, void *bytes, size_t size, Error *error);

// The same for a text file that may be large. It reads as UTF-8 with a line feed after each line,
// but may keep a byte-order mark and carriage returns.
bool file_open_text(Arena *arena, const char *path, File **file, Error *error);

// Opens anything, with the flags of open(2). It sets neither `size` nor `identity`.
bool file_open_with(Arena *arena, const char *path, int flags, File **file, Error *error);
bool file_write_at(const File *file, uint64_t offset, const void *bytes, size_t size, Error *error);
bool file_sync(const File *file, Error *error);

// Fails if another process has locked the file or folder. Without locks in the file system,
// succeeds.
bool file_lock(const File *file, Error *error);

// A file that replaces `path` whole at draft_commit, and vanishes if the arena is released first.
typedef struct Draft Draft;

bool draft_open(Arena *arena, const char *path, Draft **draft, Error *error);
bool draft_write_at(Draft *draft, uint64_t offset, const void *bytes, size_t size, Error *error);
bool draft_read_at(Draft *draft, uint64_t offset, void *bytes, size_t size, Error *error);
bool draft_commit(Draft *draft, uint64_t size, Error *error);

// Replaces a file whole, creating its folder if need be.
bool file_replace(const char *path, Text contents, Error *error);
