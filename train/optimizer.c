#include "train/optimizer.h"

#include "model/double_math.h"

enum { EXPONENTS = 256 };

double schedule_factor(Schedule schedule, int step) {
    int warmup = MIN(schedule.warmup_steps, schedule.steps), decay = schedule.steps - warmup;
    if (schedule.decay_ratio >= 0)
        decay = MIN((int)rint(schedule.steps * schedule.decay_ratio), decay);
    int stable_end = schedule.steps + 1 - decay;
    if (step <= warmup)
        return (double)step / warmup;
    if (step <= stable_end)
        return 1;
    double progress = (double)(step - stable_end) / decay, sine, cosine;
    sincos_f64(PI * progress, &sine, &cosine);
    const double curves[] = {[DECAY_LINEAR] = 1 - progress,
                             [DECAY_SQRT] = 1 - sqrt(progress),
                             [DECAY_COSINE] = 0.5 * (1 + cosine)};
    return schedule.least_factor + (1 - schedule.least_factor) * curves[schedule.decay];
}

static double bias_correction(double beta, int count) {
    double power = 1;
    for (; count > 0; count /= 2, beta *= beta)
        power *= count % 2 ? beta : 1;
    return 1 - power;
}

AdamStep adam_step(OptimizerSettings settings, double rate, int count, float norm) {
    bool clips = settings.max_norm > 0 && !settings.early_step,
         decoupled = settings.kind == OPTIMIZER_ADAMW;
    return (AdamStep){
        .gradient_scale = clips ? (float)fmin(1, settings.max_norm / (norm + 1e-6)) : 1,
        .coupled_decay = decoupled ? 0 : (float)settings.weight_decay,
        .decay_factor = decoupled ? (float)(1 - rate * settings.weight_decay) : 1,
        .one_minus_beta1 = (float)(1 - settings.beta1),
        .beta2 = (float)settings.beta2,
        .one_minus_beta2 = (float)(1 - settings.beta2),
        .epsilon = (float)settings.epsilon,
        .step_size = (float)(rate / bias_correction(settings.beta1, count)),
        .root_correction = (float)sqrt(bias_correction(settings.beta2, count)),
    };
}

void parameter_update(const Parameters *parameters, Parameter *p, AdamStep step) {
    const Kernels *k = &parameters->model->kernels;
    k->adam(k, p->state[STATE_WEIGHTS].data, p->state[STATE_MEANS].data,
            p->state[STATE_MEAN_SQUARES].data, p->gradient.data,
            (size_t)p->gradient.rows * p->gradient.cols, step);
    world_progress(parameters->mesh.data->world);
}

bool gradient_norm_create(Arena *arena, const Parameters *parameters, GradientNorm *norm,
                          Error *error) {
    Device *device = parameters->model->kernels.device;
    size_t bytes = 0;
    for (int i = 0; i < parameters->count; i++)
        bytes += range_size(parameters->list[i].owned) * sizeof(float);
    *norm = (GradientNorm){0};
    return (norm->on_device = device->alloc(device, arena, bytes, error)) &&
           (norm->on_host = device->alloc_host(device, arena, bytes, error)) &&
           ALLOC(arena, norm->bins, (size_t)EXPONENTS * parameters->mesh.data->world->size, error);
}

void gradient_norm_add(GradientNorm *norm, const Parameters *parameters, const Parameter *p) {
    const Kernels *k = &parameters->model->kernels;
    k->row_squares(k, norm->on_device + norm->count, parameter_owned_rows(p, p->gradient));
    norm->count += range_size(p->owned);
}

// The rows' sums are added as integers, one total for each exponent. That is exact, so it does not
// matter which rank has which rows or in what order.
bool gradient_norm_take(GradientNorm *norm, Group *everyone, float *value, Error *error) {
    uint64_t mine[EXPONENTS] = {0};
    device_copy_bytes(everyone->device, norm->on_host, norm->on_device,
                      norm->count * sizeof(float));
    TRY(group_finish(everyone, error));
    for (; norm->count > 0; norm->count--) {
        uint32_t bits = bits_of(norm->on_host[norm->count - 1]), exponent = bits >> 23 & 0xff;
        mine[MAX(exponent, 1)] += (bits & 0x7fffff) | (exponent ? 0x800000 : 0);
    }
    TRY(world_gather(everyone->world, mine, sizeof mine, norm->bins, error));
    double sum = 0;
    for (int exponent = 1; exponent < EXPONENTS; exponent++) {
        uint64_t total = 0;
        for (int rank = 0; rank < everyone->size; rank++)
            total += norm->bins[rank * EXPONENTS + exponent];
        sum += exponent == EXPONENTS - 1 && total > 0 ? INFINITY
                                                      : ldexp((double)total, exponent - 150);
    }
    *value = (float)sqrt(sum);
    return true;
}
