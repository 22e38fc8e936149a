// torchtitan's keys that lockstep lacks. Most cannot change the result, and get a notice. The
// others are accepted only with a value that asks for nothing.
#include "model/job_config.h"

// `choices` lists the values that ask for nothing.
#define FOREIGN(key, placeholder, harmless, other_names)                                           \
    {                                                                                              \
        key, OPTION_LIST, offsetof(JobConfig, foreign), placeholder, .choices = (harmless),        \
                                                                     .aliases = (other_names)      \
    }
#define FLAG(key) FOREIGN(key, NULL, NULL, NULL)
#define VALUE(key) FOREIGN(key, "X", NULL, NULL)
#define ONLY(key, other_names, ...)                                                                \
    FOREIGN(key, "X", ((const char *const[]){__VA_ARGS__, NULL}), other_names)
#define ONLY_OFF(key) FOREIGN(key, NULL, ((const char *const[]){"false", NULL}), NULL)

// clang-format off
const Option foreign_option_table[] = {
    ONLY("model.name", NULL, "llama3", "llama"),
    ONLY("model.norm_type", NULL, "rmsnorm", "fused_rmsnorm", "compiled_rmsnorm"),
    ONLY("training.dtype", NULL, "float32"),
    ONLY("training.mixed_precision_reduce", NULL, "float32"),
    ONLY("parallelism.pipeline_parallel_degree", "experimental.pipeline_parallel_degree", "1"),
    ONLY("parallelism.context_parallel_degree", "experimental.context_parallel_degree", "1"),
    ONLY("parallelism.expert_parallel_degree", NULL, "1"),
    ONLY("parallelism.expert_tensor_parallel_degree", NULL, "1"),
    ONLY("checkpoint.interval_type", NULL, "steps"),
    ONLY("experimental.custom_import", "experimental.custom_args_module", ""),
    ONLY("float8.scaling_type_input", NULL, "dynamic"),
    ONLY("float8.scaling_type_weight", NULL, "dynamic"),
    ONLY("float8.scaling_type_grad_output", NULL, "dynamic"),
    ONLY_OFF("fault_tolerance.enable"),

    FLAG("job.use_for_integration_test"),
    FLAG("profiling.enable_profiling"),
    VALUE("profiling.save_traces_folder"),
    VALUE("profiling.profile_freq"),
    VALUE("profiling.profiler_warmup"),
    VALUE("profiling.profiler_active"),
    FLAG("profiling.enable_memory_snapshot"),
    VALUE("profiling.save_memory_snapshot_folder"),
    FLAG("metrics.enable_tensorboard"),
    FLAG("metrics.enable_wandb"),
    FLAG("metrics.enable_color_printing"),
    FLAG("metrics.disable_color_printing"),
    FLAG("metrics.save_for_all_ranks"),
    FLAG("metrics.rank_0_only"),
    VALUE("metrics.save_tb_folder"),
    FLAG("model.print_after_conversion"),
    VALUE("optimizer.implementation"),
    FLAG("optimizer.fused"),
    FLAG("training.compile"),
    FLAG("training.enable_cpu_offload"),
    VALUE("training.gc_freq"),
    FLAG("training.gc_debug"),
    FLAG("compile.enable"),
    VALUE("compile.components"),
    VALUE("compile.backend"),
    FOREIGN("parallelism.disable_loss_parallel", NULL, NULL,
            "training.disable_loss_parallel training.enable_loss_parallel"),
    FOREIGN("parallelism.enable_async_tensor_parallel", NULL, NULL,
            "experimental.enable_async_tensor_parallel"),
    FOREIGN("parallelism.enable_compiled_autograd", NULL, NULL, "experimental.enable_compiled_autograd"),
    FOREIGN("parallelism.pipeline_parallel_schedule", "X", NULL, "experimental.pipeline_parallel_schedule"),
    FOREIGN("parallelism.pipeline_parallel_split_points", "X", NULL,
            "experimental.pipeline_parallel_split_points"),
    FOREIGN("parallelism.pipeline_parallel_microbatch_size", "X", NULL,
            "experimental.pipeline_parallel_microbatches"),
    VALUE("parallelism.pipeline_parallel_layers_per_stage"),
    FOREIGN("parallelism.context_parallel_rotate_method", "X", NULL,
            "experimental.context_parallel_rotate_method"),
    VALUE("checkpoint.async_mode"),
    FLAG("checkpoint.last_save_in_hf"),
    VALUE("activation_checkpoint.memory_budget"),
    VALUE("activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns"),
    FLAG("activation_checkpoint.early_stop"),
    VALUE("comm.init_timeout_seconds"),
    VALUE("comm.train_timeout_seconds"),
    VALUE("comm.trace_buf_size"),
    VALUE("comm.save_traces_folder"),
    FLAG("debug.deterministic_warn_only"),
    {0},
};
// clang-format on

static bool check_harmless(const Option *option, const char *value, Error *error) {
    for (const char *const *choice = option->choices; *choice; choice++)
        if (strcasecmp(*choice, value) == 0)
            return true;
    return BAD_INPUT(error, "%s = %s is not supported; it must be %s", option->name, value,
                     *option->choices[0] ? option->choices[0] : "empty");
}

bool job_config_check_foreign(const JobConfig *config, Notices notices, Error *error) {
    Buffer ignored = {0};
    bool accepted = true;
    for (const Option *option = foreign_option_table; option->name && accepted; option++) {
        const char *value = NULL; // the last given
        for (int i = 0; i < config->foreign.count; i++)
            if (config->foreign.uses[i].name == option->name)
                value = config->foreign.uses[i].value;
        if (value && option->choices && option->choices[0])
            accepted = check_harmless(option, value, error);
        else if (value)
            buffer_printf(&ignored, "%s%s", ignored.size ? ", " : "", option->name);
    }
    if (accepted && ignored.size > 0)
        notice(notices, "ignoring keys that cannot change the result: %s", ignored.data);
    buffer_free(&ignored);
    return accepted;
}
