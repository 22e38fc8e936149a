// The layout of the parameters in memory, and loading them.
#include "train/parameters.h"

enum { EXCHANGE_BYTES = 8 << 20 };

Parameter *parameter_of(const Parameters *parameters, WeightKind kind, int layer) {
    const ModelConfig *config = &parameters->model->config;
    return &parameters
                ->list[kind == WEIGHT_HEAD && config->tied ? 0 : weight_index(config, kind, layer)];
}

Tensor parameter_owned_rows(const Parameter *parameter, Tensor updated) {
    return tensor_rows(updated, parameter->owned.begin - parameter->updated.begin,
                       range_size(parameter->owned));
}

bool parameter_is_token_table(const Parameter *parameter) {
    return parameter->spec.kind == WEIGHT_EMBEDDING || parameter->spec.kind == WEIGHT_HEAD;
}

bool parameter_is_streamed(const Parameters *parameters, const Parameter *p) {
    return parameters->model->setup.streams_layers && !p->spec.is_vector &&
           !parameter_is_token_table(p);
}

Format parameter_operand_format(const Parameters *parameters, const Parameter *parameter) {
    if (parameters->setup.gathers_float8 && parameter->slot.converted &&
        parameter->spec.kind != WEIGHT_EMBEDDING) // whose lookup needs bf16
        return FORMAT_E4M3;
    return parameter->spec.is_vector ? FORMAT_F32 : parameters->model->setup.format;
}

Split parameter_row_split(const Model *model, WeightKind kind) {
    switch (weight_without_bias(kind)) {
    case WEIGHT_EMBEDDING:
    case WEIGHT_HEAD:
        return model->plan.vocabulary;
    case WEIGHT_QUERY:
        return model->plan.queries;
    case WEIGHT_KEY:
    case WEIGHT_VALUE:
        return model->plan.keys;
    case WEIGHT_GATE:
    case WEIGHT_UP:
        return model->plan.ffn;
    case WEIGHT_OUTPUT:
    case WEIGHT_DOWN:
        return model->plan.hidden;
    default:
        return split_evenly(1, model->setup.group->size); // every rank has the norm; one owns it
    }
}

Split parameter_column_split(const Model *model, WeightKind kind) {
    if (kind == WEIGHT_OUTPUT)
        return model->plan.queries;
    return kind == WEIGHT_DOWN ? model->plan.ffn : model->plan.hidden;
}

size_t parameters_block_bytes(const Model *model, const Group *group) {
    size_t two_rows = 2 * sizeof(float) * model_widest(model);
    return ROUND_UP(MAX((size_t)EXCHANGE_BYTES / group->size, two_rows), 16);
}

static void describe(const Parameters *parameters, int index, Parameter *parameter) {
    const Model *model = parameters->model;
    parameter->spec = weight_spec(&model->config, index);
    parameter->slot = model_slot(model, &parameter->spec);
    Range rows = parameter->slot.rows;
    Range part =
        mesh_updated_rows(&parameters->mesh, range_size(rows), parameters->mesh.data->rank);
    parameter->updated = (Range){rows.begin + part.begin, rows.begin + part.end};
    parameter->owned = range_overlap(
        parameter->updated, model_part(model, parameter_row_split(model, parameter->spec.kind)));
}

// The most elements in the slot or in the updated rows of any weight: of a layer's in [0], of a
// token table's in [1].
static void count_elements(const Parameters *parameters, bool whole_slot, size_t most[2]) {
    most[0] = most[1] = 0;
    for (int i = 0; i < parameters->count; i++) {
        const Parameter *parameter = &parameters->list[i];
        size_t *so_far = &most[parameter_is_token_table(parameter)];
        size_t rows = range_size(whole_slot ? parameter->slot.rows : parameter->updated);
        *so_far = MAX(*so_far, rows * parameter->spec.cols);
    }
}

static void take_transposed(const Parameters *parameters, Slab *slab, Parameter *p) {
    const Model *model = parameters->model;
    WeightSpec spec = p->spec;
    if (spec.is_vector || (spec.kind == WEIGHT_EMBEDDING && !model->config.tied))
        return;
    bool streamed = parameter_is_streamed(parameters, p);
    if (streamed && spec.layer > 0) {
        const Parameter *first = parameter_of(parameters, spec.kind, 0);
        p->transposed = first->transposed;
        p->cast_transposed = first->cast_transposed;
        return;
    }
    int rows = range_size(model_part(model, parameter_column_split(model, spec.kind)));
    p->cast_transposed =
        float8_describe(model->setup.float8, FOR_INPUT_GRADIENT, OF_WEIGHT, rows, spec.rows);
    if (p->slot.converted || (streamed && model->setup.float8.enabled))
        float8_take(slab, &p->cast_transposed, p->cast_transposed.per_row ? rows : 1);
    if (!p->slot.converted || streamed)
        p->transposed = model_take_matrix(model, slab, rows, spec.rows);
}

