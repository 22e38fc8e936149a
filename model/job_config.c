#include "model/job_config.h"

#include "base/files.h"
#include "model/config.h"

#include <limits.h>

const char *const torch_dtype_names[] = {"bfloat16", "float32", "float16", NULL};
static const char *const operand_names[] = {"bfloat16", "float32", NULL};
static const char *const optimizer_names[] = {"AdamW", "Adam", NULL};
static const char *const decay_names[] = {"linear", "sqrt", "cosine", NULL};
static const char *const recompute_names[] = {"none", "selective", "full", "memory_budget", NULL};
static const char *const reshard_names[] = {"default", "always", "never", NULL};

enum { LARGEST_SIZE = 1 << 24, MOST_STEPS = INT_MAX - 1 };

#define AT(field) offsetof(JobConfig, field)

#define FLOAT8(key, ...)                                                                           \
    { "quantize.linear.float8." key, __VA_ARGS__, .aliases = "float8." key }

// clang-format off
const Option job_option_table[] = {
    {"job.config_file", OPTION_STRING, AT(config_file), "FILE", "TOML; flags override it"},
    {"job.dump_folder", OPTION_STRING, AT(dump_folder), "DIR", "for metrics and checkpoints"},
    {"job.description", OPTION_STRING, AT(description), "TEXT", "for the log"},
    {"job.print_config", OPTION_FLAG, AT(print_config), NULL, "log every setting",
     .aliases = "job.print_args"},
    {"job.dry_run", OPTION_FLAG, AT(dry_run), NULL, "check the keys, print the settings and stop"},
    {"metrics.log_freq", OPTION_INT, AT(log_interval), "N", "steps between log lines", 1, INT_MAX},

    {"model.flavor", OPTION_STRING, AT(flavor), "SHAPE",
     PRESET_NAMES " or a config.json"},
    {"model.hf_assets_path", OPTION_STRING, AT(assets_path), "PATH", "the tokenizer",
     .aliases = "model.tokenizer_path"},

    {"model.converters", OPTION_STRING, AT(float8.converters), "float8", "train linear layers in float8"},
    {"float8.enable_float8_linear", OPTION_FLAG, AT(float8.plan.enabled)},
    FLOAT8("recipe_name", OPTION_CHOICE, AT(float8.plan.recipe), NULL, "what shares a scale",
           .choices = float8_recipe_names),
    FLOAT8("filter_fqns", OPTION_STRING, AT(float8.plan.filter), "A,B",
           "layers with one of these in their name stay bf16"),
    FLOAT8("emulate", OPTION_FLAG, AT(float8.emulates), NULL, "compute Hopper's float8 products in software"),
    FLOAT8("enable_fsdp_float8_all_gather", OPTION_FLAG, AT(float8.gathers), NULL,
           "weights travel as one byte"),
    FLOAT8("precompute_float8_dynamic_scale_for_fsdp", OPTION_FLAG, AT(float8.precomputes), NULL,
           "one collective gives all weights' scales"),
    FLOAT8("force_recompute_fp8_weight_in_bwd", OPTION_FLAG, AT(float8.recomputes), NULL,
           "cast a layer's weights for each use, and keep none"),

    {"optimizer.name", OPTION_CHOICE, AT(optimizer.kind), NULL, "the update rule",
     .choices = optimizer_names},
    {"optimizer.lr", OPTION_REAL, AT(optimizer.rate), "X", "peak learning rate", 0, 1e6},
    {"optimizer.beta1", OPTION_REAL, AT(optimizer.beta1), "X", "first moment's decay", 0, 0.9999999},
    {"optimizer.beta2", OPTION_REAL, AT(optimizer.beta2), "X", "second moment's", 0, 0.9999999},
    {"optimizer.eps", OPTION_REAL, AT(optimizer.epsilon), "X", "added to the divisor", 1e-37, 1e6},
    {"optimizer.weight_decay", OPTION_REAL, AT(optimizer.weight_decay), "X", "on all weights", 0, 1e6},
    {"optimizer.early_step_in_backward", OPTION_FLAG, AT(optimizer.early_step), NULL,
     "update each weight during the backward pass, and keep no gradients"},

    {"lr_scheduler.warmup_steps", OPTION_INT, AT(schedule.warmup_steps), "N", "of linear rise",
     0, INT_MAX, .aliases = "training.warmup_steps"},
    {"lr_scheduler.decay_ratio", OPTION_REAL, AT(schedule.decay_ratio), "X",
     "the part of the steps that decays (default: all after the warm-up)", 0, 1},
    {"lr_scheduler.decay_type", OPTION_CHOICE, AT(schedule.decay), NULL, "the curve",
     .choices = decay_names},
    {"lr_scheduler.min_lr_factor", OPTION_REAL, AT(schedule.least_factor), "X", "where it ends",
     0, 1, .aliases = "lr_scheduler.lr_min"},

    {"training.dataset", OPTION_STRING, AT(data.name), "NAME", "builtin, or a label for the path"},
    {"training.dataset_path", OPTION_STRING, AT(data.path), "FILE", "text or JSON Lines"},
    {"training.local_batch_size", OPTION_INT, AT(data.local_batch), "N", "sequences in a microbatch",
     1, LARGEST_SIZE, .aliases = "training.batch_size"},
    {"training.global_batch_size", OPTION_INT, AT(global_batch), "N",
     "in a step; -1 is a microbatch a rank, or 8 with --deterministic", -1, LARGEST_SIZE},
    {"training.seq_len", OPTION_INT, AT(data.length), "N", "tokens in a sequence", 1, LARGEST_SIZE},
    {"training.steps", OPTION_INT, AT(schedule.steps), "N", "optimizer steps", 0, MOST_STEPS},
    {"training.max_norm", OPTION_REAL, AT(optimizer.max_norm), "X", "clips the gradient; 0 for no clipping",
     0, INFINITY},
    {"training.mixed_precision_param", OPTION_CHOICE, AT(runtime.dtype), NULL, "the same as --dtype",
     .choices = operand_names},
    {"training.seed", OPTION_SEED, AT(runtime.determinism.seed), "N", "the same as --seed",
     .aliases = "debug.seed"},
    {"training.deterministic", OPTION_FLAG, AT(runtime.determinism.deterministic), NULL,
     "the same as --deterministic", .aliases = "debug.deterministic"},

    {"parallelism.tensor_parallel_degree", OPTION_INT, AT(degrees.tensor), "N",
     "ranks that split each matrix", 1, INT_MAX, .aliases = "training.tensor_parallel_degree"},
    {"parallelism.data_parallel_replicate_degree", OPTION_INT, AT(degrees.replicas), "N",
     "copies of the model", 1, INT_MAX, .aliases = "training.data_parallel_replicate_degree"},
    {"parallelism.data_parallel_shard_degree", OPTION_INT, AT(degrees.shards), "N",
     "shards of each copy; -1 takes the ranks left", -1, INT_MAX,
     .aliases = "training.data_parallel_shard_degree"},
    {"parallelism.fsdp_reshard_after_forward", OPTION_CHOICE, AT(reshard), NULL,
     "never keeps gathered layers", .choices = reshard_names,
     .aliases = "training.fsdp_reshard_after_forward"},

    {"activation_checkpoint.mode", OPTION_CHOICE, AT(recompute), NULL, "which layers are recomputed",
     .choices = recompute_names},
    {"activation_checkpoint.selective_ac_option", OPTION_STRING, AT(recompute_option), "N",
     "every Nth layer; op counts as 2"},

    {"checkpoint.enable", OPTION_FLAG, AT(checkpoint.enabled), NULL, "save, and resume from the latest",
     .aliases = "checkpoint.enable_checkpoint"},
    {"checkpoint.folder", OPTION_STRING, AT(checkpoint.folder), "DIR", "within the dump folder"},
    {"checkpoint.interval", OPTION_INT, AT(checkpoint.interval), "N", "steps between saves", 1, INT_MAX},
    {"checkpoint.keep_latest_k", OPTION_INT, AT(checkpoint.keep_latest), "K", "0 keeps all", 0, INT_MAX},
    {"checkpoint.load_step", OPTION_INT, AT(checkpoint.load_step), "N", "-1 is the latest", -1, INT_MAX},
    {"checkpoint.load_only", OPTION_FLAG, AT(checkpoint.load_only), NULL, "never save"},
    {"checkpoint.exclude_from_loading", OPTION_STRING, AT(checkpoint.excluded), "A,B",
     "of optimizer, dataloader and lr_scheduler"},
    {"checkpoint.initial_load_path", OPTION_STRING, AT(checkpoint.initial_path), "MODEL",
     "start from this folder, hub name or builtin"},
    {"checkpoint.initial_load_model_only", OPTION_FLAG, AT(checkpoint.initial_model_only), NULL,
     "take only its weights", .aliases = "checkpoint.initial_load_model_weights_only"},
    {"checkpoint.initial_load_in_hf", OPTION_FLAG, AT(checkpoint.initial_in_hf), NULL,
     "without a path, start from model.hf_assets_path"},
    {"checkpoint.last_save_model_only", OPTION_FLAG, AT(checkpoint.last_model_only), NULL,
     "the last save has no resume state",
     .aliases = "checkpoint.last_save_model_weights_only checkpoint.model_weights_only"},
    {"checkpoint.export_dtype", OPTION_CHOICE, AT(checkpoint.export_format), NULL, "of such a save",
     .choices = torch_dtype_names},
    {"checkpoint.enable_first_step_checkpoint", OPTION_FLAG, AT(checkpoint.save_first_step), NULL,
     "save after step 1 too"},
    {"checkpoint.create_seed_checkpoint", OPTION_FLAG, AT(checkpoint.create_seed), NULL,
     "save the initial weights as step-0 and stop"},

    {"validation.enable", OPTION_FLAG, AT(validates), NULL, "measure the loss on held-out data",
     .aliases = "validation.enabled"},
    {"validation.dataset", OPTION_STRING, AT(validation_data.name), "NAME", "as in training"},
    {"validation.dataset_path", OPTION_STRING, AT(validation_data.path), "FILE", "as in training"},
    {"validation.local_batch_size", OPTION_INT, AT(validation_data.local_batch), "N", "as in training",
     1, LARGEST_SIZE},
    {"validation.seq_len", OPTION_INT, AT(validation_data.length), "N", "as in training", 1, LARGEST_SIZE},
    {"validation.freq", OPTION_INT, AT(validation_interval), "N", "steps between validations", 1, INT_MAX},
    {"validation.steps", OPTION_INT, AT(validation_steps), "N", "batches; -1 is all the data",
     -1, LARGEST_SIZE},
    {0},
};
// clang-format on

