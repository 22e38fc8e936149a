#include "train/checkpoint_state.h"

#include "base/digest.h"
#include "model/job_config.h"

// Each holds one tensor for each weight, under the weight's name.
static const char *const state_files[] = {
    [STATE_WEIGHTS] = WEIGHTS_NAME,
    [STATE_MEANS] = RESUME_FOLDER "/exp_avg.safetensors",
    [STATE_MEAN_SQUARES] = RESUME_FOLDER "/exp_avg_sq.safetensors",
};

typedef struct {
    Arena *arena;
    World *world;
    const Parameters *parameters;
    const RowReader *reader;
    SaveRequest request;
    const char *draft;
    Buffer *text;
    Error *error;
} Save;

// To the nearest, with ties to even.
static uint16_t to_f16(float x) {
    uint32_t sign = bits_of(x) >> 16 & 0x8000, magnitude = bits_of(x) & 0x7fffffff;
    if (magnitude >= bits_of(65520))
        return (uint16_t)(sign | (x == x ? 0x7c00 : 0x7e00));
    if (magnitude < bits_of(0x1p-14f))
        return (uint16_t)(sign | (uint32_t)rintf(float_of(magnitude) * 0x1p24f));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

typedef struct {
    const File *file;
    const char *name;
    uint64_t offset; // of the tensor
    Format format;
} Destination;

// Converts in place, and says whether all that is stored is finite.
static bool convert(void *values, size_t count, Format format) {
    bool finite = true;
    for (size_t i = 0; i < count; i++) {
        float value = ((const float *)values)[i];
        if (format != FORMAT_F32) {
            uint16_t narrow =
                format == FORMAT_F16 ? to_f16(value) : bf16_bits(round_bf16_operand(value));
            memcpy((char *)values + i * sizeof narrow, &narrow, sizeof narrow);
            value = format == FORMAT_F16 ? from_f16(narrow) : from_bf16(narrow);
        }
        finite &= fabsf(value) < INFINITY;
    }
    return finite;
}

static bool write_rows(void *context, Tensor piece, int first_row, Error *error) {
    Destination *to = context;
    size_t count = (size_t)piece.rows * piece.cols, size = format_size(to->format);
    if (!convert(piece.data, count, to->format))
        return BROKEN(error, "%s is not finite as %s", to->name, torch_dtype_names[to->format]);
    return file_write_at(to->file, to->offset + (uint64_t)first_row * piece.cols * size, piece.data,
                         count * size, error);
}

static bool write_tensors(const Save *save, const File *file, StateKind kind,
                          const TensorLabel *labels) {
    Destination to = {file, NULL, save->text->size, labels->format};
    for (int i = 0; i < save->parameters->count; i++) {
        const Parameter *p = &save->parameters->list[i];
        to.name = p->spec.name;
        TRY(row_reader_visit(save->reader, p, p->state[kind], write_rows, &to, save->error));
        to.offset += tensor_label_bytes(labels[i]);
    }
    return file_sync(file, save->error);
}

static bool open_state(Arena *arena, const char *folder, StateKind kind, ModelConfig config,
                       Checkpoint *checkpoint, Error *error) {
    const char *path = path_join(arena, folder, state_files[kind], error);
    File *file;
    TensorSet set;
    TRY(path && file_open(arena, path, &file, error) && safetensors_open(arena, file, &set, error));
    return checkpoint_match(arena, set, &config, checkpoint, error) ||
           IN_CONTEXT(error, "%s", path);
}

static bool digest_state(Arena *arena, World *world, const char *folder, StateKind kind,
                         const ModelConfig *config, Checkpoint *checkpoint, uint64_t *digest,
                         Error *error) {
    return world_settle(world, open_state(arena, folder, kind, *config, checkpoint, error),
                        error) &&
           checkpoint_digest(world, config, checkpoint, digest, error);
}

static bool save_state(Save *save, StateKind kind) {
    World *world = save->world;
    Error *error = save->error;
    int count = save->parameters->count;
    TensorLabel *labels;
    TRY(ALLOC(save->arena, labels, count, error));
    for (int i = 0; i < count; i++) {
        const WeightSpec *spec = &save->parameters->list[i].spec;
        labels[i] =
            (TensorLabel){spec->name, kind == STATE_WEIGHTS ? save->request.format : FORMAT_F32,
                          spec->rows, spec->cols, spec->is_vector};
    }
    safetensors_write_header(save->text, labels, (size_t)count, 0);
    File *file = NULL;
    bool created =
        buffer_check(save->text, error) &&
        (world->rank != 0 ||
         (checkpoint_file_open(save->arena, save->draft, state_files[kind], true, &file, error) &&
          file_write_at(file, 0, save->text->data, save->text->size, error)));
    TRY(world_settle(world, created, error));
    bool written = (file || checkpoint_file_open(save->arena, save->draft, state_files[kind], false,
                                                 &file, error)) &&
                   write_tensors(save, file, kind, labels);
    Checkpoint stored;
    uint64_t digest;
    TRY(world_settle(world, written, error) &&
        digest_state(save->arena, world, save->draft, kind, &save->parameters->model->config,
                     &stored, &digest, error));
    manifest_add_file(&save->request.manifest, state_files[kind], digest);
    return true;
}

static bool write_file(const Save *save, const char *name, Text contents) {
    File *file;
    return buffer_check(save->text, save->error) &&
           checkpoint_file_open(save->arena, save->draft, name, true, &file, save->error) &&
           file_write_at(file, 0, contents.data, contents.size, save->error) &&
           file_sync(file, save->error);
}

static bool write_listed_file(Save *save, const char *name, Text contents) {
    manifest_add_file(&save->request.manifest, name, digest_bytes(contents.data, contents.size, 0));
    return write_file(save, name, contents);
}

static bool finish_draft(Save *save) {
    SaveRequest *request = &save->request;
    buffer_clear(save->text);
    config_write_json(&save->parameters->model->config, torch_dtype_names[request->format],
                      save->text);
    TRY(write_listed_file(save, "config.json", buffer_text(save->text)));
    for (int i = 0; i < request->tokenizer->count; i++)
        TRY(write_listed_file(save, request->tokenizer->files[i].name,
                              request->tokenizer->files[i].contents));
    buffer_clear(save->text);
    manifest_write(&request->manifest, save->text);
    return write_file(save, MANIFEST_NAME, buffer_text(save->text)) &&
           checkpoints_commit(save->arena, request->commit, request->manifest.step, save->error);
}

static bool start_draft(const Save *save) {
    const char *deepest = save->request.manifest.resumable
                              ? path_join(save->arena, save->draft, RESUME_FOLDER, save->error)
                              : save->draft;
    if (deepest && checkpoints_tidy(save->arena, save->request.commit.folder, save->error) &&
        folder_create(deepest, save->error))
        return true;
    save->error->status = STATUS_BROKEN;
    return false;
}

static bool save_all(Save *save) {
    World *world = save->world;
    TRY((save->draft =
             checkpoint_draft_path(save->arena, save->request.commit.folder, save->error)) &&
        (save->text = buffer_new(save->arena, save->error)) &&
        world_settle(world, world->rank != 0 || start_draft(save), save->error));
    for (int kind = 0; kind < (save->request.manifest.resumable ? STATE_KINDS : 1); kind++)
        TRY(save_state(save, kind));
    return world_settle(world, world->rank != 0 || finish_draft(save), save->error);
}

bool checkpoint_save(const Parameters *parameters, const RowReader *reader, SaveRequest request,
                     Error *error) {
    Arena scratch = {0};
    Save save = {&scratch, reader->everyone->world, parameters, reader, request, .error = error};
    bool saved = save_all(&save);
    if (!saved && save.world->rank == 0)
        checkpoints_tidy(&scratch, request.commit.folder, &(Error){0});
    arena_release(&scratch);
    return saved || IN_CONTEXT(error, "saving step %d failed, and no earlier checkpoint is lost",
                               request.manifest.step);
}

static bool load_state(Arena *scratch, Parameters *parameters, ModelSource source, StateKind kind,
                       Error *error) {
    World *world = parameters->mesh.data->world;
    Checkpoint stored;
    uint64_t digest;
    TRY(digest_state(scratch, world, source.folder, kind, &source.config, &stored, &digest, error));
    source.checkpoint = &stored;
    return world_settle(
        world,
        manifest_check(source.manifest, source.folder, state_files[kind], digest, error) &&
            parameters_load(parameters, kind, &source, error),
        error);
}

bool checkpoint_load_optimizer(Parameters *parameters, const ModelSource *source, Error *error) {
    Arena scratch = {0};
    bool loaded = load_state(&scratch, parameters, *source, STATE_MEANS, error) &&
                  load_state(&scratch, parameters, *source, STATE_MEAN_SQUARES, error);
    arena_release(&scratch);
    return loaded;
}
