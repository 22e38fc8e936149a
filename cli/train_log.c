#include "cli/train_log.h"

#include "device/system.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#define GIB 0x1p30

static bool read_log_ranks(const World *world, TrainLog *log, Error *error) {
    const char *list = getenv("LOG_RANK");
    if (!list || !*list)
        list = "0";
    for (const char *rest = list; *rest;) {
        char *end;
        long rank = strtol(rest, &end, 10);
        if (end == rest || rank < 0 || (*end && *end != ','))
            return BAD_INPUT(error, "LOG_RANK must list ranks, as in 0,2, not '%s'", list);
        log->shown |= rank == world->rank;
        rest = end + (*end == ',');
    }
    if (strcmp(list, "0") != 0)
        snprintf(log->prefix, sizeof log->prefix, "[rank%d]:", world->rank);
    return true;
}

// A GPU's dense bf16 rate, as torchtitan takes it; a CPU's fp32 rate at its nominal clock.
static double peak_flops(const Job *job) {
    const Device *device = job->runtime.device;
    if (device->kind == DEVICE_CUDA)
        return strstr(device->name, "H100") || strstr(device->name, "H200") ? 989e12 : 312e12;
    int per_cycle = isa_available(ISA_AVX512) ? 64 : isa_available(ISA_AVX2) ? 32 : 16;
    return system_processor_hertz() * per_cycle * threads_count(device->threads);
}

bool train_log_start(const Invocation *invocation, const Job *job, TrainLog *log, Error *error) {
    const JobConfig *config = &job->config;
    const Parameters *parameters = &job->trainer.parameters;
    const ModelConfig *model = &job->trainer.model.config;
    double weights = 0, multiplied = 0;
    for (int i = 0; i < parameters->count; i++) {
        const WeightSpec *spec = &parameters->list[i].spec;
        weights += (double)spec->rows * spec->cols;
        multiplied +=
            spec->kind != WEIGHT_EMBEDDING || model->tied ? (double)spec->rows * spec->cols : 0;
    }
    *log = (TrainLog){job, .peak_flops = peak_flops(job),
                      .flops_per_token =
                          6 * multiplied + 12.0 * model->layers * model->shape.heads *
                                               model->shape.head_size * config->data.length};
    print_remark(invocation, "%s: %.2fM weights; steps of %s", config->description, weights / 1e6,
                 job->step_shape);
    print_remark(invocation,
                 "replicate %d x shard %d x tensor %d; %s kernels; rank 0 keeps %.2f MB of "
                 "weights, gradients and optimizer state",
                 config->degrees.replicas, config->degrees.shards, config->degrees.tensor,
                 job->trainer.model.kernels.name, (double)parameters->lasting_bytes / 1e6);
    return read_log_ranks(invocation->world, log, error);
}

static void write_with_commas(char *out, size_t capacity, long long number) {
    if (number < 1000) {
        snprintf(out, capacity, "%lld", number);
        return;
    }
    write_with_commas(out, capacity, number / 1000);
    snprintf(out + strlen(out), capacity - strlen(out), ",%03lld", number % 1000);
}

static void print_step(const TrainLog *log, StepMetrics metrics) {
    const Job *job = log->job;
    Device *device = job->runtime.device;
    double used = (double)(device->kind == DEVICE_CPU ? system_peak_resident_bytes()
                                                      : device->allocated_bytes);
    double tokens = (double)log->steps * job->microbatches * job->config.data.local_batch *
                    job->config.data.length;
    double speed = tokens / log->seconds / job->runtime.world->size,
           flops = speed * log->flops_per_token;
    char speed_text[48];
    write_with_commas(speed_text, sizeof speed_text, llround(speed));
    fprintf(stderr,
            "%sstep: %2d  loss: %7.4f  grad_norm: %7.4f  memory: %5.2fGiB(%.2f%%)  tps: %s  "
            "tflops: %.2f  mfu: %.2f%%\n",
            log->prefix, metrics.step, metrics.loss, metrics.gradient_norm, used / GIB,
            100 * used / (used + (double)device->free_bytes(device)), speed_text, flops / 1e12,
            100 * flops / log->peak_flops);
}

void train_log_step(TrainLog *log, StepMetrics metrics) {
    const JobConfig *config = &log->job->config;
    if (!log->shown)
        return;
    log->seconds += metrics.seconds;
    log->steps++;
    if (metrics.step == 1 || metrics.step % config->log_interval == 0 ||
        metrics.step == config->schedule.steps) {
        print_step(log, metrics);
        log->seconds = 0;
        log->steps = 0;
    }
    if (metrics.validated)
        fprintf(stderr, "%svalidate step: %2d  loss: %7.4f\n", log->prefix, metrics.step,
                metrics.validation_loss);
}

bool train_log_check(Error *error) {
    struct pollfd log = {fileno(stderr)};
    return !ferror(stderr) || poll(&log, 1, 0) < 1 || !(log.revents & POLLERR) ||
           BROKEN(error, "the log's pipe was closed");
}