// The most magnitudes that a rank shares at a time.
static size_t shared_magnitudes(const Parameters *parameters) {
    const Model *model = parameters->model;
    return model->setup.float8.enabled ? MAX(parameters->count, model_widest(model)) : 0;
}

static size_t lay_out_lasting(Parameters *parameters, void *memory) {
    Slab slab = {memory};
    const Mesh *mesh = &parameters->mesh;
    ParameterSetup setup = parameters->setup;
    size_t most[2];
    void *shared_gradients[2];
    count_elements(parameters, false, most);
    for (int i = 0; i < 2; i++)
        shared_gradients[i] =
            slab_take(&slab, setup.trains && !setup.keeps_gradients ? most[i] * sizeof(float) : 0);
    for (Parameter *p = parameters->list; p < parameters->list + parameters->count; p++) {
        int rows = range_size(p->updated), cols = p->spec.cols;
        for (int kind = 0; kind < (setup.trains ? STATE_KINDS : 1); kind++)
            p->state[kind] = slab_tensor(&slab, FORMAT_F32, rows, cols);
        if (!setup.trains)
            continue;
        p->gradient = setup.keeps_gradients
                          ? slab_tensor(&slab, FORMAT_F32, rows, cols)
                          : tensor_dense(shared_gradients[parameter_is_token_table(p)], FORMAT_F32,
                                         rows, cols);
        take_transposed(parameters, &slab, p);
        if (mesh->replicas->size > 1)
            p->operands = slab_tensor(
                &slab, parameter_operand_format(parameters, p),
                range_size(mesh_shard_rows(mesh, range_size(p->slot.rows), mesh->data->rank)),
                cols);
    }
    count_elements(parameters, true, most);
    for (int i = 0; i < 2; i++)
        parameters->contributions[i] =
            slab_take(&slab, setup.accumulates ? most[i] * sizeof(float) : 0);
    size_t magnitude_bytes = shared_magnitudes(parameters) * sizeof(float);
    parameters->largest = slab_take(&slab, magnitude_bytes);
    parameters->largest_by_column = slab_take(&slab, magnitude_bytes);
    parameters->by_rank = slab_take(&slab, magnitude_bytes * mesh->everyone->size);
    return slab.used;
}

static bool reserve_traffic(Arena *arena, Parameters *parameters, Error *error) {
    const Model *model = parameters->model;
    const Mesh *mesh = &parameters->mesh;
    int peers = MAX(mesh->tensor->size, mesh->data->size);
    size_t magnitude_bytes = shared_magnitudes(parameters) * sizeof(float) * mesh->everyone->size;
    return ALLOC(arena, parameters->sent, peers, error) &&
           group_reserve(arena, mesh->everyone, magnitude_bytes, error) &&
           group_reserve(arena, mesh->tensor, magnitude_bytes, error) &&
           ALLOC(arena, parameters->received, peers, error) &&
           group_reserve_exchange(arena, mesh->tensor, parameters_block_bytes(model, mesh->tensor),
                                  error) &&
           group_reserve_exchange(arena, mesh->data, parameters_block_bytes(model, mesh->data),
                                  error) &&
           group_reserve(arena, mesh->shards, ROW_GATHER_BYTES, error) &&
           group_reserve(arena, mesh->replicas, ROW_GATHER_BYTES, error);
}

bool parameters_create(Arena *arena, Model *model, Mesh mesh, ParameterSetup setup,
                       Parameters *parameters, Error *error) {
    Device *device = model->kernels.device;
    *parameters = (Parameters){model, mesh, setup, .count = weight_count(&model->config)};
    TRY(ALLOC(arena, parameters->list, parameters->count, error));
    for (int i = 0; i < parameters->count; i++)
        describe(parameters, i, &parameters->list[i]);
    size_t bytes = lay_out_lasting(parameters, NULL);
    void *memory = device->alloc(device, arena, bytes, error);
    TRY(memory);
    lay_out_lasting(parameters, memory);
    parameters->lasting_bytes = bytes + model->weight_bytes;
    return reserve_traffic(arena, parameters, error);
}

bool parameters_load(Parameters *parameters, StateKind kind, const ModelSource *source,
                     Error *error) {
    Arena scratch = {0};
    Loader loader;
    bool loaded = loader_open(&scratch, parameters->model, source, &loader, error);
    for (const Parameter *p = parameters->list; loaded && p < parameters->list + parameters->count;
         p++)
        loaded = loader_read(&loader, &p->spec, p->updated.begin, p->state[kind], error);
    arena_release(&scratch);
    return loaded;
}
