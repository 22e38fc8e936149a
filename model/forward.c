#include "model/forward.h"

// The part of a pass that is being run.
typedef struct {
    const Model *model;
    const Kernels *k;
    const Pass *pass;
    const Activations *activations;
    const RowLabel *labels; // of the rows still going
    int rows;
    int layer;
    Error *error;
    int first_row;    // of those rows among the pass's outputs
    bool recomputing; // the layer's input is there, and its output is not needed
} Stage;

static Stage stage_for(const Model *model, const Pass *pass, const Activations *activations,
                       int layer, Error *error) {
    return (Stage){model,        &model->kernels, pass,  activations,
                   pass->labels, pass->count,     layer, error};
}

static void narrow_to_outputs(Stage *stage, Range outputs) {
    stage->labels = stage->pass->output_labels + outputs.begin;
    stage->rows = range_size(outputs);
    stage->first_row = outputs.begin;
}

static Tensor live(const Stage *stage, Tensor tensor) {
    return tensor_rows(tensor, 0, stage->rows);
}

// Shows the observer a tensor, which is this rank's share of `columns` unless that is NULL.
static bool observe(const Stage *stage, const char *module, Tensor tensor, const Split *columns) {
    const Model *model = stage->model;
    Observation observation = {module,
                               tensor,
                               stage->labels,
                               columns,
                               columns ? model_part(model, *columns).begin : 0,
                               stage->first_row};
    if (columns == &model->plan.keys)
        observation.first_col = model->plan.kv_rows.begin;
    return observe_module(stage->recomputing ? NULL : stage->pass->observer, "", stage->layer,
                          observation, stage->error);
}

// Where this rank writes its share of a projection's inputs.
static Tensor input_share(const Stage *stage, Tensor inputs, Split split) {
    return stage->model->setup.split_inputs ? inputs
                                            : model_own_columns(stage->model, inputs, split);
}

static void multiply(const Stage *stage, Tensor out, Tensor inputs, const Linear *weights) {
    linear_multiply(stage->k, stage->model->setup.float8, out, inputs, weights,
                    stage->activations->cast_input);
}

static void linear(const Stage *stage, Tensor out, Tensor inputs, const Linear *weights) {
    multiply(stage, out, inputs, weights);
    linear_add_bias(stage->k, out, weights);
}

// Each rank computes its own outputs from all the inputs, and then they trade results.
static bool multiply_and_gather(const Stage *stage, const char *module, Tensor out, Tensor inputs,
                                const Linear *weights, const Split *outputs) {
    Tensor mine = model_own_columns(stage->model, out, *outputs);
    linear(stage, mine, inputs, weights);
    return observe(stage, module, mine, outputs) &&
           group_gather_columns(stage->model->setup.group, out, *outputs, stage->error);
}

// Fills `branch` on every rank from inputs of which each rank has made its share.
static bool project(const Stage *stage, const char *module, Tensor inputs, Split split,
                    const Linear *weights) {
    const Model *model = stage->model;
    Tensor branch = live(stage, stage->activations->branch);
    if (model->setup.split_inputs) {
        multiply(stage, branch, inputs, weights);
        TRY(group_all_reduce(model->setup.group, branch, stage->error));
        linear_add_bias(stage->k, branch, weights);
        return observe(stage, module, branch, NULL);
    }
    return group_gather_columns(model->setup.group, inputs, split, stage->error) &&
           multiply_and_gather(stage, module, branch, inputs, weights, &model->plan.hidden);
}

static void add_norm(const Stage *stage, Tensor normed, Tensor sum, Tensor residual,
                     const float *weight) {
    stage->k->add_norm(stage->k, live(stage, normed), live(stage, sum), live(stage, residual),
                       live(stage, stage->activations->branch), weight,
                       stage->model->config.norm_epsilon);
}

// The sum that ends a layer is made with the next norm, so it is observed afterwards.
static bool observe_layer_output(Stage stage, int layer, Tensor sum) {
    stage.layer = layer;
    return observe(&stage, "", live(&stage, sum), NULL);
}

