#include "model/checkpoint.h"

#include "base/digest.h"
#include "base/numbers.h"

#define PIECE_BYTES ((size_t)1 << 18)

static bool open_file(Arena *arena, const char *folder, const char *name, TensorSet *set,
                      Error *error) {
    const char *path = path_join(arena, folder, name, error);
    File *file;
    return path && file_open(arena, path, &file, error) &&
           safetensors_open(arena, file, set, error);
}

static bool check_weight_map(const Value *map, Error *error) {
    TRY(value_expect(map, "weight_map", VALUE_TABLE, error));
    for (const Value *entry = map->items; entry < map->items + map->count; entry++) {
        TRY(value_expect(entry, entry->key.data, VALUE_STRING, error));
        if (!path_is_plain_name(entry->text))
            return BAD_INPUT(error, "the shard '%s' lies outside the folder", entry->text.data);
    }
    return true;
}

bool checkpoint_read_index(Arena *arena, const char *path, const Value **weight_map, Error *error) {
    const Value *index;
    TRY(json_read_object(arena, path, &index, error));
    *weight_map = value_find(index, "weight_map");
    return check_weight_map(*weight_map, error) || IN_CONTEXT(error, "%s", path);
}

static bool open_shards(Arena *arena, const char *folder, const Value *map, TensorSet *all,
                        Error *error) {
    struct {
        Text name;
        TensorSet set;
    } * shards;
    size_t shard_count = 0;
    TRY(ALLOC(arena, all->tensors, map->count, error) && ALLOC(arena, shards, map->count, error));
    for (all->count = 0; all->count < map->count; all->count++) {
        const Value *entry = &map->items[all->count];
        size_t shard = 0;
        while (shard < shard_count && !text_equal(shards[shard].name, entry->text))
            shard++;
        if (shard == shard_count) {
            shards[shard_count++].name = entry->text;
            TRY(open_file(arena, folder, entry->text.data, &shards[shard].set, error));
        }
        const StoredTensor *tensor = tensor_set_find(shards[shard].set, entry->key.data);
        if (!tensor)
            return BAD_INPUT(error, "the shard %s lacks %s", entry->text.data, entry->key.data);
        all->tensors[all->count] = *tensor;
    }
    return tensor_set_sort(*all, error);
}

static bool check_tensor(const StoredTensor *tensor, const WeightSpec *spec, Error *error) {
    Format format;
    if (!stored_format(tensor, &format))
        return BAD_INPUT(error,
                         "%s is stored as %s; quantized weights are not supported, only "
                         "BF16, F16 and F32",
                         tensor->name, tensor->dtype);
    if (tensor->dimensions != (spec->is_vector ? 1 : 2))
        return BAD_INPUT(error, "%s has %d dimensions", tensor->name, tensor->dimensions);
    uint64_t rows = spec->is_vector && !spec->is_bias ? 1 : tensor->shape[0];
    uint64_t cols = spec->is_bias ? 1 : tensor->shape[!spec->is_vector];
    if (rows != (uint64_t)spec->rows || cols != (uint64_t)spec->cols)
        return BAD_INPUT(error, "%s is %" PRIu64 " x %" PRIu64 ", but config.json implies %d x %d",
                         tensor->name, rows, cols, spec->rows, spec->cols);
    return true;
}

static bool hold_the_same(Arena *arena, const StoredTensor *a, const StoredTensor *b, bool *same,
                          Error *error) {
    char *pieces;
    TRY(ALLOC(arena, pieces, 2 * PIECE_BYTES, error));
    *same = a->bytes == b->bytes && strcmp(a->dtype, b->dtype) == 0;
    for (uint64_t done = 0; *same && done < a->bytes; done += PIECE_BYTES) {
        size_t size = MIN(a->bytes - done, PIECE_BYTES);
        TRY(file_read_at(a->file, a->offset + done, pieces, size, error) &&
            file_read_at(b->file, b->offset + done, pieces + size, size, error));
        *same = memcmp(pieces, pieces + size, size) == 0;
    }
    return true;
}

bool checkpoint_match(Arena *arena, TensorSet set, ModelConfig *config, Checkpoint *checkpoint,
                      Error *error) {
    const StoredTensor *embedding = tensor_set_find(set, "model.embed_tokens.weight");
    const StoredTensor *head = tensor_set_find(set, "lm_head.weight");
    if (config->tied && embedding && head)
        TRY(hold_the_same(arena, embedding, head, &config->tied, error));
    bool *used;
    TRY(ALLOC(arena, checkpoint->weights, weight_count(config), error) &&
        ALLOC(arena, used, set.count, error));
    checkpoint->identity = 0;
    for (int index = 0; index < weight_count(config); index++) {
        WeightSpec spec = weight_spec(config, index);
        const StoredTensor *tensor = tensor_set_find(set, spec.name);
        if (!tensor && spec.kind == WEIGHT_EMBEDDING && config->tied)
            tensor = head;
        if (!tensor)
            return BAD_INPUT(error, "the tensor %s is missing", spec.name);
        TRY(check_tensor(tensor, &spec, error));
        checkpoint->weights[index] = tensor;
        checkpoint->identity = digest_bytes(&tensor->file->identity, 8, checkpoint->identity);
        used[tensor - set.tensors] = true;
    }
    for (size_t i = 0; i < set.count; i++)
        if (!used[i] && &set.tensors[i] != head &&
            !text_ends_with(text_of(set.tensors[i].name), ".inv_freq"))
            return BAD_INPUT(error, "the tensor %s has no place in the model of config.json",
                             set.tensors[i].name);
    return true;
}

bool checkpoint_open(Arena *arena, const char *folder, ModelConfig *config, Checkpoint *checkpoint,
                     Error *error) {
    const char *index_path = path_join(arena, folder, INDEX_NAME, error);
    TensorSet set;
    TRY(index_path);
    if (path_exists(index_path)) {
        const Value *map;
        TRY(checkpoint_read_index(arena, index_path, &map, error));
        if (!open_shards(arena, folder, map, &set, error))
            return IN_CONTEXT(error, INDEX_NAME);
    } else {
        TRY(open_file(arena, folder, WEIGHTS_NAME, &set, error));
    }
    return checkpoint_match(arena, set, config, checkpoint, error) ||
           IN_CONTEXT(error, "%s", folder);
}
