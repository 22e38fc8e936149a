#include "integration/accuracy/tape.h"

#include "base/progress.h"

#include <math.h>

struct Node {
    const Tape *tape;
    Node *previous;
    void (*backward)(const Node *node); // adds to the gradients of its inputs and weights
    size_t rows, cols;
    double *values, *gradient;

    Node *x, *y, *z;
    TapeWeight weight, bias;
    int window;
    double *scratch; // a number for each row
};

const double *node_values(const Node *node) {
    return node->values;
}

const double *node_gradient(const Node *node) {
    return node->gradient;
}

static double *values_at(const Node *node, size_t row, size_t col) {
    return node->values + row * node->cols + col;
}

static double *gradient_at(const Node *node, size_t row, size_t col) {
    return node->gradient + row * node->cols + col;
}

static Node *record(Tape *tape, size_t cols, Node settings) {
    Node *node;
    size_t rows = (size_t)tape->length;
    if (!ALLOC(tape->arena, node, 1, tape->error))
        return NULL;
    *node = settings;
    node->tape = tape;
    node->previous = tape->last;
    node->rows = rows;
    node->cols = cols;
    if (!ALLOC(tape->arena, node->values, rows * cols, tape->error) ||
        !ALLOC(tape->arena, node->gradient, rows * cols, tape->error) ||
        !ALLOC(tape->arena, node->scratch, rows, tape->error))
        return NULL;
    progress_note();
    return tape->last = node;
}

static double dot(const double *a, const double *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *sum, double scale, const double *x, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] += scale * x[i];
}

static void embed_backward(const Node *out) {
    for (size_t row = 0; row < out->rows; row++)
        add_scaled(out->weight.gradient + out->tape->tokens[row] * out->cols, 1,
                   gradient_at(out, row, 0), out->cols);
}

Node *tape_embed(Tape *tape, TapeWeight table) {
    Node *out = record(tape, table.cols, (Node){.backward = embed_backward, .weight = table});
    for (size_t row = 0; out && row < out->rows; row++)
        for (size_t col = 0; col < out->cols; col++)
            *values_at(out, row, col) = table.values[tape->tokens[row] * out->cols + col];
    return out;
}

// Several sums at once, only so that the processor need not wait for each addition.
static void linear_column(const void *node, int col, int thread) {
    (void)thread;
    enum { SUMS = 8 };
    const Node *out = node;
    size_t width = out->x->cols;
    const float *weights = out->weight.values + col * width;
    for (size_t row = 0; row < out->rows; row++) {
        const double *x = values_at(out->x, row, 0);
        double sums[SUMS] = {0}, total = out->bias.values ? out->bias.values[col] : 0;
        size_t i = 0;
        for (; i + SUMS <= width; i += SUMS)
            for (size_t lane = 0; lane < SUMS; lane++)
                sums[lane] += weights[i + lane] * x[i + lane];
        for (; i < width; i++)
            total += weights[i] * x[i];
        for (size_t lane = 0; lane < SUMS; lane++)
            total += sums[lane];
        *values_at(out, row, col) = total;
    }
}

static void linear_weight_gradient(const void *node, int col, int thread) {
    (void)thread;
    const Node *out = node;
    size_t width = out->x->cols;
    for (size_t row = 0; row < out->rows; row++) {
        double gradient = *gradient_at(out, row, col);
        add_scaled(out->weight.gradient + col * width, gradient, values_at(out->x, row, 0), width);
        if (out->bias.values)
            out->bias.gradient[col] += gradient;
    }
}

static void linear_input_gradient(const void *node, int row, int thread) {
    (void)thread;
    const Node *out = node;
    size_t width = out->x->cols;
    double *sum = gradient_at(out->x, row, 0);
    for (size_t col = 0; col < out->cols; col++) {
        double gradient = *gradient_at(out, row, col);
        for (size_t i = 0; i < width; i++)
            sum[i] += gradient * out->weight.values[col * width + i];
    }
}

static void linear_backward(const Node *out) {
    threads_run(out->tape->threads, (int)out->cols, linear_weight_gradient, out);
    threads_run(out->tape->threads, (int)out->rows, linear_input_gradient, out);
}

Node *tape_linear(Tape *tape, Node *x, TapeWeight weight, TapeWeight bias) {
    Node settings = {.backward = linear_backward, .x = x, .weight = weight, .bias = bias};
    Node *out = x ? record(tape, weight.rows, settings) : NULL;
    if (out)
        threads_run(tape->threads, weight.rows, linear_column, out);
    return out;
}

