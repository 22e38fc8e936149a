target_sources(lockstep_core PRIVATE
  kernels.c reference/attention.c reference/reference.c reference/sample.c)
add_subdirectory(cuda)
