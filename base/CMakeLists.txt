target_sources(lockstep_core PRIVATE
  arena.c digest.c error.c files.c json_parse.cc json_write.c text.c toml_parse.cc value.c)
target_link_libraries(lockstep_core PUBLIC
  m simdjson::simdjson PkgConfig::toml PkgConfig::utf8proc PkgConfig::xxhash)
