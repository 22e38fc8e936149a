#include "base/safetensors.h"

#include "base/json_write.h"
#include "base/numbers.h"
#include "base/value.h"

#include <inttypes.h>
#include <stdlib.h>

#define LARGEST_HEADER 100000000

static const char *const format_dtypes[] = {
    [FORMAT_BF16] = "BF16", [FORMAT_F32] = "F32", [FORMAT_F16] = "F16"};

bool stored_format(const StoredTensor *tensor, Format *format) {
    for (size_t i = 0; i < COUNT_OF(format_dtypes); i++)
        if (strcmp(tensor->dtype, format_dtypes[i]) == 0) {
            *format = (Format)i;
            return true;
        }
    return false;
}

static bool read_sizes(const Value *entry, const char *key, uint64_t *sizes, size_t most,
                       int *count, Error *error) {
    const Value *list = value_find(entry, key);
    TRY(value_expect(list, key, VALUE_LIST, error));
    if (list->count > most)
        return BAD_INPUT(error, "%s has more than %zu entries", key, most);
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].kind != VALUE_INTEGER || list->items[i].negative)
            return BAD_INPUT(error, "%s must hold integers from 0", key);
        sizes[i] = list->items[i].magnitude;
    }
    *count = (int)list->count;
    return true;
}

static bool read_entry(const Value *entry, uint64_t data_start, StoredTensor *tensor,
                       Error *error) {
    const Value *dtype = value_find(entry, "dtype");
    uint64_t offsets[2];
    int offset_count;
    TRY(value_expect(dtype, "dtype", VALUE_STRING, error) &&
        read_sizes(entry, "shape", tensor->shape, COUNT_OF(tensor->shape), &tensor->dimensions,
                   error) &&
        read_sizes(entry, "data_offsets", offsets, 2, &offset_count, error));
    if (offset_count != 2 || offsets[0] > offsets[1] || offsets[1] > INT64_MAX)
        return BAD_INPUT(error, "data_offsets must be [begin, end]");
    tensor->dtype = dtype->text.data;
    tensor->offset = data_start + offsets[0];
    tensor->bytes = offsets[1] - offsets[0];
    Format format;
    bool is_f64 = strcmp(tensor->dtype, "F64") == 0;
    if (!is_f64 && !stored_format(tensor, &format))
        return true; // never read as numbers, so its length cannot mislead
    uint64_t bytes = is_f64 ? sizeof(double) : format_size(format);
    bool overflow = false;
    for (int i = 0; i < tensor->dimensions; i++)
        overflow |= __builtin_mul_overflow(bytes, tensor->shape[i], &bytes);
    if (overflow || bytes != tensor->bytes)
        return BAD_INPUT(error, "its shape does not fit its %" PRIu64 " bytes", tensor->bytes);
    return true;
}

static int by_offset(const void *left, const void *right) {
    const StoredTensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const StoredTensor *)left)->name, ((const StoredTensor *)right)->name);
}

static bool check_tiling(TensorSet set, uint64_t data_start, uint64_t file_size, Error *error) {
    qsort(set.tensors, set.count, sizeof *set.tensors, by_offset);
    uint64_t end = data_start;
    for (size_t i = 0; i < set.count; i++) {
        if (set.tensors[i].offset != end)
            return BAD_INPUT(error, "tensor %s overlaps another or leaves a gap",
                             set.tensors[i].name);
        end += set.tensors[i].bytes;
    }
    if (end != file_size)
        return BAD_INPUT(error,
                         "the file is %s: it has %" PRIu64 " bytes and its header lists %" PRIu64,
                         end > file_size ? "cut short" : "too long", file_size, end);
    return true;
}

static bool read_header_size(const File *file, uint64_t *size, Error *error) {
    char start[32] = "";
    TRY(file_read_at(file, 0, start, MIN(file->size, sizeof start - 1), error));
    memcpy(size, start, sizeof *size);
    TRY(refuse_lfs_pointer(text_of(start), error));
    if (file->size < 10 || *size > LARGEST_HEADER || start[8] != '{')
        return BAD_INPUT(error, "not a safetensors file");
    if (*size > file->size - 8)
        return BAD_INPUT(error, "the file is cut short inside its header");
    return true;
}

