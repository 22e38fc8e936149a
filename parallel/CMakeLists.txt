target_sources(lockstep_core PRIVATE
  agreement.c determinism.c fault.c group.c group_open.c guard.c mesh.c placement.c runtime.c
  shard_plan.c transport_mpi.c transport_nccl.c transport_shm.c watchdog.c world.c
  world_describe.c)
target_link_libraries(lockstep_core PUBLIC PkgConfig::mpi ${CMAKE_DL_LIBS})

# NCCL is loaded at run time; the build needs only its header.
if(LOCKSTEP_HAS_CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
if(LOCKSTEP_HAS_CUDA AND NCCL_INCLUDE_DIR)
  target_include_directories(lockstep_core SYSTEM PRIVATE
    ${NCCL_INCLUDE_DIR} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_definitions(lockstep_core PUBLIC LOCKSTEP_HAS_NCCL=1)
else()
  target_compile_definitions(lockstep_core PUBLIC LOCKSTEP_HAS_NCCL=0)
endif()
