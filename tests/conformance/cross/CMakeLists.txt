# The kernels and their conformance test alone, for a cross compiler that has no libraries but its
# own. scripts/test_arm64.sh builds this.
cmake_minimum_required(VERSION 3.25)
project(conformance LANGUAGES C)

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
include(${PROJECT_SOURCE_DIR}/cmake/Compilers.cmake)
find_package(Threads REQUIRED)

set(sources arena.c digest.c error.c progress.c)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/base/)
add_library(lockstep_core STATIC ${sources})
target_include_directories(lockstep_core PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(lockstep_core PRIVATE XXH_INLINE_ALL) # the host's header is enough
target_link_libraries(lockstep_core PUBLIC m -static)

enable_testing()
foreach(folder device kernels tests/conformance)
  add_subdirectory(${PROJECT_SOURCE_DIR}/${folder} ${folder})
endforeach()