static bool read_header(Arena *arena, const File *file, TensorSet *set, Error *error) {
    uint64_t size;
    char *json;
    const Value *root;
    TRY(read_header_size(file, &size, error) && ALLOC(arena, json, size + 1, error) &&
        file_read_at(file, 8, json, size, error) &&
        json_parse(arena, (Text){json, size}, &root, error) &&
        ALLOC(arena, set->tensors, root->count, error));
    set->count = 0;
    for (size_t i = 0; i < root->count; i++) {
        const Value *entry = &root->items[i];
        if (text_is(entry->key, "__metadata__"))
            continue;
        StoredTensor *tensor = &set->tensors[set->count++];
        *tensor = (StoredTensor){.name = entry->key.data, .file = file};
        if (!read_entry(entry, 8 + size, tensor, error))
            return IN_CONTEXT(error, "tensor %s", tensor->name);
    }
    return check_tiling(*set, 8 + size, file->size, error) && tensor_set_sort(*set, error);
}

bool safetensors_open(Arena *arena, const File *file, TensorSet *set, Error *error) {
    return read_header(arena, file, set, error) || IN_CONTEXT(error, "%s", file->path);
}

bool tensor_set_sort(TensorSet set, Error *error) {
    qsort(set.tensors, set.count, sizeof *set.tensors, by_name);
    for (size_t i = 1; i < set.count; i++)
        if (by_name(&set.tensors[i - 1], &set.tensors[i]) == 0)
            return BAD_INPUT(error, "tensor %s is listed twice", set.tensors[i].name);
    return true;
}

const StoredTensor *tensor_set_find(TensorSet set, const char *name) {
    StoredTensor wanted = {.name = name};
    return bsearch(&wanted, set.tensors, set.count, sizeof *set.tensors, by_name);
}

bool stored_read(const StoredTensor *tensor, int row, int col, Tensor out, Error *error) {
    uint64_t width = tensor->shape[tensor->dimensions - 1], element = format_size(out.format);
    int run = (uint64_t)out.cols == width ? out.rows : 1; // whole rows are adjacent in the file
    for (int done = 0; done < out.rows; done += run)
        TRY(file_read_at(tensor->file,
                         tensor->offset + ((uint64_t)(row + done) * width + col) * element,
                         tensor_at(out, done, 0), (size_t)run * tensor_row_bytes(out), error));
    return true;
}

uint64_t tensor_label_bytes(TensorLabel label) {
    return (uint64_t)label.rows * (uint64_t)label.cols *
           (label.is_f64 ? sizeof(double) : format_size(label.format));
}

void safetensors_write_header(Buffer *out, const TensorLabel *labels, size_t count,
                              size_t least_bytes) {
    uint64_t size = 0, offset = 0;
    buffer_clear(out);
    buffer_append(out, &size, sizeof size);
    buffer_printf(out, "{\"__metadata__\":{\"format\":\"pt\"}");
    for (size_t i = 0; i < count; i++) {
        uint64_t end = offset + tensor_label_bytes(labels[i]);
        buffer_printf(out, ",");
        json_write_string(out, text_of(labels[i].name));
        buffer_printf(out, ":{\"dtype\":\"%s\",\"shape\":[",
                      labels[i].is_f64 ? "F64" : format_dtypes[labels[i].format]);
        if (labels[i].is_vector)
            buffer_printf(out, "%d", labels[i].rows * labels[i].cols);
        else
            buffer_printf(out, "%d,%d", labels[i].rows, labels[i].cols);
        buffer_printf(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset, end);
        offset = end;
    }
    buffer_printf(out, "}");
    size_t padded = ROUND_UP(MAX(out->size, least_bytes), 8);
    buffer_printf(out, "%*s", (int)(padded - out->size), "");
    size = padded - 8;
    if (!out->out_of_memory)
        memcpy(out->data, &size, sizeof size);
}
