target_sources(lockstep_core PRIVATE
  activations.c checkpoint.c config.c double_math.c family.c forward.c hub.c kv_cache.c loader.c model.c
  job_config.c job_config_foreign.c manifest.c observer.c probe.c rope.c source.c tokenizer_files.c
  float8.c linear.c weight_layout.c weight_list.c)
embed_file(lockstep_core job_config_builtin assets/train.toml)
embed_file(lockstep_core source_builtin_weights assets/builtin.safetensors)
target_sources(lockstep_core PRIVATE hub_blob.c hub_client.c hub_fetch.c)
target_link_libraries(lockstep_core PUBLIC PkgConfig::nettle)
