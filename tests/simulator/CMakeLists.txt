# The target `simulated` builds the programs that use a GPU with the simulator in its place.
# docs/gpu.md says what that shows.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated)
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
add_compile_options(-fno-strict-aliasing)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-mavx2 -mfma) # or each fmaf would be a call
endif()
add_link_options(-fsanitize=address,undefined)

# The product opens these two by name, and then finds them loaded.
add_library(simulator SHARED block.cc card.cc memory.cc stream.cc tensor_cores.cc tma.cc)
target_link_libraries(simulator PRIVATE boost_context)
set_target_properties(simulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
add_library(simulated_cublas SHARED cublas.cc)
target_link_libraries(simulated_cublas PUBLIC simulator)
string(REGEX MATCH "^[0-9]+" cuda_major ${CMAKE_CUDA_COMPILER_VERSION})
set_target_properties(simulated_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION ${cuda_major})
set_source_files_properties(memory.cc tma.cc PROPERTIES COMPILE_OPTIONS -fsanitize=address)

# These objects hide those of the library.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(simulated_kernels OBJECT ${kernels})
target_include_directories(simulated_kernels BEFORE PRIVATE include)
target_compile_options(simulated_kernels PRIVATE
  -include ${CMAKE_CURRENT_SOURCE_DIR}/builtins.hh -O3 -g1 -fno-sanitize-recover=all
  -fsanitize=address,alignment,bounds,shift,integer-divide-by-zero,float-cast-overflow
  $<$<CXX_COMPILER_ID:GNU>:--param=asan-stack=0> -Wno-psabi
  -Wno-unknown-pragmas -Wno-sign-compare -Wno-shadow -Wno-sizeof-array-div)

add_library(test_library_on_gpu OBJECT test_library_on_gpu.cc)

add_custom_target(simulated)
foreach(program lockstep conformance multiply test_cuda_device test_library_on_gpu)
  add_executable(simulated_${program} $<TARGET_OBJECTS:${program}>)
  set_target_properties(simulated_${program} PROPERTIES OUTPUT_NAME ${program})
  target_link_options(simulated_${program} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(simulated_${program} PRIVATE
    simulated_kernels simulated_cublas lockstep_core)
  add_dependencies(simulated_${program} ${program})
  add_dependencies(simulated simulated_${program})
endforeach()
target_link_libraries(simulated_conformance PRIVATE conformance_cases)
target_link_libraries(simulated_test_cuda_device PRIVATE PkgConfig::cmocka)
target_link_libraries(simulated_test_library_on_gpu PRIVATE PkgConfig::cmocka)
target_sources(simulated_test_library_on_gpu PRIVATE $<TARGET_OBJECTS:lockstep_library>)
