if(LOCKSTEP_HAS_CUDA)
  target_sources(lockstep_core PRIVATE
    attention_backward.cu attention_rows.cu attention_tiles.cu cublas.cu elementwise.cu float8.cu
    matmul_strips.cu matmul_tiles.cu norm.cu open.cu sample.cu training_cells.cu training_sums.cu
    tensor_attention.cu tensor_attention_backward.cu tensor_matmul.cu weight_gradient.cu)
  target_link_libraries(lockstep_core PUBLIC ${CMAKE_DL_LIBS})
endif()
