// When a job saves, what it takes from a checkpoint, and how it takes over its dump folder.
#include "train/checkpoint_state.h"
#include "train/job.h"

static bool resume_data(Job *job, Error *error) {
    const ModelSource *source = &job->inputs.source;
    DataPosition position = source->manifest->position;
    uint64_t digest;
    TRY(data_digest(job->inputs.data, position, &digest, error));
    data_seek(job->inputs.data, position);
    return digest == position.data_digest ||
           BAD_INPUT(
               error,
               "%s was trained on other data or with another tokenizer; to go on with this data "
               "from its start, set checkpoint.exclude_from_loading to dataloader",
               source->name);
}

bool job_resume(Job *job, Error *error) {
    const ModelSource *source = &job->inputs.source;
    const Manifest *manifest = source->manifest;
    Notices notices = job->runtime.notices;
    job->step = manifest->step;
    job->saved_step = job->inputs.in_own_folder ? job->step : -1;
    notice(notices, "resuming from %s", source->name);
    if (manifest->resumable && strcmp(manifest->step_shape, job->step_shape) != 0)
        notice(notices, "a step was %s, and is now %s", manifest->step_shape, job->step_shape);
    if (job_excludes(&job->config, "lr_scheduler"))
        notice(notices, "the schedule has no state to exclude: the rate follows the step's number");
    if (manifest->resumable && !job_excludes(&job->config, "dataloader"))
        TRY(world_settle(job->runtime.world, resume_data(job, error), error));
    if (!manifest->resumable || job_excludes(&job->config, "optimizer"))
        return true;
    job->optimizer_steps = manifest->optimizer_steps;
    return checkpoint_load_optimizer(&job->trainer.parameters, source, error);
}

static bool saves(const JobConfig *config) {
    return config->checkpoint.enabled && !config->checkpoint.load_only;
}

// Lines past the latest checkpoint are about to be made again; any others would be lost.
bool job_open_outputs(Arena *arena, Job *job, Error *error) {
    const JobConfig *config = &job->config;
    const char *folder = job->inputs.checkpoint_folder;
    int *steps, count;
    TRY((!saves(config) || checkpoints_lock(arena, folder, error)) &&
        checkpoints_list(arena, folder, &steps, &count, error));
    return config->checkpoint.create_seed || job->step >= config->schedule.steps ||
           metrics_open(arena, config->dump_folder, job->step,
                        count > 0 && steps[count - 1] > job->step, job->runtime.notices,
                        &job->metrics, error);
}

bool job_save_if_due(Job *job, Error *error) {
    const CheckpointSettings *settings = &job->config.checkpoint;
    bool last = job->step == job->config.schedule.steps,
         exports = last && settings->last_model_only;
    if (!saves(&job->config) || !(last || job->step % settings->interval == 0 ||
                                  (job->step == 1 && settings->save_first_step)))
        return true;
    SaveRequest request = {.commit = {job->inputs.checkpoint_folder, job->saved_step,
                                      settings->keep_latest, job->runtime.notices},
                           .manifest = {job->step, job->step > 0 && !exports, job->optimizer_steps,
                                        data_position(job->inputs.data), job->step_shape},
                           .format =
                               exports && job->step > 0 ? settings->export_format : FORMAT_F32,
                           .tokenizer = &job->inputs.tokenizer_files};
    DataPosition *position = &request.manifest.position;
    TRY(world_settle(job->runtime.world,
                     data_digest(job->inputs.data, *position, &position->data_digest, error),
                     error) &&
        checkpoint_save(&job->trainer.parameters, &job->recorder.reader, request, error));
    job->saved_step = job->step;
    notice(job->runtime.notices, "saved %s/step-%d%s", request.commit.folder, job->step,
           request.manifest.resumable ? "" : " (the model only)");
    return true;
}
