#include "train/backward.h"

typedef struct {
    Trainer *trainer;
    const Model *model;
    const ShardPlan *plan;
    const Kernels *k;
    Round round;
    Gradients g; // cut to the microbatch's rows
    int layer;
    int first_row; // of the logits being handled
    Error *error;
} Backward;

static Tensor live(const Backward *b, Tensor tensor) {
    return tensor_rows(tensor, 0, b->trainer->pass.count);
}

static Tensor own_columns(const Backward *b, Tensor whole, Split split) {
    return model_own_columns(b->model, whole, split);
}

static Parameter *parameter(const Backward *b, WeightKind kind) {
    return parameter_of(&b->trainer->parameters, kind, b->layer);
}

static Tensor contribution(const Backward *b, WeightKind kind) {
    return parameter_contribution(&b->trainer->parameters, parameter(b, kind),
                                  b->round.first_round);
}

// Shows the observer the gradient of a module's output.
static bool observe(const Backward *b, const char *module, Tensor tensor, const Split *columns) {
    Observation observation = {module,
                               tensor,
                               b->trainer->labels,
                               columns,
                               columns ? model_part(b->model, *columns).begin : 0,
                               b->first_row};
    return observe_module(b->trainer->observer, "backward.", b->layer, observation, b->error);
}

// Completes a gradient of which each rank has made its own columns.
static bool share(const Backward *b, const char *module, Tensor whole, const Split *columns) {
    return observe(b, module, own_columns(b, whole, *columns), columns) &&
           group_gather_columns(b->model->setup.group, whole, *columns, b->error);
}

static bool finish_weight(const Backward *b, WeightKind kind) {
    Round round = b->round;
    return parameter_accumulate(&b->trainer->parameters, parameter(b, kind), round.first_round,
                                b->error) &&
           (!round.on_gradient || round.on_gradient(round.context, parameter(b, kind), b->error));
}

static Float8Tensor cast(const Backward *b, Float8Product product, Float8Operand operand,
                         Tensor whole, Range columns) {
    return float8_cast_activation(b->k, b->model->setup.float8, product, operand, whole, columns,
                                  operand == OF_INPUT ? b->trainer->activations.cast_input
                                                      : b->g.cast_gradient);
}

// This rank's columns of the gradient of a matrix's input, from that of its whole output.
static void input_gradient(const Backward *b, WeightKind kind, Tensor out, Tensor gradient) {
    const Parameter *p = parameter(b, kind);
    if (p->slot.converted)
        b->k->matmul_float8(
            b->k, out,
            cast(b, FOR_INPUT_GRADIENT, OF_GRADIENT, gradient, (Range){0, gradient.cols}),
            p->cast_transposed, DOT_BLOCK);
    else
        b->k->matmul(b->k, out, gradient, p->transposed);
}

// This rank's rows of a weight's gradient. A converted weight's tokens come all at once.
static void weight_gradient(const Backward *b, WeightKind kind, Tensor gradient, Tensor x,
                            bool resume) {
    const Parameter *p = parameter(b, kind);
    Tensor out = contribution(b, kind);
    if (p->slot.converted && b->model->setup.float8.recipe != RECIPE_ROWWISE_WITH_GW_HP) {
        Float8Tensor columns = cast(b, FOR_WEIGHT_GRADIENT, OF_GRADIENT, gradient, p->slot.rows);
        b->k->matmul_float8(b->k, out, columns,
                            cast(b, FOR_WEIGHT_GRADIENT, OF_INPUT, x, (Range){0, x.cols}),
                            DOT_BLOCK);
        return;
    }
    // Ranks that share a KV head must get the same gradient, and cuBLAS's bits follow the shape.
    bool by_head = kind >= WEIGHT_KEY && kind <= WEIGHT_VALUE_BIAS &&
                   !b->model->setup.exact_kernels &&
                   b->model->config.shape.kv_heads % b->model->setup.group->size != 0;
    for (int row = 0, step = by_head ? b->plan->heads.size : out.rows; row < out.rows; row += step)
        b->k->weight_gradient(b->k, tensor_rows(out, row, step),
                              tensor_cols(gradient, p->slot.rows.begin + row, step), x, resume);
}