static void add_backward(const Node *out) {
    add_scaled(out->x->gradient, 1, out->gradient, out->rows * out->cols);
    add_scaled(out->y->gradient, 1, out->gradient, out->rows * out->cols);
}

Node *tape_add(Tape *tape, Node *a, Node *b) {
    Node settings = {.backward = add_backward, .x = a, .y = b};
    Node *out = a && b ? record(tape, a->cols, settings) : NULL;
    for (size_t i = 0; out && i < out->rows * out->cols; i++)
        out->values[i] = a->values[i] + b->values[i];
    return out;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static void swiglu_backward(const Node *out) {
    for (size_t i = 0; i < out->rows * out->cols; i++) {
        double gate = out->x->values[i], up = out->y->values[i], open = sigmoid(gate);
        out->x->gradient[i] += out->gradient[i] * up * open * (1 + gate * (1 - open));
        out->y->gradient[i] += out->gradient[i] * gate * open;
    }
}

Node *tape_swiglu(Tape *tape, Node *gate, Node *up) {
    Node settings = {.backward = swiglu_backward, .x = gate, .y = up};
    Node *out = gate && up ? record(tape, gate->cols, settings) : NULL;
    for (size_t i = 0; out && i < out->rows * out->cols; i++)
        out->values[i] = gate->values[i] * sigmoid(gate->values[i]) * up->values[i];
    return out;
}

static double inverse_rms(const Node *out, size_t start) {
    const double *x = out->x->values + start;
    size_t width = out->weight.cols;
    return 1 / sqrt(dot(x, x, width) / (double)width + out->tape->config->norm_epsilon);
}

static void norm_backward(const Node *out) {
    size_t width = out->weight.cols;
    for (size_t start = 0; start < out->rows * out->cols; start += width) {
        const double *x = out->x->values + start, *gradient = out->gradient + start;
        double scale = inverse_rms(out, start);
        double along = dot(gradient, out->values + start, width) / (double)width;
        for (size_t i = 0; i < width; i++) {
            out->weight.gradient[i] += gradient[i] * x[i] * scale;
            out->x->gradient[start + i] +=
                scale * (gradient[i] * out->weight.values[i] - x[i] * scale * along);
        }
    }
}

Node *tape_norm(Tape *tape, Node *x, TapeWeight weight) {
    if (!x || !weight.values)
        return x;
    Node *out = record(tape, x->cols, (Node){.backward = norm_backward, .x = x, .weight = weight});
    for (size_t start = 0; out && start < out->rows * out->cols; start += weight.cols) {
        double scale = inverse_rms(out, start);
        for (int i = 0; i < weight.cols; i++)
            out->values[start + i] = x->values[start + i] * scale * weight.values[i];
    }
    return out;
}

// How much of its speed a pair keeps under Llama 3's scaling, from its wavelength.
static double llama3_share(Rope rope, double speed) {
    double turns = rope.original_context / (2 * M_PI / speed);
    return (turns - rope.low_frequency_factor) /
           (rope.high_frequency_factor - rope.low_frequency_factor);
}

// The same under YaRN, from its place between the last fast pair and the first slow one.
static double yarn_share(Rope rope, size_t pair, int head_size) {
    double pairs_per_log = head_size / 2.0 / log(rope.theta);
    double first_turns = rope.original_context / (2 * M_PI);
    double fast = log(first_turns / rope.fast_turns) * pairs_per_log;
    double slow = log(first_turns / rope.slow_turns) * pairs_per_log;
    fast = fmax(rope.truncates ? floor(fast) : fast, 0);
    slow = fmin(rope.truncates ? ceil(slow) : slow, head_size - 1);
    slow += slow == fast ? 0.001 : 0;
    return (slow - (double)pair) / (slow - fast);
}

// In radians a position.
static double pair_speed(Rope rope, size_t pair, int head_size) {
    double speed = pow(rope.theta, -2.0 * (double)pair / head_size), share = 0;
    switch (rope.kind) {
    case ROPE_DEFAULT:
        return speed;
    case ROPE_LINEAR:
        break;
    case ROPE_LLAMA3:
        share = llama3_share(rope, speed);
        break;
    case ROPE_YARN:
        share = yarn_share(rope, pair, head_size);
        break;
    }
    share = fmin(fmax(share, 0), 1);
    return speed * (share + (1 - share) / rope.factor);
}

// Adds the turned heads of `from` to `to`. The derivative of a turn is the turn back.
static void add_turned(const Node *node, double *to, const double *from, double direction) {
    Rope rope = node->tape->config->rope;
    int head_size = node->tape->config->shape.head_size;
    size_t half = (size_t)head_size / 2;
    double magnitude = rope.kind == ROPE_YARN ? rope.magnitude : 1;
    for (size_t pair = 0; pair < half; pair++) {
        double speed = direction * pair_speed(rope, pair, head_size);
        for (size_t row = 0; row < node->rows; row++) {
            double cosine = magnitude * cos(speed * (double)row);
            double sine = magnitude * sin(speed * (double)row);
            for (size_t i = row * node->cols + pair; i < (row + 1) * node->cols; i += head_size) {
                to[i] += from[i] * cosine - from[i + half] * sine;
                to[i + half] += from[i] * sine + from[i + half] * cosine;
            }
        }
    }
}

static void rotate_backward(const Node *out) {
    add_turned(out, out->x->gradient, out->gradient, -1);
}

Node *tape_rotate(Tape *tape, Node *heads) {
    Node settings = {.backward = rotate_backward, .x = heads};
    Node *out = heads ? record(tape, heads->cols, settings) : NULL;
    if (out)
        add_turned(out, out->values, heads->values, 1);
    return out;
}

// In place. Returns the logarithm of the sum of the exponentials.
static double softmax(double *x, size_t count) {
    double largest = -INFINITY, sum = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, x[i]);
    for (size_t i = 0; i < count; i++) {
        x[i] = exp(x[i] - largest);
        sum += x[i];
    }
    for (size_t i = 0; i < count; i++)
        x[i] /= sum;
    return largest + log(sum);
}

