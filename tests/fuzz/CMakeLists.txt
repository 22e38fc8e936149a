# Every build of the tests compiles the targets, so that they keep up with the code.
add_library(fuzz_targets OBJECT accuracy.c base.c jobs.c main.c models.c mutator.c)
target_link_libraries(fuzz_targets PUBLIC lockstep_core)

if(LOCKSTEP_FUZZ)
  add_executable(fuzz ${PROJECT_SOURCE_DIR}/cli/prompts.c)
  target_link_libraries(fuzz PRIVATE fuzz_targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzz lockstep) # which writes the seeds
endif()
