pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# Each unit/test_NAME.c is one cmocka program. Exit code 77 means that it cannot run here.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE lockstep_core PkgConfig::cmocka)
  target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/conformance/CMakeLists.txt)
  add_subdirectory(conformance)
endif()

# The end-to-end tests look for it beside the program.
add_library(trap MODULE e2e/trap.c)
target_link_libraries(trap PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(trap PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_subdirectory(fuzz)

# Calls the shared library as a user's program would. test_library.py runs it.
add_executable(library_user e2e/library_user.c)
target_link_libraries(library_user PRIVATE lockstep_library PkgConfig::cmocka PkgConfig::mpi m)

if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(simulator EXCLUDE_FROM_ALL)
endif()
