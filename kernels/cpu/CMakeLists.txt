# Compiles this folder for one instruction set, given its vector header and then its flags.
function(add_cpu_kernels name header)
  set(sources attention.c attention_backward.c elementwise.c float8.c matmul.c open.c pack.c
              product.c random.c sample.c tensor_core.c training.c transpose.c)
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  add_library(kernels_${name} OBJECT ${sources})
  target_include_directories(kernels_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(kernels_${name} PRIVATE VECTOR_HEADER="${header}")
  # Line numbers serve a sanitizer's report, and tracking variables through the tiles is slow.
  target_compile_options(kernels_${name} PRIVATE ${ARGN} $<$<BOOL:${LOCKSTEP_SANITIZE}>:-g1>)
  if(LOCKSTEP_FUZZ) # kernels read no input, and instrumenting them is slow
    target_compile_options(kernels_${name} PRIVATE -g0 -fno-sanitize=all)
  endif()
  target_sources(lockstep_core PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()
