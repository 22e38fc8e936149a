#include "train/metrics.h"

#include "base/json_write.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define LINE_START "{\"step\": "

static size_t kept_size(Text old, int steps_done) {
    Text rest = old;
    while (text_starts_with(rest, LINE_START) && memchr(rest.data, '\n', rest.size) &&
           strtol(rest.data + strlen(LINE_START), NULL, 10) <= steps_done)
        text_take_line(&rest);
    return old.size - rest.size;
}

static bool keep_copy(Arena *arena, const char *path, Text old, Notices notices, Error *error) {
    const char *aside = path_unused(arena, path, "superseded", error);
    File *copy;
    TRY(aside && file_open_with(arena, aside, O_WRONLY | O_CREAT | O_EXCL, &copy, error) &&
        file_write_at(copy, 0, old.data, old.size, error));
    notice(notices, "the metrics of the earlier run are kept as %s", aside);
    return true;
}

bool metrics_open(Arena *arena, const char *folder, int steps_done, bool keeps_copy,
                  Notices notices, MetricsFile *metrics, Error *error) {
    const char *path = path_join(arena, folder, "metrics.jsonl", error);
    Text old;
    TRY(path && folder_create(folder, error) && (metrics->line = buffer_new(arena, error)) &&
        file_open_with(arena, path, O_WRONLY | O_CREAT, &metrics->file, error) &&
        file_lock(metrics->file, error) && file_read(arena, path, &old, error));
    metrics->file->size = kept_size(old, steps_done);
    TRY(!keeps_copy || metrics->file->size == old.size ||
        keep_copy(arena, path, old, notices, error));
    return ftruncate(metrics->file->descriptor, (off_t)metrics->file->size) == 0 ||
           BROKEN(error, "cannot write %s: %s", path, strerror(errno));
}

bool metrics_append(MetricsFile *metrics, StepMetrics step, Error *error) {
    Buffer *line = metrics->line;
    buffer_clear(line);
    buffer_printf(line, LINE_START "%d, \"loss\": ", step.step);
    json_write_float(line, step.loss);
    buffer_printf(line, ", \"grad_norm\": ");
    json_write_float(line, step.gradient_norm);
    buffer_printf(line, ", \"lr\": %.17g", step.rate);
    if (step.validated) {
        buffer_printf(line, ", \"val_loss\": ");
        json_write_float(line, step.validation_loss);
    }
    buffer_printf(line, "}\n");
    TRY(buffer_check(line, error) &&
        file_write_at(metrics->file, metrics->file->size, line->data, line->size, error));
    metrics->file->size += line->size;
    return true;
}
