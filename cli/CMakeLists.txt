add_executable(lockstep
  accuracy.c bench.c command.c completion.c diff.c generate.c inference.c info.c main.c prompts.c
  replay.c score.c score_trainer.c suite.c tokenize.c train.c train_log.c)
target_link_libraries(lockstep PRIVATE lockstep_core)
set_source_files_properties(info.c PROPERTIES COMPILE_DEFINITIONS
  "LOCKSTEP_BUILD=\"${CMAKE_BUILD_TYPE}$<$<BOOL:${LOCKSTEP_SANITIZE}>: with sanitizers>\";LOCKSTEP_CUDA_VERSION=\"${CMAKE_CUDA_COMPILER_VERSION}\"")
add_custom_command(TARGET lockstep POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink lockstep $<TARGET_FILE_DIR:lockstep>/generate)
