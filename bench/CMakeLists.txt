target_sources(lockstep_core PRIVATE
  attention.c contest.c matmul.c operators.c providers.c table.c work.c)

if(LOCKSTEP_TESTS)
  add_executable(kernel_speed bandwidth.c kernel_speed.c)
  target_link_libraries(kernel_speed PRIVATE lockstep_core)
endif()