static bool rows_backward(const Backward *b, WeightKind kind, Tensor gradient, Tensor x) {
    weight_gradient(b, kind, gradient, live(b, x), false);
    return finish_weight(b, kind);
}

// `gradient` is that of the whole output of a matrix whose input was `x`.
static bool weight_backward(const Backward *b, WeightKind kind, Tensor gradient, Tensor x) {
    WeightKind bias = kind + 1;
    return rows_backward(b, kind, gradient, x) &&
           (!weight_exists(&b->model->config, bias) || rows_backward(b, bias, gradient, b->g.ones));
}

// Both gradients of a matrix that reads a norm's output. Its term of that output's gradient is
// added to those of the matrices before it.
static bool branch_backward(const Backward *b, WeightKind kind, bool first, Tensor gradient,
                            Tensor x) {
    Tensor sum = own_columns(b, b->g.normed, b->plan->hidden);
    input_gradient(b, kind, first ? sum : b->g.normed_term, gradient);
    if (!first)
        b->k->add(b->k, sum, sum, b->g.normed_term);
    return weight_backward(b, kind, gradient, x);
}

static bool norm_backward(const Backward *b, WeightKind kind, Tensor input) {
    b->k->norm_backward(b->k, b->g.residual, b->g.rounded, b->g.normed, live(b, input),
                        parameter(b, kind)->slot.vector, b->model->config.norm_epsilon,
                        kind == WEIGHT_FINAL_NORM);
    b->k->column_sums(b->k, contribution(b, kind).data, b->g.normed);
    return finish_weight(b, kind);
}

static bool head_backward(Backward *b) {
    Trainer *trainer = b->trainer;
    const Activations *activations = &trainer->activations;
    int count = trainer->pass.count, piece = b->model->setup.logit_rows;
    for (b->first_row = 0; b->first_row < MAX(count, 1); b->first_row += piece) {
        int first = b->first_row, rows = MIN(piece, count - first);
        Tensor gradient = tensor_rows(trainer->gradients.logits, 0, rows);
        TRY(trainer_score_rows(trainer, (Range){first, first + rows}, b->round.loss_scale,
                               b->error) &&
            observe(b, "lm_head", gradient, NULL));
        weight_gradient(b, WEIGHT_HEAD, gradient, tensor_rows(activations->normed, first, rows),
                        first > 0);
        input_gradient(b, WEIGHT_HEAD,
                       own_columns(b, tensor_rows(b->g.normed, first, rows), b->plan->hidden),
                       gradient);
    }
    b->first_row = 0;
    return (b->model->config.tied || finish_weight(b, WEIGHT_HEAD)) &&
           share(b, "model.norm", b->g.normed, &b->plan->hidden) &&
           norm_backward(b, WEIGHT_FINAL_NORM, activations->residual);
}

static bool mlp_backward(const Backward *b, const LayerActivations *layer) {
    const Gradients *g = &b->g;
    const Split *ffn = &b->plan->ffn;
    Tensor gate_up = live(b, layer->gate_up);
    int width = gate_up.cols / 2;
    TRY(observe(b, ".mlp.down_proj", g->rounded, NULL));
    input_gradient(b, WEIGHT_DOWN, g->activated, g->rounded);
    TRY(observe(b, ".mlp.act_fn", g->activated, ffn) &&
        weight_backward(b, WEIGHT_DOWN, g->rounded, layer->activated));
    b->k->swiglu_backward(b->k, own_columns(b, g->gate, *ffn), own_columns(b, g->up, *ffn),
                          g->activated, tensor_cols(gate_up, 0, width),
                          tensor_cols(gate_up, width, width));
    return share(b, ".mlp.gate_proj", g->gate, ffn) && share(b, ".mlp.up_proj", g->up, ffn) &&
           branch_backward(b, WEIGHT_GATE, true, g->gate, layer->mlp_normed) &&
           branch_backward(b, WEIGHT_UP, false, g->up, layer->mlp_normed) &&
           share(b, ".post_attention_layernorm", g->normed, &b->plan->hidden) &&
           norm_backward(b, WEIGHT_MLP_NORM, layer->middle);
}