bool forward_embed(const Model *model, const Pass *pass, const Activations *activations,
                   Error *error) {
    const Stage whole = stage_for(model, pass, activations, NO_LAYER, error), *stage = &whole;
    Tensor embedded = live(stage, stage->activations->layers[0].input);
    stage->k->embed(stage->k, embedded, model->embedding,
                    model_part(model, model->plan.vocabulary).begin, stage->pass->rows);
    // One rank has the token's row and the others add +0, which is exact in any order.
    return group_all_reduce(model->setup.group, embedded, stage->error) &&
           observe(stage, "model.embed_tokens", embedded, NULL);
}

static bool norm_layer_input(const Stage *stage) {
    const LayerActivations *layer = &stage->activations->layers[stage->layer];
    const float *weight = stage->model->layers[stage->layer].attention_norm;
    Tensor normed = live(stage, layer->attention_normed);
    if (stage->layer == 0 || stage->recomputing) {
        stage->k->add_norm(stage->k, normed, (Tensor){0}, live(stage, layer->input), (Tensor){0},
                           weight, stage->model->config.norm_epsilon);
    } else {
        add_norm(stage, normed, layer->input, layer[-1].middle, weight);
        TRY(observe_layer_output(*stage, stage->layer - 1, layer->input));
    }
    return observe(stage, ".input_layernorm", normed, NULL);
}

static bool make_heads(const Stage *stage, Heads heads) {
    const ShardPlan *plan = &stage->model->plan;
    const LayerActivations *layer = &stage->activations->layers[stage->layer];
    const LayerWeights *weights = &stage->model->layers[stage->layer];
    const Kernels *k = stage->k;
    Tensor qkv = live(stage, stage->activations->qkv),
           queries = tensor_cols(qkv, 0, layer->queries.cols);
    Tensor keys = tensor_cols(qkv, queries.cols, range_size(plan->kv_rows));
    Tensor values = tensor_cols(qkv, queries.cols + keys.cols, keys.cols);
    linear(stage, qkv, live(stage, layer->attention_normed), &weights->qkv);
    TRY(observe(stage, ".self_attn.q_proj", queries, &plan->queries) &&
        observe(stage, ".self_attn.k_proj", keys, &plan->keys) &&
        observe(stage, ".self_attn.v_proj", values, &plan->keys));
    if (!stage->model->config.family.head_norms)
        return true;
    if (layer->raw_queries.data) {
        k->device->copy(k->device, live(stage, layer->raw_queries), queries);
        int owned = layer->raw_keys.cols; // another rank may answer for the first KV head
        k->device->copy(k->device, live(stage, layer->raw_keys),
                        tensor_cols(keys, keys.cols - owned, owned));
    }
    k->norm_heads(k, qkv, heads, weights->query_norm, weights->key_norm,
                  stage->model->config.norm_epsilon);
    return observe(stage, ".self_attn.q_norm", queries, &plan->queries) &&
           observe(stage, ".self_attn.k_norm", keys, &plan->keys);
}

static bool attend(const Stage *stage) {
    const Model *model = stage->model;
    const Pass *pass = stage->pass;
    const LayerActivations *layer = &stage->activations->layers[stage->layer];
    const Kernels *k = stage->k;
    Heads heads = model_heads(model, stage->layer);
    Tensor queries = live(stage, layer->queries);
    Tensor attended = input_share(stage, live(stage, layer->attended), model->plan.queries);
    TRY(make_heads(stage, heads));
    Tensor qkv = live(stage, stage->activations->qkv);
    if (pass->decodes) {
        kernels_rope_attention(k, attended, queries, layer->cache, qkv, heads, pass->rows,
                               model->rotations, pass->longest);
    } else {
        k->rope_store(k, queries, layer->cache, qkv, heads, pass->rows, model->rotations);
        if (layer->log_sums.data)
            k->attention_saving(k, attended, live(stage, layer->log_sums), queries, layer->cache,
                                heads, pass->rows, pass->longest);
        else
            k->attention(k, attended, queries, layer->cache, heads, pass->rows, pass->longest);
    }
    return observe(stage, ".self_attn.attention", attended, &model->plan.queries);
}

