// One training step. Microbatch m goes to data-parallel rank m mod dp, and sums follow the order of
// m.
#include "base/clock.h"
#include "base/digest.h"
#include "parallel/agreement.h"
#include "train/backward.h"
#include "train/job.h"

#include <stdio.h>

typedef struct {
    Job *job;
    int number;
    double rate;
    uint64_t data_digest; // of every token that was read
} Step;

// The microbatches that the data-parallel ranks run side by side.
typedef struct {
    Data *data;
    BatchShape shape;
    int first, limit; // microbatch numbers
    bool loops;
    int64_t sequences; // read so far, for all ranks
} Batches;

// Every rank reads every microbatch of the round, and feeds its own.
static bool read_round(Step *step, Batches *batches, Error *error) {
    Job *job = step->job;
    const Group *group = job->trainer.parameters.mesh.data;
    int run = batches->shape.length + 1;
    BatchShape mine = {0, batches->shape.length};
    bool got = true;
    for (int rank = 0; rank < group->size && rank < batches->limit - batches->first; rank++)
        for (int sequence = 0; sequence < batches->shape.sequences && got; sequence++) {
            int32_t *tokens =
                job->tokens +
                (size_t)run * (rank == group->rank ? sequence : batches->shape.sequences);
            TRY(data_read(batches->data, tokens, run, batches->loops, &got, error));
            step->data_digest =
                digest_bytes(tokens, got ? run * sizeof *tokens : 0, step->data_digest);
            mine.sequences += got && rank == group->rank;
            batches->sequences += got;
            world_progress(group->world);
        }
    if (!got)
        batches->limit = batches->first + 1;
    trainer_feed(&job->trainer, job->tokens, mine,
                 (RowLabel){batches->first + group->rank, step->number});
    return true;
}

static bool add_losses(Job *job, double mine, double *total, Error *error) {
    Group *group = job->trainer.parameters.mesh.data;
    uint64_t bits;
    const uint64_t *all;
    memcpy(&bits, &mine, sizeof bits);
    TRY(group_gather_words(group, bits, &all, error));
    for (int rank = 0; rank < group->size; rank++) {
        double loss;
        memcpy(&loss, &all[rank], sizeof loss);
        *total += loss;
    }
    return true;
}

static bool update(const Step *step, Parameter *parameter, float norm, Error *error) {
    Job *job = step->job;
    parameter_update(&job->trainer.parameters, parameter,
                     adam_step(job->config.optimizer, step->rate, job->optimizer_steps + 1, norm));
    return recorder_observe(&job->recorder, parameter, true, step->number, error);
}

static bool take_gradient(void *context, Parameter *parameter, Error *error) {
    const Step *step = context;
    Job *job = step->job;
    TRY(recorder_observe(&job->recorder, parameter, false, step->number, error));
    gradient_norm_add(&job->norm, &job->trainer.parameters, parameter);
    return !job->config.optimizer.early_step || update(step, parameter, 0, error);
}

static bool accumulate(Step *step, float *mean_loss, Error *error) {
    Job *job = step->job;
    Trainer *trainer = &job->trainer;
    int ranks = trainer->parameters.mesh.data->size;
    Batches batches = {job->inputs.data, trainer->setup.training, 0, job->microbatches, true};
    double tokens = (double)job->microbatches * batches.shape.sequences * batches.shape.length,
           total = 0, loss;
    for (; batches.first < batches.limit; batches.first += ranks) {
        bool last = batches.first + ranks >= batches.limit;
        Round round = {(float)(1 / tokens), batches.first == 0, last ? take_gradient : NULL, step};
        TRY(world_settle(job->runtime.world, read_round(step, &batches, error), error) &&
            trainer_forward(trainer, error) && trainer_backward(trainer, round, error) &&
            trainer_collect_loss(trainer, &loss, error) && add_losses(job, loss, &total, error) &&
            recorder_end_round(&job->recorder, error));
    }
    *mean_loss = (float)(total / tokens);
    return true;
}

