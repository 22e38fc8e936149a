cmake_minimum_required(VERSION 3.16)
project(continue_text LANGUAGES C)

find_package(lockstep 0.1 REQUIRED)
find_package(MPI REQUIRED)

add_executable(continue_text continue_text.c)
target_link_libraries(continue_text PRIVATE lockstep::lockstep MPI::MPI_C)
