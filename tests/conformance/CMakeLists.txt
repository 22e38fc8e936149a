add_library(conformance_cases OBJECT
  main.c digests.c trial.c values.c attention.c elementwise.c float8.c matrices.c sample.c
  training_attention.c training_matrices.c training_rows.c)
target_link_libraries(conformance_cases PRIVATE lockstep_core)
target_compile_definitions(conformance_cases PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_executable(conformance $<TARGET_OBJECTS:conformance_cases>)
target_link_libraries(conformance PRIVATE lockstep_core)
add_executable(multiply multiply.c)
target_link_libraries(multiply PRIVATE lockstep_core)
foreach(backend avx2 avx512 avx512bf16 neon cuda cuda-sm90 cublas)
  add_test(NAME conformance_${backend} COMMAND conformance ${backend})
  set_tests_properties(conformance_${backend} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
add_custom_target(digests COMMAND conformance auto --write-digests USES_TERMINAL)

# avx512bf16 on a processor that has only AVX-512. These objects hide those of the library.
if(TARGET kernels_avx512bf16)
  add_library(emulated_product OBJECT ${PROJECT_SOURCE_DIR}/kernels/cpu/product.c)
  target_include_directories(emulated_product PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(emulated_product PRIVATE
    VECTOR_HEADER="tests/conformance/emulated_bf16.h")
  target_compile_options(emulated_product PRIVATE
    $<TARGET_PROPERTY:kernels_avx512bf16,COMPILE_OPTIONS>)
  add_executable(conformance_emulated emulated_bf16.c)
  target_link_libraries(conformance_emulated PRIVATE conformance_cases emulated_product lockstep_core)
  add_test(NAME conformance_emulated COMMAND conformance_emulated avx512bf16 --alone --small)
  add_test(NAME conformance_emulated_wrongly COMMAND conformance_emulated avx512bf16 add_conforms)
  set_tests_properties(conformance_emulated conformance_emulated_wrongly PROPERTIES
    SKIP_RETURN_CODE 77)
  set_tests_properties(conformance_emulated_wrongly PROPERTIES
    ENVIRONMENT EMULATE_WRONG_ORDER=1 PASS_REGULAR_EXPRESSION "vdpbf16ps does not give")
endif()
