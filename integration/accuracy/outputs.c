#include "integration/accuracy/outputs.h"

#include "base/numbers.h"
#include "base/safetensors.h"

#include <stdarg.h>
#include <stdio.h>

enum { MOST_ROWS = 1 << 24 };

// The activations that are kept of each layer, to find where an error starts.
static const char *const modules[] = {".input_layernorm", ".self_attn.attention",
                                      ".post_attention_layernorm", ".mlp.down_proj", ""};
enum { MODULE_COUNT = COUNT_OF(modules), ATTENTION_MODULE = 1 };

bool batch_measure(Arena *arena, Batch *batch, Error *error) {
    TRY(ALLOC(arena, batch->first_rows, batch->workload.count + 1, error));
    for (int i = 0; i < batch->workload.count; i++) {
        size_t tokens = batch->workload.requests[i].prompt.count;
        if (tokens < 3)
            return BAD_INPUT(error,
                             "prompt %d has %zu tokens, and it takes 3 for every weight to have a "
                             "gradient",
                             i, tokens);
        if (tokens > (size_t)(MOST_ROWS - batch->rows))
            return BAD_INPUT(error, "the batch is above the limit of %d tokens", MOST_ROWS);
        batch->first_rows[i + 1] = batch->rows += (int)tokens - 1;
        batch->longest = MAX(batch->longest, (int)tokens - 1);
    }
    return true;
}

PRINTF_LIKE(5)
static Output *add(Outputs *outputs, TensorRole role, int rows, int cols, const char *format, ...) {
    Output *output = &outputs->list[outputs->count++];
    *output = (Output){.role = role, .rows = rows, .cols = cols};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(output->name, sizeof output->name, format, arguments);
    va_end(arguments);
    return output;
}

static void add_module(Outputs *outputs, TensorRole role, ModelShape shape, int rows, int layer,
                       int module) {
    add(outputs, role, rows,
        module == ATTENTION_MODULE ? shape.heads * shape.head_size : shape.hidden,
        ACTIVATION_PREFIX "%smodel.layers.%d%s", role == ROLE_FORWARD ? "" : "backward.", layer,
        modules[module]);
}

// Adds the gradients of the weights from `*last` down to `first`.
static void add_gradients(Outputs *outputs, const ModelConfig *config, int first, int *last) {
    for (; *last >= first; --*last) {
        WeightSpec spec = weight_spec(config, *last);
        add(outputs, ROLE_GRADIENT, spec.rows, spec.cols, "grad.%s", spec.name)->is_vector =
            spec.is_vector;
    }
}

bool outputs_plan(Arena *arena, const ModelConfig *config, const Batch *batch, bool wide,
                  Outputs *outputs, Error *error) {
    ModelShape shape = config->shape;
    int rows = batch->rows, weight = weight_count(config) - 1;
    *outputs = (Outputs){.wide = wide, .arena = arena};
    TRY(ALLOC(arena, outputs->list, weight_count(config) + 2 * MODULE_COUNT * config->layers + 5,
              error));
    add(outputs, ROLE_FORWARD, rows, shape.hidden, ACTIVATION_PREFIX "model.embed_tokens");
    for (int i = 0; i < config->layers * MODULE_COUNT; i++)
        add_module(outputs, ROLE_FORWARD, shape, rows, i / MODULE_COUNT, i % MODULE_COUNT);
    add(outputs, ROLE_FORWARD, rows, shape.hidden, ACTIVATION_PREFIX "model.norm");
    add(outputs, ROLE_LOGITS, rows, shape.vocabulary, "logits");
    add(outputs, ROLE_LOSS, 1, 1, "loss")->is_vector = true;
    add(outputs, ROLE_BACKWARD, rows, shape.hidden, ACTIVATION_PREFIX "backward.model.norm");
    add_gradients(outputs, config, weight_index(config, WEIGHT_FINAL_NORM, 0), &weight);
    for (int layer = config->layers - 1; layer >= 0; layer--) {
        for (int module = MODULE_COUNT - 1; module >= 0; module--)
            add_module(outputs, ROLE_BACKWARD, shape, rows, layer, module);
        add_gradients(outputs, config, weight_index(config, WEIGHT_ATTENTION_NORM, layer), &weight);
    }
    add_gradients(outputs, config, 0, &weight);
    return true;
}

static size_t element_bytes(const Outputs *outputs) {
    return outputs->wide ? sizeof(double) : sizeof(float);
}

size_t outputs_bytes(const Outputs *outputs) {
    size_t elements = 0;
    for (int i = 0; i < outputs->count; i++)
        elements += output_size(&outputs->list[i]);
    return elements * element_bytes(outputs);
}

bool output_allocate(const Outputs *outputs, Output *output, Error *error) {
    if (!output->data)
        output->data =
            arena_alloc(outputs->arena, output_size(output), element_bytes(outputs), error);
    return output->data != NULL;
}

Output *outputs_find(const Outputs *outputs, const char *format, ...) {
    char name[sizeof outputs->list->name];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    for (int i = 0; i < outputs->count; i++)
        if (strcmp(outputs->list[i].name, name) == 0)
            return &outputs->list[i];
    return NULL;
}

Output *outputs_find_observed(const Outputs *outputs, const char *name) {
    return strcmp(name, "lm_head") == 0 ? outputs_find(outputs, "logits")
                                        : outputs_find(outputs, ACTIVATION_PREFIX "%s", name);
}

static bool save(Arena *arena, const Outputs *outputs, const char *path, Error *error) {
    Draft *draft;
    TensorLabel *labels;
    size_t count = 0;
    const Output *end = outputs->list + outputs->count;
    Buffer *header = buffer_new(arena, error);
    TRY(header && ALLOC(arena, labels, outputs->count, error) &&
        draft_open(arena, path, &draft, error));
    for (const Output *output = outputs->list; output < end; output++)
        if (output->data)
            labels[count++] =
                (TensorLabel){output->name,
                              FORMAT_F32,
                              output->is_vector ? 1 : output->rows,
                              output->is_vector ? (int)output_size(output) : output->cols,
                              output->is_vector,
                              outputs->wide};
    safetensors_write_header(header, labels, count, 0);
    TRY(buffer_check(header, error) && draft_write_at(draft, 0, header->data, header->size, error));
    uint64_t size = header->size;
    for (const Output *output = outputs->list; output < end; output++) {
        size_t bytes = output->data ? output_size(output) * element_bytes(outputs) : 0;
        TRY(draft_write_at(draft, size, output->data, bytes, error));
        size += bytes;
    }
    return draft_commit(draft, size, error);
}

bool outputs_save(const Outputs *outputs, const char *path, Error *error) {
    Arena scratch = {0};
    bool saved = save(&scratch, outputs, path, error);
    arena_release(&scratch);
    return saved;
}
