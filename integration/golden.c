#include "integration/golden.h"

#include "integration/folders.h"

#include <unistd.h>

bool golden_source(Arena *arena, const char *golden, const Test *test, int step,
                   TraceSource *source, Error *error) {
    *source = (TraceSource){golden, "the golden"};
    if (!trace_folder_is_used(golden))
        return (source->folder = path_join(arena, golden, test->steps[step].label, error)) != NULL;
    if (step < test->step_count - 1)
        source->folder = NULL;
    return true;
}

static bool copy_record(void *out, const Record *record, Error *error) {
    buffer_append(out, record->line.data, record->line.size);
    buffer_append(out, "\n", 1);
    return buffer_check(out, error);
}

static bool remove_ranks(Arena *arena, const char *folder, int first, Error *error) {
    TraceFolder old;
    TRY(trace_folder_open(arena, folder, &old, error));
    for (int rank = first; rank < old.world_size; rank++)
        unlink(old.ranks[rank].path);
    return true;
}

static bool store(Arena *arena, RankFile *file, const char *folder, Error *error) {
    Buffer *out = buffer_new(arena, error);
    TRY(out);
    buffer_printf(out, "{\"format\": %d, \"rank\": 0, \"world_size\": 1%s}\n", TRACE_FORMAT,
                  file->op_level ? ", \"level\": \"op\"" : "");
    TRY(rank_file_read(file, copy_record, out, error));
    buffer_printf(out, "{\"end\": true}\n");
    const char *path = path_join(arena, folder, "rank-0.jsonl", error);
    return path && buffer_check(out, error) && remove_ranks(arena, folder, 1, error) &&
           file_replace(path, buffer_text(out), error);
}

// A stored trace would go on demanding one of a step that no longer writes any.
static bool forget(Arena *arena, const char *folder, Error *error) {
    TRY(remove_ranks(arena, folder, 0, error));
    rmdir(folder);
    return true;
}

bool golden_write(Arena *arena, const Test *test, const Run *run, Error *error) {
    for (int i = 0; i < run->step_count; i++) {
        TraceSource golden;
        TRY(golden_source(arena, test->golden, test, i, &golden, error));
        if (!golden.folder)
            continue;
        if (!run->steps[i].traced) {
            TRY(golden.folder == test->golden || forget(arena, golden.folder, error));
            continue;
        }
        Arena scratch = {0};
        bool stored = store(&scratch, comparison_subject(&run->steps[i].comparison, 0)->file,
                            golden.folder, error);
        arena_release(&scratch);
        TRY(stored);
    }
    return true;
}
