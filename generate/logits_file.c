#include "generate/logits_file.h"

#include "base/safetensors.h"

// Each tensor starts where it would if all before it reached their limits; commit closes the gaps.
struct LogitsFile {
    Draft *draft;
    Buffer *header;
    TensorLabel *labels;
    uint64_t *starts;
    int count;
    float *row;
    size_t row_bytes;
};

bool logits_file_open(Arena *arena, const char *path, const Workload *workload,
                      const ModelConfig *config, LogitsFile **out, Error *error) {
    LogitsFile *file;
    TRY(ALLOC(arena, file, 1, error) && ALLOC(arena, file->labels, workload->count, error) &&
        ALLOC(arena, file->starts, workload->count, error) &&
        ALLOC(arena, file->row, config->shape.vocabulary, error) &&
        (file->header = buffer_new(arena, error)));
    file->count = workload->count;
    file->row_bytes = config->shape.vocabulary * sizeof(float);
    for (int i = 0; i < file->count; i++) {
        file->labels[i] =
            (TensorLabel){arena_printf(arena, error, "logits.%d", i), FORMAT_F32,
                          request_logit_rows(workload, &workload->requests[i], config->context),
                          config->shape.vocabulary};
        TRY(file->labels[i].name);
    }
    safetensors_write_header(file->header, file->labels, (size_t)file->count, 0);
    uint64_t start = file->header->size;
    for (int i = 0; i < file->count; i++) {
        file->starts[i] = start;
        start += tensor_label_bytes(file->labels[i]);
        file->labels[i].rows = 0;
    }
    *out = file;
    return buffer_check(file->header, error) && draft_open(arena, path, &file->draft, error);
}

bool logits_file_append(LogitsFile *file, int request, const float *logits, Error *error) {
    uint64_t offset = file->starts[request] + file->labels[request].rows++ * file->row_bytes;
    return draft_write_at(file->draft, offset, logits, file->row_bytes, error);
}

bool logits_file_commit(LogitsFile *file, Error *error) {
    uint64_t end = file->starts[0];
    safetensors_write_header(file->header, file->labels, (size_t)file->count, end);
    TRY(buffer_check(file->header, error) &&
        draft_write_at(file->draft, 0, file->header->data, file->header->size, error));
    for (int i = 0; i < file->count; i++)
        for (int row = 0; row < file->labels[i].rows; row++, end += file->row_bytes) {
            uint64_t from = file->starts[i] + row * file->row_bytes;
            TRY(from == end ||
                (draft_read_at(file->draft, from, file->row, file->row_bytes, error) &&
                 draft_write_at(file->draft, end, file->row, file->row_bytes, error)));
        }
    return draft_commit(file->draft, end, error);
}
