#include "base/trace.h"

#include "base/digest.h"
#include "base/files.h"
#include "base/json_write.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

struct Trace {
    const char *path, *values_path;
    FILE *file;
    Buffer *line;
};

static void close_trace(void *file) {
    fclose(file);
}

static bool name_files(Arena *arena, const char *folder, int rank, Trace *trace, Error *error) {
    return (trace->path = arena_printf(arena, error, "%s/rank-%d.jsonl", folder, rank)) &&
           (trace->values_path = arena_printf(arena, error, "%s/values-%d.bin", folder, rank));
}

static void end_line(Trace *trace) {
    buffer_append(trace->line, "}\n", 2);
    Text line = buffer_text(trace->line);
    fwrite(line.data, 1, line.size, trace->file);
    buffer_clear(trace->line);
}

bool trace_open(Arena *arena, const char *folder, int rank, int world_size, Text details,
                Trace **out, Error *error) {
    Trace *trace;
    TRY(folder_create(folder, error) && ALLOC(arena, trace, 1, error));
    TRY(name_files(arena, folder, rank, trace, error));
    unlink(trace->values_path);
    TRY(trace->line = buffer_new(arena, error));
    trace->file = fopen(trace->path, "we");
    if (!trace->file)
        return BAD_INPUT(error, "cannot write %s: %s", trace->path, strerror(errno));
    TRY(arena_own(arena, close_trace, trace->file, error));
    for (int stale = world_size; rank == 0; stale++) {
        Trace old;
        TRY(name_files(arena, folder, stale, &old, error));
        unlink(old.values_path);
        if (unlink(old.path) != 0)
            break;
    }
    buffer_printf(trace->line, "{\"format\": %d, \"rank\": %d, \"world_size\": %d", TRACE_FORMAT,
                  rank, world_size);
    buffer_append(trace->line, details.data, details.size);
    end_line(trace);
    *out = trace;
    return trace_flush(trace, error);
}

static void start_record(Trace *trace, RecordKey key) {
    buffer_printf(trace->line, "{\"seq\": %d, \"step\": %d, \"name\": \"%s\", ", key.sequence,
                  key.step, key.name);
}

void trace_digest(Trace *trace, RecordKey key, uint64_t digest) {
    if (!trace)
        return;
    start_record(trace, key);
    buffer_printf(trace->line, "\"digest\": \"" DIGEST_FORMAT "\"", digest);
    end_line(trace);
}

void trace_token(Trace *trace, RecordKey key, int32_t token, Text text) {
    if (!trace)
        return;
    start_record(trace, key);
    buffer_printf(trace->line, "\"value\": %d", token);
    if (text.size > 0) {
        buffer_printf(trace->line, ", \"text\": ");
        json_write_string(trace->line, text);
    }
    end_line(trace);
}

void trace_number(Trace *trace, RecordKey key, float number) {
    if (!trace)
        return;
    uint32_t bits = 0x7fc00000;
    if (number == number)
        memcpy(&bits, &number, sizeof bits);
    start_record(trace, key);
    buffer_printf(trace->line, "\"digest\": \"%08x\", \"value\": ", bits);
    json_write_float(trace->line, number);
    end_line(trace);
}

bool trace_values(Trace *trace, Tensor piece, int first_row, int first_col, Error *error) {
    FILE *file = fopen(trace->values_path, "ae");
    bool written = file != NULL;
    if (file) {
        fprintf(file,
                "{\"dtype\": \"%s\", \"first_row\": %d, \"rows\": %d, \"first_col\": %d, \"cols\": "
                "%d}\n",
                piece.format == FORMAT_F32 ? "f32" : "bf16", first_row, piece.rows, first_col,
                piece.cols);
        written = fwrite(piece.data, tensor_row_bytes(piece), (size_t)piece.rows, file) ==
                  (size_t)piece.rows;
        written &= fclose(file) == 0;
    }
    return written || BROKEN(error, "cannot write %s: %s", trace->values_path, strerror(errno));
}

bool trace_flush(Trace *trace, Error *error) {
    if (!trace)
        return true;
    if (fflush(trace->file) != 0 || ferror(trace->file))
        return BROKEN(error, "cannot write %s: %s", trace->path, strerror(errno));
    return buffer_check(trace->line, error);
}

bool trace_finish(Trace *trace, Error *error) {
    if (trace)
        fputs("{\"end\": true}\n", trace->file);
    return trace_flush(trace, error);
}