// The memory of `tensor`, as a dense tensor of another shape.
static Tensor reshaped(Tensor tensor, int rows, int cols) {
    return tensor_dense(tensor.data, tensor.format, rows, cols);
}

// Turns this rank's heads of `pieces` back through RoPE and their norm, into its columns of
// `whole`. `raw` was the norm's input. It uses up the tensors that held the gradient of attention's
// output.
static bool head_norm_backward(const Backward *b, WeightKind kind, Tensor whole, Tensor pieces,
                               Tensor raw, const Split *split) {
    const Gradients *g = &b->g;
    const Kernels *k = b->k;
    Tensor out = own_columns(b, whole, *split), normed = reshaped(g->heads, out.rows, out.cols);
    int size = b->plan->heads.size, count = out.rows * (out.cols / size);
    k->fold_heads(k, normed, pieces, split->merge, size, b->trainer->pass.rows,
                  b->model->rotations);
    TRY(observe(b, kind == WEIGHT_KEY_NORM ? ".self_attn.k_norm" : ".self_attn.q_norm", normed,
                split));
    k->norm_backward(k, reshaped(g->attended, count, size),
                     reshaped(g->attended_rounded, count, size), reshaped(normed, count, size),
                     reshaped(raw, count, size), parameter(b, kind)->slot.vector,
                     b->model->config.norm_epsilon, true);
    k->device->copy(k->device, out, reshaped(g->attended_rounded, out.rows, out.cols));
    // Each head's rank adds over the tokens, and then every rank over the heads.
    Tensor by_head = reshaped(g->norm_pieces, 1, whole.cols);
    k->column_sums(k, own_columns(b, by_head, *split).data, normed);
    TRY(group_gather_columns(b->model->setup.group, by_head, *split, b->error));
    k->column_sums(k, contribution(b, kind).data, reshaped(by_head, whole.cols / size, size));
    return finish_weight(b, kind);
}

static bool queries_backward(const Backward *b, const LayerActivations *layer) {
    const Gradients *g = &b->g;
    const Split *queries = &b->plan->queries;
    if (b->model->config.family.head_norms)
        TRY(head_norm_backward(b, WEIGHT_QUERY_NORM, g->queries, g->attended, layer->raw_queries,
                               queries));
    else
        b->k->fold_heads(b->k, own_columns(b, g->queries, *queries), g->attended, 1,
                         b->plan->heads.size, b->trainer->pass.rows, b->model->rotations);
    return share(b, ".self_attn.q_proj", g->queries, queries);
}

static bool keys_backward(const Backward *b, const LayerActivations *layer) {
    const Gradients *g = &b->g;
    const Split *keys = &b->plan->keys;
    int group_size = b->plan->heads.group_size;
    if (!b->model->config.family.head_norms) {
        b->k->fold_heads(b->k, g->keys, g->key_pieces, group_size, b->plan->heads.size,
                         b->trainer->pass.rows, b->model->rotations);
        return true;
    }
    // Only the ranks that have a KV head know its norm's input, and the first of them answers for
    // it.
    Range owned = model_part(b->model, *keys);
    Tensor pieces =
        tensor_cols(g->key_pieces, owned.begin * group_size, range_size(owned) * group_size);
    return head_norm_backward(b, WEIGHT_KEY_NORM, g->keys, pieces, layer->raw_keys, keys) &&
           group_gather_columns(b->model->setup.group, g->keys, *keys, b->error);
}

