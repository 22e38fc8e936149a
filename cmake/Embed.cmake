# embed_file(TARGET FUNCTION FILE) gives TARGET a function `Text FUNCTION(void)` that returns the
# bytes of FILE, a path from the repository's root. They are 64-byte aligned and a NUL follows them.
function(embed_file target function file)
  set(path ${PROJECT_SOURCE_DIR}/${file})
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.c)
  # A compiler cache cannot see through .incbin, so the source names the file's digest.
  file(SHA256 ${path} digest)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed.c.in ${source} @ONLY)
  target_sources(${target} PRIVATE ${source})
endfunction()
