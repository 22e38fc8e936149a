// The safetensors file format.
#pragma once

#include "base/files.h"
#include "base/tensor.h"

typedef struct {
    const char *name;
    const char *dtype; // as the file spells it
    const File *file;
    uint64_t offset, bytes; // within the file
    int dimensions;
    uint64_t shape[8];
} StoredTensor;

// Sorted by name.
typedef struct {
    StoredTensor *tensors;
    size_t count;
} TensorSet;

// Reads the header, and checks it against the file's length.
bool safetensors_open(Arena *arena, const File *file, TensorSet *set, Error *error);

// Sorts a set; a repeated name is an error.
bool tensor_set_sort(TensorSet set, Error *error);
const StoredTensor *tensor_set_find(TensorSet set, const char *name);

// False for any dtype but BF16, F16 and F32.
bool stored_format(const StoredTensor *tensor, Format *format);

// Reads the part of a matrix, or of a vector taken as one row, that starts at (row, col) and has
// the shape of `out`, a dense host tensor of the stored format.
bool stored_read(const StoredTensor *tensor, int row, int col, Tensor out, Error *error);

// Describes a tensor to write.
typedef struct {
    const char *name;
    Format format;
    int rows, cols;
    bool is_vector; // a row or a column, stored with one dimension
    bool is_f64;    // in place of `format`
} TensorLabel;

uint64_t tensor_label_bytes(TensorLabel label);

// Fills `out` with all that precedes the data of these tensors, which follows in their order. It
// is padded to a multiple of 8 bytes, and to at least `least_bytes`.
void safetensors_write_header(Buffer *out, const TensorLabel *labels, size_t count,
                              size_t least_bytes);
