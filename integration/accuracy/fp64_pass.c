#include "integration/accuracy/fp64_pass.h"

#include "base/numbers.h"
#include "base/progress.h"
#include "device/system.h"
#include "integration/accuracy/tape.h"
#include "model/loader.h"
#include "model/observer.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    Tape tape;
    const TapeWeight *weights; // by WeightSpec.index
    const Outputs *outputs;
    const Node **kept; // by output
    int layer;
} Fp64Pass;

static TapeWeight weight(const Fp64Pass *pass, WeightKind kind) {
    const ModelConfig *config = pass->tape.config;
    if (kind == WEIGHT_HEAD && config->tied)
        kind = WEIGHT_EMBEDDING;
    return weight_exists(config, kind) ? pass->weights[weight_index(config, kind, pass->layer)]
                                       : (TapeWeight){0};
}

static Node *linear(Fp64Pass *pass, Node *x, WeightKind kind) {
    return tape_linear(&pass->tape, x, weight(pass, kind),
                       kind == WEIGHT_HEAD ? (TapeWeight){0} : weight(pass, kind + 1));
}

static Node *norm(Fp64Pass *pass, Node *x, WeightKind kind) {
    return tape_norm(&pass->tape, x, weight(pass, kind));
}

// Marks a node as a module's output.
static Node *keep(const Fp64Pass *pass, const char *module, Node *node) {
    for (int backward = 0; backward < 2; backward++) {
        char name[96];
        const char *prefix = backward ? "backward." : "";
        if (pass->layer == NO_LAYER)
            snprintf(name, sizeof name, "%s%s", prefix, module);
        else
            snprintf(name, sizeof name, "%smodel.layers.%d%s", prefix, pass->layer, module);
        const Output *output = outputs_find_observed(pass->outputs, name);
        if (output)
            pass->kept[output - pass->outputs->list] = node;
    }
    return node;
}

static Node *run_layer(Fp64Pass *pass, Node *x) {
    Tape *tape = &pass->tape;
    Node *normed = keep(pass, ".input_layernorm", norm(pass, x, WEIGHT_ATTENTION_NORM));
    Node *queries = norm(pass, linear(pass, normed, WEIGHT_QUERY), WEIGHT_QUERY_NORM);
    Node *keys = norm(pass, linear(pass, normed, WEIGHT_KEY), WEIGHT_KEY_NORM);
    Node *values = linear(pass, normed, WEIGHT_VALUE);
    queries = tape_rotate(tape, queries);
    keys = tape_rotate(tape, keys);
    int window = family_window(&tape->config->family, pass->layer);
    Node *attended =
        keep(pass, ".self_attn.attention", tape_attend(tape, queries, keys, values, window));
    x = tape_add(tape, x, linear(pass, attended, WEIGHT_OUTPUT));

    normed = keep(pass, ".post_attention_layernorm", norm(pass, x, WEIGHT_MLP_NORM));
    Node *gate = linear(pass, normed, WEIGHT_GATE), *up = linear(pass, normed, WEIGHT_UP);
    Node *down = linear(pass, tape_swiglu(tape, gate, up), WEIGHT_DOWN);
    return keep(pass, "", tape_add(tape, x, keep(pass, ".mlp.down_proj", down)));
}

static bool run_sequence(Fp64Pass *pass, int first_row, double loss_scale) {
    Tape *tape = &pass->tape;
    const Outputs *outputs = pass->outputs;
    pass->layer = NO_LAYER;
    Node *x = keep(pass, "model.embed_tokens", tape_embed(tape, weight(pass, WEIGHT_EMBEDDING)));
    for (pass->layer = 0; pass->layer < tape->config->layers; pass->layer++)
        x = run_layer(pass, x);
    pass->layer = NO_LAYER;
    x = keep(pass, "model.norm", norm(pass, x, WEIGHT_FINAL_NORM));
    Node *logits = keep(pass, "lm_head", linear(pass, x, WEIGHT_HEAD));
    TRY(logits);
    *(double *)outputs_find(outputs, "loss")->data += tape_backward(tape, logits, loss_scale);
    for (int i = 0; i < outputs->count; i++) {
        const Output *output = &outputs->list[i];
        if (pass->kept[i])
            memcpy((double *)output->data + (size_t)first_row * output->cols,
                   (output->role == ROLE_BACKWARD ? node_gradient : node_values)(pass->kept[i]),
                   sizeof(double) * tape->length * output->cols);
    }
    return true;
}

