if(LOCKSTEP_HAS_CUDA)
  target_sources(lockstep_core PRIVATE
    attention_backward.cu attention_rows.cu attention_tiles.cu boxes.cu cublas.cu elementwise.cu
    float8.cu matmul_strips.cu matmul_tiles.cu norm.cu open.cu sample.cu training_cells.cu
    training_sums.cu tensor_matmul.cu weight_gradient.cu $<TARGET_OBJECTS:kernels_hopper>)
  # wgmma exists only on sm_90a, a name that CMake 3.25 does not know.
  add_library(kernels_hopper OBJECT group_matmul.cu tensor_attention.cu tensor_attention_backward.cu)
  target_include_directories(kernels_hopper PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(kernels_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(kernels_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  target_link_libraries(lockstep_core PUBLIC ${CMAKE_DL_LIBS})
endif()
