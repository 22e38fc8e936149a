// Everything that a training step needs is allocated here.
#include "model/kv_cache.h"
#include "parallel/placement.h"
#include "train/trainer.h"

// Logits are made a piece at a time, or they would be the largest tensor by far.
enum { CPU_LOGITS_AT_ONCE = 1 << 25, GPU_LOGITS_AT_ONCE = 1 << 28, MOST_ROWS = 1 << 24 };

static int pages_for(BatchShape shape) {
    return shape.sequences * kv_pages_for(shape.length);
}

// Without padding, so that its heads can be taken as the rows of another tensor.
static bool create_heads(Arena *arena, const Model *model, int cols, Tensor *tensor, Error *error) {
    TRY(activation_create(arena, model, FORMAT_F32, cols, tensor, error));
    tensor->stride = (size_t)cols;
    return true;
}

static bool add_attention_state(Arena *arena, const Trainer *trainer, LayerActivations *layer,
                                Error *error) {
    const Model *model = &trainer->model;
    Device *device = trainer->runtime->device;
    int pages = MAX(pages_for(trainer->setup.training), pages_for(trainer->setup.validation));
    layer->cache = (KvPages){device->alloc(device, arena, pages * kv_page_bytes(model), error),
                             model->setup.format, trainer->device_page_table,
                             kv_pages_for(model->setup.context)};
    Heads heads = model->plan.heads;
    TRY(layer->cache.data &&
        activation_create(arena, model, FORMAT_F32, heads.query_count, &layer->log_sums, error));
    return !model->config.family.head_norms ||
           (create_heads(arena, model, heads.query_count * heads.size, &layer->raw_queries,
                         error) &&
            create_heads(arena, model, range_size(model_part(model, model->plan.keys)),
                         &layer->raw_keys, error));
}

static bool create_activations(Arena *arena, Trainer *trainer, Error *error) {
    const Model *model = &trainer->model;
    TRY(activations_create(arena, model, &trainer->activations, error));
    LayerActivations shared = trainer->activations.layers[0];
    TRY(add_attention_state(arena, trainer, &shared, error));
    for (int index = 0; index < model->config.layers; index++) {
        LayerActivations *layer = &trainer->activations.layers[index];
        *layer = shared;
        if (trainer_recomputes(trainer, index))
            TRY(activation_create(arena, model, FORMAT_F32, model->config.shape.hidden,
                                  &layer->input, error));
        else
            TRY(layer_activations_create(arena, model, layer, error) &&
                add_attention_state(arena, trainer, layer, error));
    }
    return true;
}

// What only some families need.
static bool create_family_gradients(Arena *arena, Trainer *trainer, Error *error) {
    const Model *model = &trainer->model;
    const Family *family = &model->config.family;
    Device *device = trainer->runtime->device;
    Gradients *g = &trainer->gradients;
    if (family->head_norms)
        TRY(create_heads(arena, model, g->attended.cols, &g->heads, error) &&
            device_tensor(device, arena, FORMAT_F32, 1, model->plan.queries.total, &g->norm_pieces,
                          error));
    if (!family->qkv_bias && !family->mlp_bias)
        return true;
    int rows = model->setup.rows;
    float *one = device->alloc_host(device, arena, sizeof *one, error), *on_device;
    TRY(one && (on_device = device->alloc(device, arena, sizeof *one, error)) &&
        activation_create(arena, model, model->setup.format, 1, &g->ones, error));
    *one = 1;
    device_copy_bytes(device, on_device, one, sizeof *one);
    model->kernels.round(&model->kernels, g->ones, (Tensor){on_device, FORMAT_F32, rows, 1, 0});
    return true;
}

static bool create_gradients(Arena *arena, Trainer *trainer, Error *error) {
    const Model *model = &trainer->model;
    const ShardPlan *plan = &model->plan;
    Gradients *g = &trainer->gradients;
    Format operand = model->setup.format;
    int my_queries = range_size(model_part(model, plan->queries));
    const struct {
        Tensor *tensor;
        Format format;
        int cols;
    } wanted[] = {
        {&g->residual, FORMAT_F32, plan->hidden.total},
        {&g->rounded, operand, plan->hidden.total},
        {&g->normed, FORMAT_F32, plan->hidden.total},
        {&g->normed_term, FORMAT_F32, range_size(model_part(model, plan->hidden))},
        {&g->activated, FORMAT_F32, range_size(model_part(model, plan->ffn))},
        {&g->gate, operand, plan->ffn.total},
        {&g->up, operand, plan->ffn.total},
        {&g->attended, FORMAT_F32, my_queries},
        {&g->attended_rounded, operand, my_queries},
        {&g->key_pieces, FORMAT_F32, plan->queries.total},
        {&g->value_pieces, FORMAT_F32, plan->queries.total},
        {&g->queries, operand, plan->queries.total},
        {&g->keys, operand, split_size(plan->keys)},
        {&g->values, operand, split_size(plan->keys)},
    };
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        TRY(activation_create(arena, model, wanted[i].format, wanted[i].cols, wanted[i].tensor,
                              error));
    TRY(!model->setup.float8.enabled ||
        float8_space_create(arena, trainer->runtime->device, model->setup.rows,
                            model_widest_cast(model), &g->cast_gradient, error));
    return device_tensor(trainer->runtime->device, arena, operand, model->setup.logit_rows,
                         plan->vocabulary.total, &g->logits, error);
}