static bool check_room(const ModelConfig *config, const Batch *batch, const Outputs *outputs,
                       Error *error) {
    ModelShape shape = config->shape;
    double heads = (4.0 * shape.heads + 4.0 * shape.kv_heads) * shape.head_size;
    double columns = (6.0 * shape.hidden + heads + 3.0 * shape.ffn) * config->layers +
                     2.0 * shape.hidden + shape.vocabulary;
    double bytes = (double)outputs_bytes(outputs) + 2 * sizeof(double) * columns * batch->longest;
    for (int i = 0; i < outputs->count; i++)
        if (outputs->list[i].role == ROLE_GRADIENT)
            bytes += (double)(sizeof(float) * output_size(&outputs->list[i]));
    double available = (double)system_available_bytes();
    return bytes <= available ||
           BROKEN(error, "out of memory: it needs %.1f GB, and %.1f GB are free", bytes / 1e9,
                  available / 1e9);
}

static bool load_weights(Arena *arena, Group *group, const ModelSource *source,
                         const Outputs *outputs, TapeWeight **weights, Error *error) {
    const ModelConfig *config = &source->config;
    ModelSetup setup = {.group = group,
                        .format = FORMAT_F32,
                        .exact_kernels = true,
                        .rows = 1,
                        .logit_rows = 1,
                        .context = 1};
    Model model; // the loader draws seeded weights with its kernels
    Loader loader;
    TRY(ALLOC(arena, *weights, weight_count(config), error) &&
        model_plan(arena, config, setup, &model, error) &&
        loader_open(arena, &model, source, &loader, error));
    for (int index = 0; index < weight_count(config); index++) {
        WeightSpec spec = weight_spec(config, index);
        const Output *gradient = outputs_find(outputs, "grad.%s", spec.name);
        float *values;
        TRY(ALLOC(arena, values, output_size(gradient), error) &&
            loader_read(&loader, &spec, 0, tensor_dense(values, FORMAT_F32, spec.rows, spec.cols),
                        error));
        (*weights)[index] = (TapeWeight){values, gradient->data, spec.rows, spec.cols};
    }
    return true;
}

static bool check_finite(const Outputs *outputs, Error *error) {
    for (const Output *output = outputs->list; output < outputs->list + outputs->count; output++)
        TRY(values_check_finite((Values){output->data, ELEMENT_F64}, output_size(output),
                                output->name, error));
    return true;
}

static bool run(Arena *arena, World *alone, const ModelSource *source, const Batch *batch,
                const Outputs *outputs, Error *error) {
    Device *cpu;
    Group *group;
    TapeWeight *weights;
    const Node **kept;
    TRY(check_room(&source->config, batch, outputs, error));
    for (int i = 0; i < outputs->count; i++)
        TRY(output_allocate(outputs, &outputs->list[i], error));
    TRY(device_open_cpu(arena, MAX(alone->ranks[0].threads, 1), &cpu, error) &&
        group_open(arena, alone, cpu, TRANSPORT_AUTO, (Notices){0}, &group, error) &&
        load_weights(arena, group, source, outputs, &weights, error) &&
        ALLOC(arena, kept, outputs->count, error));
    for (int i = 0; i < batch->workload.count; i++) {
        Arena nodes = {0};
        Tape tape = {&nodes,
                     error,
                     cpu->threads,
                     &source->config,
                     batch->workload.requests[i].prompt.ids,
                     batch_length(batch, i)};
        bool ran = run_sequence(&(Fp64Pass){tape, weights, outputs, kept}, batch->first_rows[i],
                                1.0 / batch->rows);
        arena_release(&nodes);
        TRY(ran);
    }
    return check_finite(outputs, error);
}

bool fp64_pass(World *alone, const ModelSource *source, const Batch *batch, const Outputs *outputs,
               Error *error) {
    Arena scratch = {0};
    bool ran = run(&scratch, alone, source, batch, outputs, error);
    arena_release(&scratch);
    return ran;
}
