target_sources(lockstep_core PRIVATE
  backward.c checkpoint_folder.c checkpoint_state.c corpus.c data.c documents.c job_checkpoints.c
  job_float8.c job_inputs.c job_prepare.c job_settings.c job_step.c metrics.c optimizer.c parameter_traffic.c
  parameters.c parameter_scales.c recorder.c state_rows.c trainer.c trainer_create.c)
target_link_libraries(lockstep_core PUBLIC Threads::Threads)
embed_file(lockstep_core corpus_grammar assets/stories.txt)

# For assets/rebuild_tokenizer.sh.
add_executable(print_corpus EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/assets/print_corpus.c)
target_link_libraries(print_corpus PRIVATE lockstep_core)
