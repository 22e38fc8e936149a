#include "model/source.h"

#include "base/digest.h"
#include "model/hub.h"
#include "parallel/agreement.h"

static bool is_builtin(const char *name) {
    return strcmp(name, BUILTIN_MODEL) == 0;
}

static bool is_random(const char *name) {
    return text_starts_with(text_of(name), RANDOM_PREFIX);
}

static bool read_config(Arena *arena, const char *path, ModelConfig *config, Error *error) {
    const Value *root;
    TRY(path && json_read_object(arena, path, &root, error));
    return config_from_json(root, config, error) || IN_CONTEXT(error, "%s", path);
}

static bool open_random(Arena *arena, const char *shape, ModelConfig *config, Error *error) {
    if (config_from_preset(shape, config))
        return true;
    if (!path_exists(shape))
        return BAD_INPUT(
            error, RANDOM_PREFIX "%s names neither a config.json nor one of " PRESET_NAMES, shape);
    return read_config(arena,
                       path_is_folder(shape) ? path_join(arena, shape, CONFIG_NAME, error) : shape,
                       config, error);
}

static bool open_folder(Arena *arena, ModelSource *source, Error *error) {
    const char *folder = source->folder;
    TRY(checkpoint_refuse_foreign(folder, error) &&
        manifest_read(arena, folder, &source->manifest, error) &&
        read_config(arena, path_join(arena, folder, CONFIG_NAME, error), &source->config, error));
    const char *generation_path = path_join(arena, folder, GENERATION_CONFIG_NAME, error);
    TRY(generation_path);
    if (path_exists(generation_path)) {
        const Value *root;
        TRY(json_read_object(arena, generation_path, &root, error));
        if (!config_add_end_tokens(root, &source->config, error))
            return IN_CONTEXT(error, "%s", generation_path);
    }
    return ALLOC(arena, source->checkpoint, 1, error) &&
           checkpoint_open(arena, folder, &source->config, source->checkpoint, error);
}

static bool open_builtin(Arena *arena, ModelSource *source, Error *error) {
    Text weights = source_builtin_weights();
    File *file;
    TensorSet set;
    TRY(ALLOC(arena, file, 1, error) && ALLOC(arena, source->checkpoint, 1, error));
    // Ranks of different builds must not share the hashing, so the identity follows the bytes.
    *file = (File){.path = BUILTIN_MODEL,
                   .size = weights.size,
                   .identity = digest_bytes(weights.data, weights.size, 0),
                   .memory = weights.data};
    config_from_preset("tiny", &source->config);
    config_adopt_tokens(&source->config, 1, 2); // the built-in tokenizer's BOS and EOS
    return safetensors_open(arena, file, &set, error) &&
           checkpoint_match(arena, set, &source->config, source->checkpoint, error);
}

bool source_open(Arena *arena, const char *name, ModelSource *source, Error *error) {
    *source = (ModelSource){.name = name};
    if (is_builtin(name))
        return open_builtin(arena, source, error);
    if (is_random(name))
        return open_random(arena, name + strlen(RANDOM_PREFIX), &source->config, error);
    TRY(hub_resolve(arena, name, &source->folder, error));
    if (source->folder != name) // a snapshot is named after its commit
        source->commit = strrchr(source->folder, '/') + 1;
    return open_folder(arena, source, error);
}

bool source_open_tokenizer(Arena *arena, const char *model_name, const char *path,
                           Tokenizer **tokenizer, Error *error) {
    *tokenizer = NULL;
    const char *name = path ? path : model_name, *found;
    if (is_builtin(name))
        return tokenizer_open_bytes(arena, tokenizer_builtin_model(), tokenizer, error);
    if (path ? strcmp(path, "none") == 0 : is_random(name))
        return true;
    TRY(hub_resolve(arena, name, &found, error));
    return (!path && !tokenizer_in_folder(found)) || tokenizer_open(arena, found, tokenizer, error);
}

bool source_has_tokenizer(const char *name) {
    Arena scratch = {0};
    bool has = is_builtin(name) ||
               (hub_resolve(&scratch, name, &name, &(Error){0}) && tokenizer_in_folder(name));
    arena_release(&scratch);
    return has;
}

bool source_agree(World *world, ModelSource *source, uint64_t seed, Error *error) {
    const ModelConfig *config = &source->config;
    source->seed = seed;
    TRY(agree_on(world, error, "the model's config",
                 "%d layers of width %d, context %d, digest " DIGEST_FORMAT, config->layers,
                 config->shape.hidden, config->context, config_digest(config)) &&
        checkpoint_digest(world, config, source->checkpoint, &source->weights_digest, error));
    TRY(world_settle(world,
                     !source->manifest ||
                         manifest_check(source->manifest, source->folder, WEIGHTS_NAME,
                                        source->weights_digest, error),
                     error));
    // Drawn weights are a function of these two.
    if (!source->checkpoint)
        source->weights_digest = digest_bytes(&source->seed, 8, config_digest(config));
    return agree_on(world, error, "the model's weights", "digest " DIGEST_FORMAT,
                    source->weights_digest);
}
