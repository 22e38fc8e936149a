// lockstep train
#include "cli/command.h"
#include "cli/train_log.h"

static bool read_config(Invocation *invocation, JobConfig *config, Error *error) {
    Arena *arena = invocation->arena;
    const OptionGroup groups[] = {
        {"Job (torchtitan's keys; --section.no_key turns one off)", job_option_table, config},
        {"Ranks and arithmetic", runtime_option_table, &config->runtime},
        {"", foreign_option_table, config},
        {0}};
    // The flags name the file and also override it, so they are read before it and after.
    TRY(job_config_read(arena, NULL, config, error) &&
        parse_arguments(invocation, groups, NULL, error));
    bool read =
        !config->config_file || (job_config_read(arena, config->config_file, config, error) &&
                                 options_parse(arena, groups, invocation->argument_count,
                                               invocation->arguments, NULL, error));
    return world_settle(invocation->world,
                        read && job_config_check_foreign(config, invocation->notices, error) &&
                            job_check_config(config, error) &&
                            job_check_flavor(arena, config, error),
                        error);
}

static bool print_config(Invocation *invocation, JobConfig *config, Error *error) {
    Buffer *text = buffer_new(invocation->arena, error);
    TRY(text);
    options_write_values(text, &(OptionGroup){"", job_option_table, config});
    return print_result(invocation, buffer_text(text), error);
}

static bool run_steps(Invocation *invocation, Job *job, Error *error) {
    TrainLog log;
    TRY(world_settle(invocation->world, train_log_start(invocation, job, &log, error), error));
    if (job->config.checkpoint.create_seed)
        return job_save_if_due(job, error);
    if (job->step >= job->config.schedule.steps)
        notice(invocation->notices, "training.steps is %d, so there is nothing to do",
               job->config.schedule.steps);
    while (job->step < job->config.schedule.steps) {
        StepMetrics metrics;
        TRY(job_step(job, &metrics, error));
        train_log_step(&log, metrics);
        TRY(job_save_if_due(job, error) && train_log_check(error));
    }
    return true;
}

static bool run_train(Invocation *invocation, Error *error) {
    Job job = {0};
    JobConfig *config = &job.config;
    TRY(read_config(invocation, config, error));
    TRY(!(config->print_config || config->dry_run) || print_config(invocation, config, error));
    if (config->dry_run)
        return true;
    Buffer *verdict = buffer_new(invocation->arena, error);
    TRY(verdict &&
        job_prepare(invocation->arena, invocation->world, invocation->notices, &job, error));
    int first = job.step, ranks = invocation->world->size;
    TRY(run_steps(invocation, &job, error) && runtime_finish(&job.runtime, error));
    Float8Traffic traffic = job.trainer.parameters.float8_traffic;
    if (job.trainer.setup.float8.enabled && ranks > 1)
        print_remark(
            invocation,
            "float8 weights: rank 0 gathered %zu bytes, and %d collectives gave their scales",
            traffic.gathered_bytes, traffic.scale_collectives);
    buffer_printf(verdict, ranks > 1 ? "%d ranks agreed on" : "%d rank trained", ranks);
    buffer_printf(verdict, " %d step%s", job.step - first, job.step - first == 1 ? "" : "s");
    runtime_write_mode(&job.runtime, verdict);
    print_remark(invocation, "%s", buffer_text(verdict).data);
    return true;
}

const Command train_command = {
    "train", "Train a model, to the same bits on any layout",
    "[--job.config_file FILE] [--section.key VALUE ...]",
    "  mpirun -n 8 lockstep train --deterministic --seed 42 --checkpoint.enable\n"
    "  mpirun -n 4 lockstep train --job.config_file debug_model.toml "
    "--parallelism.tensor_parallel_degree 2\n"
    "  lockstep train --checkpoint.initial_load_path HuggingFaceTB/SmolLM2-135M-Instruct \\\n"
    "    --training.dataset_path book.txt --optimizer.lr 1e-4 --checkpoint.enable\n",
    run_train};
