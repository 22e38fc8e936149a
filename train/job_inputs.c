// Which model, tokenizer and data a job's config means.
#include "base/digest.h"
#include "model/hub_fetch.h"
#include "train/checkpoint_folder.h"
#include "train/job.h"

bool job_excludes(const JobConfig *config, const char *part) {
    return config->checkpoint.excluded && strstr(config->checkpoint.excluded, part);
}

// An empty path counts as none.
static const char *given(const char *path) {
    return path && *path ? path : NULL;
}

// *path is NULL if there is nothing to resume.
static bool find_resume(Arena *arena, const JobConfig *config, const char *folder,
                        const char **path, Error *error) {
    int *steps, count, wanted = config->checkpoint.load_step;
    *path = NULL;
    if (!config->checkpoint.enabled || config->checkpoint.create_seed)
        return true;
    TRY(checkpoints_list(arena, folder, &steps, &count, error));
    while (count > 0 && wanted >= 0 && steps[count - 1] != wanted)
        count--;
    if (count == 0)
        return wanted < 0 ||
               BAD_INPUT(error, "checkpoint.load_step: %s has no step-%d", folder, wanted);
    return (*path = checkpoint_path(arena, folder, steps[count - 1], error)) != NULL;
}

static const char *initial_model(const JobConfig *config) {
    const char *path = given(config->checkpoint.initial_path);
    return !path && config->checkpoint.initial_in_hf ? given(config->assets_path) : path;
}

static bool open_flavor(Arena *arena, const JobConfig *config, ModelSource *source, Error *error) {
    const char *name = arena_printf(arena, error, RANDOM_PREFIX "%s", config->flavor);
    return name && (source_open(arena, name, source, error) || IN_CONTEXT(error, "model.flavor"));
}

bool job_check_flavor(Arena *arena, const JobConfig *config, Error *error) {
    if (initial_model(config))
        return true;
    if (config->checkpoint.initial_in_hf)
        return BAD_INPUT(error, "checkpoint.initial_load_in_hf needs a model, as "
                                "checkpoint.initial_load_path or model.hf_assets_path");
    return open_flavor(arena, config, &(ModelSource){0}, error);
}

static bool open_tokenizer(Arena *arena, const JobConfig *config, Notices notices,
                           JobInputs *inputs, Error *error) {
    const ModelSource *source = &inputs->source;
    const char *name = given(config->assets_path);
    const char *fallback =
        source->folder && tokenizer_in_folder(source->folder) ? source->folder : BUILTIN_MODEL;
    if (name && !path_exists(name) &&
        (strstr(name, "tests/assets") || strstr(name, "test/assets"))) {
        notice(notices, "torchtitan's test tokenizer (%s) is not here; using the %s tokenizer",
               name, fallback == source->folder ? "model's own" : "built-in");
        name = NULL;
    }
    name = name ? name : fallback;
    if (!source_open_tokenizer(arena, source->name, name, &inputs->tokenizer, error))
        return IN_CONTEXT(error, "model.hf_assets_path");
    if (!inputs->tokenizer)
        return BAD_INPUT(error, "model.hf_assets_path: training needs a tokenizer");
    if (source->folder && name == fallback && fallback != source->folder)
        notice(notices, "%s has no tokenizer; using the built-in one", source->name);
    TRY(tokenizer_files_read(arena, name, &inputs->tokenizer_files, error));
    TokenizerFiles own = inputs->tokenizer_files;
    TRY(name == fallback || !source_has_tokenizer(source->name) ||
        tokenizer_files_read(arena, fallback, &own, error));
    if (own.digest != inputs->tokenizer_files.digest)
        notice(notices, "warning: model.hf_assets_path (%s) is not the tokenizer that %s came with",
               name, source->name);
    return true;
}

// A new model grows to fit its tokenizer and its sequences; a trained one must fit already.
static bool fit_model(const JobConfig *config, Notices notices, JobInputs *inputs, Error *error) {
    ModelConfig *model = &inputs->source.config;
    int tokens = tokenizer_size(inputs->tokenizer);
    int length = MAX(config->data.length, config->validates ? config->validation_data.length : 0);
    if (model->family.drops_attention)
        return BAD_INPUT(
            error,
            "attention_dropout is not supported in training; set it to 0 in the config of %s",
            inputs->source.name);
    config_adopt_tokens(model, tokenizer_bos(inputs->tokenizer), tokenizer_eos(inputs->tokenizer));
    if (inputs->source.checkpoint)
        return length <= model->context ||
               BAD_INPUT(error, "%s.seq_len is %d, and the context of %s holds %d",
                         length == config->data.length ? "training" : "validation", length,
                         inputs->source.name, model->context);
    if (tokens > model->shape.vocabulary)
        notice(notices, "the vocabulary grows from %d to the tokenizer's %d",
               model->shape.vocabulary, tokens);
    model->shape.vocabulary = MAX(model->shape.vocabulary, tokens);
    model->context = MAX(model->context, length);
    return true;
}