// From the gradient of attention's output to those of q_proj, k_proj and v_proj.
static bool heads_backward(const Backward *b, const LayerActivations *layer) {
    const Gradients *g = &b->g;
    const Kernels *k = b->k;
    const Split *queries = &b->plan->queries;
    Heads heads = model_heads(b->model, b->layer);
    k->round(k, g->attended_rounded, g->attended);
    AttentionBackward work = {.query_gradient = g->attended,
                              .key_pieces = own_columns(b, g->key_pieces, *queries),
                              .value_pieces = own_columns(b, g->value_pieces, *queries),
                              .output_gradient = g->attended_rounded,
                              .output = own_columns(b, live(b, layer->attended), *queries),
                              .queries = live(b, layer->queries),
                              .log_sums = live(b, layer->log_sums),
                              .cache = layer->cache,
                              .heads = heads,
                              .length = b->trainer->pass.longest};
    k->attention_backward(k, &work);
    TRY(queries_backward(b, layer) && share(b, ".self_attn.k_by_head", g->key_pieces, queries) &&
        share(b, ".self_attn.v_by_head", g->value_pieces, queries) && keys_backward(b, layer));
    k->fold_heads(k, g->values, g->value_pieces, heads.group_size, heads.size,
                  b->trainer->pass.rows, NULL);
    return observe(b, ".self_attn.k_proj", g->keys, NULL) &&
           observe(b, ".self_attn.v_proj", g->values, NULL);
}

static bool attention_backward(const Backward *b, const LayerActivations *layer) {
    const Gradients *g = &b->g;
    TRY(observe(b, ".self_attn.o_proj", g->rounded, NULL));
    input_gradient(b, WEIGHT_OUTPUT, g->attended, g->rounded);
    return observe(b, ".self_attn.attention", g->attended, &b->plan->queries) &&
           weight_backward(b, WEIGHT_OUTPUT, g->rounded, layer->attended) &&
           heads_backward(b, layer) &&
           branch_backward(b, WEIGHT_QUERY, true, g->queries, layer->attention_normed) &&
           branch_backward(b, WEIGHT_KEY, false, g->keys, layer->attention_normed) &&
           branch_backward(b, WEIGHT_VALUE, false, g->values, layer->attention_normed) &&
           share(b, ".input_layernorm", g->normed, &b->plan->hidden) &&
           norm_backward(b, WEIGHT_ATTENTION_NORM, layer->input);
}

static bool layer_backward(const Backward *b) {
    Trainer *trainer = b->trainer;
    const LayerActivations *layer = &trainer->activations.layers[b->layer];
    bool recomputes = trainer_recomputes(trainer, b->layer);
    return parameters_fetch_layer(&trainer->parameters, b->layer, recomputes, true, b->error) &&
           (!recomputes || forward_recompute(b->model, &trainer->pass, &trainer->activations,
                                             b->layer, b->error)) &&
           observe(b, "", b->g.residual, NULL) && mlp_backward(b, layer) &&
           attention_backward(b, layer);
}

static bool embedding_backward(const Backward *b) {
    Tensor table = contribution(b, WEIGHT_EMBEDDING);
    TRY(observe(b, "model.embed_tokens", b->g.residual, NULL));
    if (!b->model->config.tied) // otherwise it holds the head's gradient
        b->k->add(b->k, table, (Tensor){0}, (Tensor){0});
    b->k->embed_backward(b->k, table, parameter(b, WEIGHT_EMBEDDING)->slot.rows.begin,
                         b->g.residual, b->trainer->pass.rows);
    return finish_weight(b, WEIGHT_EMBEDDING);
}

bool trainer_backward(Trainer *trainer, Round round, Error *error) {
    const Model *model = &trainer->model;
    Backward b = {trainer,  model, &model->plan, &model->kernels, round, trainer->gradients,
                  NO_LAYER, 0,     error};
    Gradients *g = &b.g;
    Tensor *by_row[] = {&g->residual,    &g->rounded,      &g->normed,
                        &g->normed_term, &g->activated,    &g->gate,
                        &g->up,          &g->attended,     &g->attended_rounded,
                        &g->key_pieces,  &g->value_pieces, &g->queries,
                        &g->keys,        &g->values};
    for (size_t i = 0; i < COUNT_OF(by_row); i++)
        *by_row[i] = live(&b, *by_row[i]);
    TRY(head_backward(&b));
    for (b.layer = model->config.layers - 1; b.layer > NO_LAYER; b.layer--)
        TRY(layer_backward(&b));
    return embedding_backward(&b);
}