// One head of one row, forward or backward. Masked keys are never visited, so there is no mask
// constant to overflow.
static void attend_head(const Node *out, size_t row, size_t head, bool backward) {
    const Node *queries = out->x, *keys = out->y, *values = out->z;
    ModelShape shape = out->tape->config->shape;
    size_t size = shape.head_size, col = head * size;
    size_t kv_col = head / (size_t)(shape.heads / shape.kv_heads) * size;
    size_t first = out->window > 0 && row >= (size_t)out->window ? row + 1 - out->window : 0;
    const double *query = values_at(queries, row, col), *gradient = gradient_at(out, row, col);
    double *weights = out->scratch, scale = 1 / sqrt((double)size);
    for (size_t key = first; key <= row; key++)
        weights[key] = scale * dot(query, values_at(keys, key, kv_col), size);
    softmax(weights + first, row + 1 - first);
    if (!backward) {
        for (size_t key = first; key <= row; key++)
            add_scaled(values_at(out, row, col), weights[key], values_at(values, key, kv_col),
                       size);
        return;
    }
    double mean = dot(gradient, values_at(out, row, col), size);
    for (size_t key = first; key <= row; key++) {
        double of_score =
            scale * weights[key] * (dot(gradient, values_at(values, key, kv_col), size) - mean);
        add_scaled(gradient_at(values, key, kv_col), weights[key], gradient, size);
        add_scaled(gradient_at(keys, key, kv_col), of_score, query, size);
        add_scaled(gradient_at(queries, row, col), of_score, values_at(keys, key, kv_col), size);
    }
}

static void attend_all(const Node *out, bool backward) {
    for (size_t row = 0; row < out->rows; row++, progress_note())
        for (int head = 0; head < out->tape->config->shape.heads; head++)
            attend_head(out, row, head, backward);
}

static void attend_backward(const Node *out) {
    attend_all(out, true);
}

Node *tape_attend(Tape *tape, Node *queries, Node *keys, Node *values, int window) {
    Node settings = {
        .backward = attend_backward, .x = queries, .y = keys, .z = values, .window = window};
    Node *out = queries && keys && values ? record(tape, queries->cols, settings) : NULL;
    if (out)
        attend_all(out, false);
    return out;
}

double tape_backward(Tape *tape, Node *logits, double scale) {
    double loss = 0;
    for (size_t row = 0; row < logits->rows; row++, progress_note()) {
        double *gradient = gradient_at(logits, row, 0);
        size_t target = tape->tokens[row + 1];
        add_scaled(gradient, 1, values_at(logits, row, 0), logits->cols);
        loss += softmax(gradient, logits->cols) - *values_at(logits, row, target);
        for (size_t col = 0; col < logits->cols; col++)
            gradient[col] = scale * (gradient[col] - (col == target));
    }
    for (const Node *node = tape->last; node; node = node->previous, progress_note())
        node->backward(node);
    return scale * loss;
}
