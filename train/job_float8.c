// A job's float8 settings, against each other, the model and the device.
#include "train/job.h"

static bool read_converters(const char *names, bool *float8, Error *error) {
    for (Text name; text_next_item(&names, &name);) {
        if (!text_is(name, "float8") && !text_is(name, "quantize.linear.float8"))
            return BAD_INPUT(
                error, "model.converters = %.*s is not supported; the one converter is float8",
                (int)name.size, name.data);
        *float8 = true;
    }
    return true;
}

bool job_check_float8(const JobConfig *config, Float8Plan *plan, Error *error) {
    const Float8Settings *settings = &config->float8;
    *plan = settings->plan;
    TRY(read_converters(settings->converters, &plan->enabled, error));
    if (!plan->enabled)
        return true;
    plan->on_tensor_cores = !settings->emulates;
    if (config->runtime.dtype != FORMAT_BF16)
        return BAD_INPUT(error,
                         "float8 layers are cast from bf16, so they cannot go with --dtype f32");
    if (settings->gathers && plan->recipe != RECIPE_TENSORWISE)
        return BAD_INPUT(
            error,
            "float8.enable_fsdp_float8_all_gather needs the tensorwise recipe: with %s, "
            "the forward and backward passes cast a weight differently",
            float8_recipe_names[plan->recipe]);
    if (plan->filter && strstr(plan->filter, "auto_filter_small_kn"))
        return BAD_INPUT(
            error, "auto_filter_small_kn in float8.filter_fqns is not supported; name the layers");
    return true;
}

bool job_start_float8(const Job *job, Float8Plan plan, Notices notices, Error *error) {
    enum { LINEARS_IN_LAYER = 7 };
    const Float8Settings *settings = &job->config.float8;
    const ModelConfig *model = &job->inputs.source.config;
    if (!plan.enabled) {
        if (settings->emulates || settings->gathers || settings->precomputes ||
            settings->recomputes || plan.recipe != RECIPE_TENSORWISE)
            notice(notices, "the float8 settings do nothing without --model.converters float8");
        return true;
    }
    if (plan.on_tensor_cores && job->runtime.device->kind == DEVICE_CPU)
        return BAD_INPUT(error, "float8 needs a GPU's tensor cores, and this is a CPU; add "
                                "--float8.emulate, which computes Hopper's products in software");
    int converted = float8_count_converted(plan, model),
        linears = LINEARS_IN_LAYER * model->layers + 1;
    int filtered = float8_count_converted((Float8Plan){true}, model) - converted;
    notice(notices,
           "float8 (%s, %s) in %d of %d linear layers; %d filtered, %d with a size "
           "that is no multiple of 16",
           float8_recipe_names[plan.recipe], plan.on_tensor_cores ? "on tensor cores" : "emulated",
           converted, linears, filtered, linears - converted - filtered);
    for (Text entry; text_next_item(&plan.filter, &entry);)
        if (!float8_entry_matches_any(entry, model))
            notice(notices, "'%.*s' in float8.filter_fqns matches no linear layer", (int)entry.size,
                   entry.data);
    return true;
}
