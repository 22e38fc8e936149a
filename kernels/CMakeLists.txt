target_sources(lockstep_core PRIVATE
  autotune.c kernels.c reference/attention.c reference/reference.c reference/sample.c
  reference/attention_backward.c reference/training.c reference/float8.c)
add_subdirectory(cuda)
add_subdirectory(cpu)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_subdirectory(x86)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  add_subdirectory(arm)
endif()
