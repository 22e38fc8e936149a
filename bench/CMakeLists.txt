add_executable(kernel_speed bandwidth.c kernel_speed.c)
target_link_libraries(kernel_speed PRIVATE lockstep_core)
