add_executable(conformance
  main.c digests.c trial.c values.c attention.c elementwise.c float8.c matrices.c sample.c
  training_attention.c training_matrices.c training_rows.c)
target_link_libraries(conformance PRIVATE lockstep_core)
target_compile_definitions(conformance PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_executable(multiply multiply.c)
target_link_libraries(multiply PRIVATE lockstep_core)
foreach(backend avx2 avx512 neon cuda cublas)
  add_test(NAME conformance_${backend} COMMAND conformance ${backend})
  set_tests_properties(conformance_${backend} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
add_custom_target(digests COMMAND conformance auto --write-digests USES_TERMINAL)
