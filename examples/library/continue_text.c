// Continues a prompt on all ranks of an MPI job, with the same text for any number of them.
// Usage: mpirun -n 3 continue_text [MODEL [PROMPT]]
#include <lockstep.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static void check(lockstep_status status) {
    if (status == LOCKSTEP_OK)
        return;
    fprintf(stderr, "continue_text: %s\n", lockstep_last_error());
    MPI_Abort(MPI_COMM_WORLD, (int)status);
}

static int print_step(void *context, const lockstep_step *step) {
    (void)context;
    fwrite(step->text, 1, step->text_size, stdout);
    if (step->finish_reason)
        putchar('\n');
    return fflush(stdout) != 0;
}

int main(int argc, char **argv) {
    int provided, rank;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm ranks = MPI_COMM_WORLD;
    MPI_Comm_rank(ranks, &rank);
    const char *name = argc > 1 ? argv[1] : "builtin";
    const char *text = argc > 2 ? argv[2] : "Once upon a time";

    uint64_t seed = 42;
    lockstep_job_options options = {.size = sizeof options, .communicator = &ranks};
    lockstep_determinism exact = {.size = sizeof exact, .seed = &seed, .arithmetic = "ieee"};
    lockstep_job *job;
    lockstep_model *model;
    check(lockstep_job_open(&options, &job));
    check(lockstep_set_determinism(job, &exact, NULL));
    check(lockstep_model_open(job, name, NULL, &model));

    int32_t *ids;
    lockstep_request request = {.size = sizeof request, .max_new_tokens = 32, .temperature = 1};
    check(lockstep_tokenize(model, text, strlen(text), 0, &ids, &request.prompt_count));
    request.prompt = ids;
    if (rank == 0)
        fputs(text, stdout);
    check(lockstep_generate(model, &request, 1, rank == 0 ? print_step : NULL, NULL));

    lockstep_free(ids);
    lockstep_model_close(model);
    lockstep_job_close(job);
    MPI_Finalize();
    return 0;
}
