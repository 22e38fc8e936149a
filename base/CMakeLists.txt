target_sources(lockstep_core PRIVATE
  arena.c digest.c error.c files.c files_text.c http.c json_parse.cc json_syntax.c json_write.c
  options.c progress.c safetensors.c text.c toml_parse.cc trace.c value.c)
target_compile_definitions(lockstep_core PUBLIC LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_include_directories(lockstep_core SYSTEM PRIVATE ${curl_INCLUDE_DIRS})
target_link_libraries(lockstep_core PUBLIC
  m simdjson::simdjson PkgConfig::toml PkgConfig::utf8proc PkgConfig::xxhash ${CMAKE_DL_LIBS})
