cmake_minimum_required(VERSION 3.25)
project(lockstep VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Distributed text generation that checks every rank")

set(LOCKSTEP_CUDA ON CACHE STRING "The CUDA back end: ON (if nvcc works), OFF or REQUIRED")
option(LOCKSTEP_TESTS "Build the tests and benchmarks" OFF)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
option(LOCKSTEP_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(LOCKSTEP_FUZZ "Build the fuzzer, with those sanitizers; needs clang" OFF)

include(cmake/Compilers.cmake)
include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)

# Each folder adds its own sources to this library.
add_library(lockstep_core STATIC)
target_include_directories(lockstep_core PUBLIC ${PROJECT_SOURCE_DIR})
foreach(folder base device kernels tokenizer parallel model generate train api integration bench cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
include(cmake/Install.cmake)

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
