add_library(lockstep_library SHARED generate.c job.c model.c text.c)
target_include_directories(lockstep_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(lockstep_library PRIVATE lockstep_core)
set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/lockstep.map)
target_link_options(lockstep_library PRIVATE LINKER:--version-script=${symbols})
# The interface only grows, so the SOVERSION never changes.
set_target_properties(lockstep_library PROPERTIES
  OUTPUT_NAME lockstep EXPORT_NAME lockstep VERSION ${PROJECT_VERSION} SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${symbols})