static bool check_resumable(const JobConfig *config, const ModelSource *source, Error *error) {
    const Manifest *manifest = source->manifest;
    if (!manifest)
        return BAD_INPUT(error, "%s has no " MANIFEST_NAME ", so training cannot resume from it",
                         source->name);
    if (manifest->resumable || manifest->step == 0 || manifest->step >= config->schedule.steps)
        return true;
    return BAD_INPUT(
        error,
        "%s holds only the model (checkpoint.last_save_model_only); resume from an earlier "
        "checkpoint.load_step, or start a new job from it with checkpoint.initial_load_path",
        source->name);
}

// Puts the checkpoint to resume in place of the model that the config describes.
static bool adopt_checkpoint(Arena *arena, const char *path, ModelSource *source, Error *error) {
    ModelConfig wanted = source->config;
    TRY(source_open(arena, path, source, error));
    source->config.context = MAX(source->config.context, wanted.context);
    return config_digest(&source->config) == config_digest(&wanted) ||
           BAD_INPUT(error,
                     "%s holds another model than this job describes; use another job.dump_folder",
                     path);
}

static bool open_model(Arena *arena, const JobConfig *config, Notices notices, JobInputs *inputs,
                       Error *error) {
    const char *resume, *initial = initial_model(config);
    TRY(find_resume(arena, config, inputs->checkpoint_folder, &resume, error) &&
        (initial || open_flavor(arena, config, &inputs->source, error)));
    // A job that resumes can do without the model that it once started from.
    if (initial && !source_open(arena, initial, &inputs->source, error) &&
        !(resume && source_open(arena, resume, &inputs->source, error)))
        return IN_CONTEXT(error, "checkpoint.initial_load_path");
    inputs->in_own_folder = resume != NULL;
    inputs->resumes = resume || (initial && !config->checkpoint.initial_model_only &&
                                 !config->checkpoint.create_seed);
    return open_tokenizer(arena, config, notices, inputs, error) &&
           fit_model(config, notices, inputs, error) &&
           (!resume || adopt_checkpoint(arena, resume, &inputs->source, error)) &&
           (!inputs->resumes || check_resumable(config, &inputs->source, error));
}

static bool open_data(Arena *arena, DataSettings settings, bool held_out, Notices notices,
                      JobInputs *inputs, Error *error) {
    const char *section = held_out ? "validation" : "training", *path = given(settings.path);
    const char *torchtitan_sample = "tests/assets/c4_test";
    if (!path) {
        bool is_sample = strcasecmp(settings.name, "c4_test") == 0;
        path = is_sample && path_exists(torchtitan_sample) ? torchtitan_sample : NULL;
        if (!is_sample && strcmp(settings.name, "builtin") != 0 &&
            !(held_out && strcmp(settings.name, "c4_validation") == 0))
            return BAD_INPUT(error,
                             "%s.dataset '%s' is not built in; give a text or JSON Lines file as "
                             "%s.dataset_path",
                             section, settings.name, section);
    } else if (!path_exists(path) && strstr(path, torchtitan_sample)) {
        path = NULL;
    }
    if (!path && strcmp(settings.name, "builtin") != 0)
        notice(notices, "%s is not here; %s uses the built-in corpus", settings.name, section);
    DataSource source = {path, held_out, inputs->tokenizer, inputs->tokenizer_files.digest,
                         &inputs->source.config};
    Data **data = held_out ? &inputs->validation_data : &inputs->data;
    uint64_t digest;
    if (!data_open(arena, source, data, error) ||
        !data_digest(*data, (DataPosition){.epoch = 1}, &digest, error))
        return IN_CONTEXT(error, "%s.dataset_path", section);
    inputs->data_digest = digest_bytes(&digest, sizeof digest, inputs->data_digest);
    return true;
}

static const char *checkpoint_folder(Arena *arena, const JobConfig *config, Error *error) {
    const char *folder = config->checkpoint.folder;
    return folder[0] == '/' ? folder : path_join(arena, config->dump_folder, folder, error);
}

bool job_fetch_inputs(Arena *arena, World *world, const JobConfig *config, Notices notices,
                      Error *error) {
    const char *folder = checkpoint_folder(arena, config, error), *resume = NULL;
    TRY(world_settle(world, folder && find_resume(arena, config, folder, &resume, error), error));
    if (!hub_fetch(world, resume ? NULL : initial_model(config), HUB_MODEL, notices, error))
        return IN_CONTEXT(error, "checkpoint.initial_load_path");
    return hub_fetch(world, config->assets_path, HUB_TOKENIZER, notices, error) ||
           IN_CONTEXT(error, "model.hf_assets_path");
}

bool job_find_inputs(Arena *arena, const JobConfig *config, Notices notices, JobInputs *inputs,
                     Error *error) {
    *inputs = (JobInputs){checkpoint_folder(arena, config, error)};
    if (config->validates && given(config->data.path) && !given(config->validation_data.path))
        return BAD_INPUT(error, "validation.enable needs held-out data as validation.dataset_path");
    return inputs->checkpoint_folder && open_model(arena, config, notices, inputs, error) &&
           open_data(arena, config->data, false, notices, inputs, error) &&
           (!config->validates ||
            open_data(arena, config->validation_data, true, notices, inputs, error));
}
