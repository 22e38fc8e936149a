#include "model/checkpoint.h"

#include "base/digest.h"
#include "base/numbers.h"

#include <dirent.h>
#include <errno.h>

#define PIECE_BYTES ((size_t)1 << 18) // part of the digest's definition

static bool refuse_by_ending(const char *path, const char *name, Error *error) {
    static const struct {
        const char *ending, *kind, *remedy;
    } kinds[] = {
        {".gguf", "a GGUF file", "use the safetensors repository that it was converted from"},
        {".distcp", "a torchtitan DCP checkpoint",
         "export safetensors with torchtitan's --checkpoint.last_save_in_hf"},
        {".bin", "a PyTorch .bin file", "get safetensors from transformers' save_pretrained"},
        {".pth", "a PyTorch .pth file", "convert it to a Hugging Face folder of safetensors"},
        {".pt", "a PyTorch .pt file", "convert it to a Hugging Face folder of safetensors"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_ends_with(text_of(name), kinds[i].ending))
            return BAD_INPUT(error, "%s %s %s, which lockstep does not read; %s", path,
                             path == name ? "is" : "holds", kinds[i].kind, kinds[i].remedy);
    return true;
}

static bool refuse_series(const char *path, const char *name, Error *error) {
    return !text_starts_with(text_of(name), "step-") ||
           BAD_INPUT(error, "%s holds a job's checkpoints; name one of its step-N folders", path);
}

bool checkpoint_refuse_foreign(const char *path, Error *error) {
    if (!path_is_folder(path))
        return refuse_by_ending(path, path, error) &&
               BAD_INPUT(error,
                         "%s is a file; name the folder that holds config.json and the "
                         "safetensors files",
                         path);
    DIR *folder = opendir(path);
    if (!folder)
        return BAD_INPUT(error, "cannot open %s: %s", path, strerror(errno));
    bool has_safetensors = false, has_foreign = false;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        has_safetensors |= strstr(entry->d_name, ".safetensors") != NULL;
        has_foreign |= !refuse_by_ending(path, entry->d_name, error) ||
                       !refuse_series(path, entry->d_name, error);
    }
    closedir(folder);
    return has_safetensors || !has_foreign;
}

static bool open_file(Arena *arena, const char *folder, const char *name, TensorSet *set,
                      Error *error) {
    const char *path = path_join(arena, folder, name, error);
    File *file;
    return path && file_open(arena, path, &file, error) &&
           safetensors_open(arena, file, set, error);
}

static bool open_shards(Arena *arena, const char *folder, const Value *index, TensorSet *all,
                        Error *error) {
    const Value *map = value_find(index, "weight_map");
    struct {
        Text name;
        TensorSet set;
    } * shards;
    size_t shard_count = 0;
    TRY(value_expect(map, "weight_map", VALUE_TABLE, error) &&
        ALLOC(arena, all->tensors, map->count, error) && ALLOC(arena, shards, map->count, error));
    for (all->count = 0; all->count < map->count; all->count++) {
        const Value *entry = &map->items[all->count];
        TRY(value_expect(entry, entry->key.data, VALUE_STRING, error));
        if (!path_is_plain_name(entry->text))
            return BAD_INPUT(error, "the shard '%s' lies outside the folder", entry->text.data);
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
    const char *index_path = path_join(arena, folder, "model.safetensors.index.json", error);
    TensorSet set;
    TRY(index_path);
    if (path_exists(index_path)) {
        const Value *index;
        TRY(json_read_object(arena, index_path, &index, error));
        if (!open_shards(arena, folder, index, &set, error))
            return IN_CONTEXT(error, "model.safetensors.index.json");
    } else {
        TRY(open_file(arena, folder, "model.safetensors", &set, error));
    }
    return checkpoint_match(arena, set, config, checkpoint, error) ||
           IN_CONTEXT(error, "%s", folder);
}

// The digest is the sum of one digest for each piece of each weight, so any rank can take any.
static bool digest_pieces(Arena *arena, World *world, const ModelConfig *config,
                          const Checkpoint *checkpoint, int turn, int readers, uint64_t *sum,
                          Error *error) {
    char *piece;
    TRY(ALLOC(arena, piece, PIECE_BYTES, error));
    for (int index = 0; index < weight_count(config); index++) {
        const StoredTensor *tensor = checkpoint->weights[index];
        WeightSpec spec = weight_spec(config, index);
        uint64_t label = digest_bytes(spec.name, strlen(spec.name),
                                      digest_bytes(tensor->dtype, strlen(tensor->dtype), 0));
        for (uint64_t done = 0; done < tensor->bytes; done += PIECE_BYTES) {
            turn = (turn + 1) % readers;
            if (turn != 0)
                continue;
            size_t size = MIN(tensor->bytes - done, PIECE_BYTES);
            TRY(file_read_at(tensor->file, tensor->offset + done, piece, size, error));
            *sum += digest_bytes(piece, size, label + done);
            world_progress(world);
        }
    }
    return true;
}

static bool share_hashing(Arena *arena, World *world, const ModelConfig *config,
                          const Checkpoint *checkpoint, uint64_t *digest, Error *error) {
    uint64_t copy = 0, sum = 0, *copies, *sums;
    if (checkpoint)
        copy = checkpoint->identity + config_digest(config) +
               (uint64_t)world->ranks[world->rank].host_index;
    TRY(ALLOC(arena, copies, world->size, error) && ALLOC(arena, sums, world->size, error) &&
        world_gather(world, &copy, sizeof copy, copies, error));
    int turn = 0, readers = 1;
    for (int rank = 0; rank < world->size; rank++) {
        turn += copies[rank] == copy && rank < world->rank;
        readers += copies[rank] == copy && rank != world->rank;
    }
    bool hashed =
        !checkpoint || digest_pieces(arena, world, config, checkpoint, turn, readers, &sum, error);
    TRY(world_settle(world, hashed, error) && world_gather(world, &sum, sizeof sum, sums, error));
    *digest = 0;
    for (int rank = 0; rank < world->size; rank++)
        *digest += copies[rank] == copy ? sums[rank] : 0;
    return true;
}

bool checkpoint_digest(World *world, const ModelConfig *config, const Checkpoint *checkpoint,
                       uint64_t *digest, Error *error) {
    Arena scratch = {0};
    bool done = share_hashing(&scratch, world, config, checkpoint, digest, error);
    arena_release(&scratch);
    return done;
}