static JobConfig torchtitan_defaults(void) {
    return (JobConfig){
        .dump_folder = "./outputs",
        .description = "default job",
        .log_interval = 10,
        .flavor = "debugmodel",
        .optimizer = {OPTIMIZER_ADAMW, 8e-4, 0.9, 0.95, 1e-8, 0.1, 1},
        .schedule = {.steps = 10000, .warmup_steps = 200, .decay_ratio = -1},
        .data = {"c4_test", NULL, 8, 2048},
        .validation_data = {"c4_validation", NULL, 8, 2048},
        .global_batch = -1,
        .validation_interval = 10,
        .validation_steps = -1,
        .degrees = {1, -1, 1},
        .recompute = RECOMPUTE_SELECTIVE,
        .recompute_option = "2",
        .checkpoint = {.folder = "checkpoint",
                       .initial_model_only = true,
                       .last_model_only = true,
                       .interval = 500,
                       .keep_latest = 10,
                       .load_step = -1,
                       .export_format = FORMAT_F32},
        .runtime = runtime_defaults(),
    };
}

bool job_config_read(Arena *arena, const char *path, JobConfig *config, Error *error) {
    *config = torchtitan_defaults();
    const OptionGroup groups[] = {
        {"", job_option_table, config}, {"", foreign_option_table, config}, {0}};
    Text text = job_config_builtin();
    const Value *root;
    TRY(!path || file_read_text(arena, path, &text, error));
    return (toml_parse(arena, text, &root, error) &&
            options_apply_tree(arena, groups, root, error)) ||
           IN_CONTEXT(error, "%s", path ? path : "the built-in config");
}