static bool validate(Step *step, float *mean_loss, Error *error) {
    Job *job = step->job;
    Trainer *trainer = &job->trainer;
    World *world = job->runtime.world;
    Batches batches = {job->inputs.validation_data, trainer->setup.validation, 0,
                       job->validation_microbatches, false};
    double total = 0, loss;
    data_seek(batches.data, (DataPosition){0});
    for (; batches.first < batches.limit; batches.first += trainer->parameters.mesh.data->size) {
        TRY(world_settle(world, read_round(step, &batches, error), error));
        trainer->pass.observer = NULL;
        TRY(trainer_evaluate(trainer, &loss, error) && add_losses(job, loss, &total, error));
    }
    *mean_loss = (float)(total / ((double)batches.sequences * batches.shape.length));
    return true;
}

// Records a number that every rank has computed for itself, and compares the ranks.
static bool check_number(const Step *step, const char *name, float *number, Error *error) {
    Runtime *runtime = &step->job->runtime;
    Fault *fault = &runtime->fault;
    if (strcmp(fault->op ? fault->op : "loss", name) == 0 &&
        (fault_fires(fault, FAULT_FLIP, 0, step->number) ||
         fault_fires(fault, FAULT_NAN, 0, step->number)))
        TRY(fault_damage(fault, tensor_dense(number, FORMAT_F32, 1, 1), error));
    trace_number(runtime->trace, (RecordKey){0, step->number, name}, *number);
    if (runtime->traced_values.name && runtime->traced_values.step == step->number &&
        strcmp(runtime->traced_values.name, name) == 0)
        TRY(trace_values(runtime->trace, tensor_dense(number, FORMAT_F32, 1, 1), 0, 0, error));
    const uint64_t claims[] = {bits_of(*number), step->data_digest};
    bool unanimous;
    TRY(trace_flush(runtime->trace, error) &&
        group_is_unanimous(runtime->everyone, claims, sizeof claims, &unanimous, error));
    if (unanimous && isfinite(*number))
        return true;
    char what[64], data[64];
    snprintf(what, sizeof what, "the %s at step %d", name, step->number);
    snprintf(data, sizeof data, "the data at step %d", step->number);
    return world_settle(runtime->world,
                        isfinite(*number) ||
                            BROKEN(error, "%s is not finite (NaN or infinity)", what),
                        error) &&
           agree_on(runtime->world, error, data, "digest " DIGEST_FORMAT, step->data_digest) &&
           agree_on(runtime->world, error, what, "%.9g", *number);
}

static bool validation_is_due(const JobConfig *config, int step) {
    return config->validates &&
           (step == 1 || step % config->validation_interval == 0 || step == config->schedule.steps);
}

bool job_step(Job *job, StepMetrics *metrics, Error *error) {
    const JobConfig *config = &job->config;
    Runtime *runtime = &job->runtime;
    Parameters *parameters = &job->trainer.parameters;
    double start = clock_seconds();
    Step step = {job, job->step + 1,
                 config->optimizer.rate * schedule_factor(config->schedule, job->step + 1)};
    *metrics = (StepMetrics){.step = step.number,
                             .rate = step.rate,
                             .validated = validation_is_due(config, step.number)};
    TRY(fault_interrupt(&runtime->fault, runtime->world, 0, step.number, error) &&
        accumulate(&step, &metrics->loss, error) &&
        recorder_write_observed(&job->recorder, error) &&
        check_number(&step, "loss", &metrics->loss, error) &&
        gradient_norm_take(&job->norm, runtime->everyone, &metrics->gradient_norm, error) &&
        check_number(&step, "grad_norm", &metrics->gradient_norm, error));
    for (int i = 0; i < parameters->count && !config->optimizer.early_step; i++)
        TRY(update(&step, &parameters->list[i], metrics->gradient_norm, error));
    job->step++;
    job->optimizer_steps++;
    TRY(recorder_write_weights(&job->recorder, step.number, error) &&
        parameters_publish(parameters, error) && group_finish(runtime->everyone, error));
    metrics->seconds = clock_seconds() - start;
    if (metrics->validated)
        TRY(validate(&step, &metrics->validation_loss, error) &&
            check_number(&step, "val_loss", &metrics->validation_loss, error));
    return world_settle(runtime->world,
                        !job->metrics.file || metrics_append(&job->metrics, *metrics, error),
                        error);
}
