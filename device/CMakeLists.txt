target_sources(lockstep_core PRIVATE cpu.c device.c system.c threads.c)
target_link_libraries(lockstep_core PUBLIC Threads::Threads)

if(LOCKSTEP_HAS_CUDA)
  target_sources(lockstep_core PRIVATE cuda.c)
  target_include_directories(lockstep_core SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