static bool activate(const Stage *stage, Tensor out) {
    const Split *ffn = &stage->model->plan.ffn;
    const LayerActivations *layer = &stage->activations->layers[stage->layer];
    const Linear *weights = &stage->model->layers[stage->layer].gate_up;
    Tensor gate_up = live(stage, layer->gate_up), normed = live(stage, layer->mlp_normed);
    if (!stage->pass->observer && !stage->model->setup.training && !weights->bias) {
        kernels_matmul_swiglu(stage->k, out, gate_up, normed, weights->matrix);
        return true;
    }
    Tensor gate = tensor_cols(gate_up, 0, out.cols), up = tensor_cols(gate_up, out.cols, out.cols);
    linear(stage, gate_up, normed, weights);
    TRY(observe(stage, ".mlp.gate_proj", gate, ffn) && observe(stage, ".mlp.up_proj", up, ffn));
    stage->k->swiglu(stage->k, out, gate, up);
    return true;
}

static bool feed_forward(const Stage *stage) {
    const Split *ffn = &stage->model->plan.ffn;
    const LayerWeights *weights = &stage->model->layers[stage->layer];
    Tensor activated = live(stage, stage->activations->layers[stage->layer].activated);
    TRY(activate(stage, input_share(stage, activated, *ffn)));
    if (stage->recomputing)
        return group_gather_columns(stage->model->setup.group, activated, *ffn, stage->error);
    return observe(stage, ".mlp.act_fn", input_share(stage, activated, *ffn), ffn) &&
           project(stage, ".mlp.down_proj", activated, *ffn, &weights->down);
}

static bool run_layer(Stage *stage) {
    const Model *model = stage->model;
    const Pass *pass = stage->pass;
    const LayerActivations *layer = &stage->activations->layers[stage->layer];
    const LayerWeights *weights = &model->layers[stage->layer];
    TRY(norm_layer_input(stage) && attend(stage));
    Tensor attended = live(stage, layer->attended), residual = layer->input;
    if (stage->layer == model->config.layers - 1 && pass->output_count < pass->count) {
        narrow_to_outputs(stage, (Range){0, pass->output_count});
        attended = live(stage, stage->activations->kept_attended);
        residual = live(stage, stage->activations->residual);
        stage->k->select_rows(stage->k, attended, layer->attended, pass->outputs);
        stage->k->select_rows(stage->k, residual, layer->input, pass->outputs);
    }
    TRY(project(stage, ".self_attn.o_proj", attended, model->plan.queries, &weights->output));
    add_norm(stage, layer->mlp_normed, layer->middle, residual, weights->mlp_norm);
    return observe(stage, ".post_attention_layernorm", live(stage, layer->mlp_normed), NULL) &&
           feed_forward(stage);
}

bool forward_layer(const Model *model, const Pass *pass, const Activations *activations, int layer,
                   Error *error) {
    Stage stage = stage_for(model, pass, activations, layer, error);
    return run_layer(&stage);
}

bool forward_recompute(const Model *model, const Pass *pass, const Activations *activations,
                       int layer, Error *error) {
    Stage stage = stage_for(model, pass, activations, layer, error);
    stage.recomputing = true;
    return run_layer(&stage);
}

bool forward_output(const Model *model, const Pass *pass, const Activations *activations,
                    Error *error) {
    Stage stage = stage_for(model, pass, activations, NO_LAYER, error);
    int last = model->config.layers - 1;
    narrow_to_outputs(&stage, (Range){0, pass->output_count});
    add_norm(&stage, activations->normed, activations->residual, activations->layers[last].middle,
             model->final_norm);
    return observe_layer_output(stage, last, activations->residual) &&
           observe(&stage, "model.norm", live(&stage, activations->normed), NULL);
}

bool forward(const Model *model, const Pass *pass, const Activations *activations, Error *error) {
    TRY(forward_embed(model, pass, activations, error));
    for (int layer = 0; layer < model->config.layers; layer++)
        TRY(forward_layer(model, pass, activations, layer, error));
    return forward_output(model, pass, activations, error);
}

bool forward_logits(const Model *model, const Pass *pass, const Activations *activations,
                    Range outputs, Error *error) {
    Stage stage = stage_for(model, pass, activations, NO_LAYER, error);
    narrow_to_outputs(&stage, outputs);
    return multiply_and_gather(&stage, "lm_head", live(&stage, activations->logits),
                               tensor_rows(activations->normed, outputs.begin, stage.rows),
                               &model->head, &model->plan.vocabulary);
}