static bool create_batch(Arena *arena, Trainer *trainer, Error *error) {
    Device *device = trainer->runtime->device;
    size_t rows = (size_t)trainer->model.setup.rows;
    size_t table = sizeof(int32_t) * kv_pages_for(trainer->model.setup.context) *
                   MAX(trainer->setup.training.sequences, trainer->setup.validation.sequences);
    return ALLOC(arena, trainer->labels, rows, error) &&
           (trainer->rows = device->alloc_host(device, arena, rows * sizeof(Row), error)) &&
           (trainer->device_rows = device->alloc(device, arena, rows * sizeof(Row), error)) &&
           (trainer->targets = device->alloc_host(device, arena, rows * sizeof(int32_t), error)) &&
           (trainer->device_targets =
                device->alloc(device, arena, rows * sizeof(int32_t), error)) &&
           (trainer->logprobs = device->alloc_host(device, arena, rows * sizeof(float), error)) &&
           (trainer->device_logprobs = device->alloc(device, arena, rows * sizeof(float), error)) &&
           (trainer->page_table = device->alloc_host(device, arena, table, error)) &&
           (trainer->device_page_table = device->alloc(device, arena, table, error));
}

static bool tune_transposed(Arena *arena, Trainer *trainer, Error *error) {
    const Parameters *parameters = &trainer->parameters;
    Matrix *shapes;
    TRY(ALLOC(arena, shapes, parameters->count, error));
    for (int i = 0; i < parameters->count; i++)
        shapes[i] = parameters->list[i].transposed;
    return model_tune(arena, &trainer->model, shapes, parameters->count, error);
}

static bool allocate(Arena *arena, Trainer *trainer, const ModelConfig *config, Mesh mesh,
                     Error *error) {
    Runtime *runtime = trainer->runtime;
    TrainerSetup setup = trainer->setup;
    int64_t rows = MAX((int64_t)setup.training.sequences * setup.training.length,
                       (int64_t)setup.validation.sequences * setup.validation.length);
    if (rows > MOST_ROWS)
        return BAD_INPUT(
            error, "a microbatch of %lld tokens is above the limit of %d; lower local_batch_size",
            (long long)rows, MOST_ROWS);
    int at_once = world_has_only_gpus(runtime->world) ? GPU_LOGITS_AT_ONCE : CPU_LOGITS_AT_ONCE;
    int logit_rows = MAX(at_once / config->shape.vocabulary / DOT_BLOCK, 1) * DOT_BLOCK;
    if (float8_converts(setup.float8, config, WEIGHT_HEAD, 0)) // a scale covers the microbatch
        logit_rows = (int)rows;
    ModelSetup model_setup = {.group = mesh.tensor,
                              .isa = runtime->isa,
                              .format = runtime->format,
                              .dot = arithmetic_rule(runtime->determinism.arithmetic),
                              .autotune = runtime->autotune,
                              .notices = runtime->notices,
                              .exact_kernels = runtime->determinism.exact,
                              .training = true,
                              .float8 = setup.float8,
                              .streams_layers = setup.streams_layers,
                              .rows = (int)rows,
                              .logit_rows = (int)MIN(rows, logit_rows),
                              .context = MAX(setup.training.length, setup.validation.length)};
    Model *model = &trainer->model;
    return model_plan(arena, config, model_setup, model, error) &&
           model_allocate(arena, model, error) &&
           parameters_create(arena, model, mesh, setup.parameters, &trainer->parameters, error) &&
           create_batch(arena, trainer, error) && create_activations(arena, trainer, error) &&
           (!setup.parameters.trains ||
            (tune_transposed(arena, trainer, error) && create_gradients(arena, trainer, error) &&
             create_family_gradients(arena, trainer, error))) &&
           probe_open(arena, runtime, model, setup.records, &trainer->observer, error);
}

bool trainer_create(Arena *arena, Runtime *runtime, const ModelConfig *config, TrainerSetup setup,
                    Trainer *trainer, Error *error) {
    *trainer = (Trainer){runtime, setup};
    Mesh mesh;
    size_t spare;
    Device *device = runtime->device;
    return mesh_open(arena, runtime->everyone, setup.degrees, &mesh, error) &&
           world_settle(runtime->world, allocate(arena, trainer, config, mesh, error), error) &&
           // A GPU has granted its memory by now; a CPU's is only promised until it is touched.
           check_memory(runtime->world, device,
                        device->kind == DEVICE_CPU ? device->allocated_bytes : 0,
                        "the weights, the optimizer's state and the activations", &spare, error);
}
