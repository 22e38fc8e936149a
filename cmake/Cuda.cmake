# Sets LOCKSTEP_HAS_CUDA. enable_language() ends the configuration if nvcc does not work, as when it
# is too old for the host compiler, so nvcc is tried on a small file first.
function(find_cuda_problem problem)
  set(${problem} "" PARENT_SCOPE)
  if(NOT CMAKE_CUDA_COMPILER AND NOT "$ENV{CUDACXX}" STREQUAL "")
    set(CMAKE_CUDA_COMPILER $ENV{CUDACXX} CACHE FILEPATH "CUDA compiler" FORCE)
  endif()
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT CMAKE_CUDA_COMPILER)
    set(${problem} "nvcc was not found" PARENT_SCOPE)
    return()
  elseif(CMAKE_CUDA_COMPILER STREQUAL LOCKSTEP_WORKING_NVCC)
    return()
  endif()
  set(host ${CMAKE_CUDA_HOST_COMPILER} $ENV{CUDAHOSTCXX})
  list(TRANSFORM host PREPEND -ccbin=)
  file(WRITE ${PROJECT_BINARY_DIR}/cuda_probe.cu [[
#if __CUDACC_VER_MAJOR__ < 12
#error CUDA 12 or newer is needed
#endif
#include <cublas_v2.h>
int main() { return cudaDeviceSynchronize(); }
]])
  execute_process(
    COMMAND ${CMAKE_CUDA_COMPILER} ${host} -std=c++17 -arch=sm_90 cuda_probe.cu -o cuda_probe
    WORKING_DIRECTORY ${PROJECT_BINARY_DIR} RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE said)
  if(status EQUAL 0)
    set(LOCKSTEP_WORKING_NVCC ${CMAKE_CUDA_COMPILER} CACHE INTERNAL "")
  else()
    string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" reason "${said}")
    set(${problem} "${CMAKE_CUDA_COMPILER} does not work (${status}): ${reason}" PARENT_SCOPE)
  endif()
endfunction()

set(LOCKSTEP_HAS_CUDA OFF)
if(LOCKSTEP_CUDA)
  find_cuda_problem(cuda_problem)
  if(NOT cuda_problem)
    set(LOCKSTEP_HAS_CUDA ON)
  elseif(LOCKSTEP_CUDA STREQUAL "REQUIRED")
    message(FATAL_ERROR "LOCKSTEP_CUDA is REQUIRED, but ${cuda_problem}")
  else()
    message(NOTICE "Building without CUDA: ${cuda_problem}")
  endif()
endif()
add_compile_definitions(LOCKSTEP_HAS_CUDA=$<BOOL:${LOCKSTEP_HAS_CUDA}>)

if(LOCKSTEP_HAS_CUDA)
  # Machine code for Hopper; the driver compiles the PTX for any other card from Ampere on.
  set(CMAKE_CUDA_ARCHITECTURES 80-virtual 90-real CACHE STRING "CUDA architectures")
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  set(cuda_flags --fmad=false -Xcompiler=-ffp-contract=off,-Wall,-Wextra)
  if(LOCKSTEP_WERROR)
    list(APPEND cuda_flags --Werror=all-warnings -Xcompiler=-Werror)
  endif()
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
endif()
