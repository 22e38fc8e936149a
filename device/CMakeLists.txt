target_sources(lockstep_core PRIVATE cpu.c device.c system.c threads.c)
target_link_libraries(lockstep_core PUBLIC OpenMP::OpenMP_C)
