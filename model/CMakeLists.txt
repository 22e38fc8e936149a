target_sources(lockstep_core PRIVATE
  activations.c checkpoint.c checkpoint_digest.c checkpoint_foreign.c config.c double_math.c family.c
  float8.c forward.c hub.c hub_blob.c hub_client.c hub_fetch.c job_config.c job_config_foreign.c
  kv_cache.c linear.c loader.c manifest.c model.c observer.c probe.c rope.c source.c tokenizer_files.c
  weight_layout.c weight_list.c)
target_link_libraries(lockstep_core PUBLIC PkgConfig::nettle)
embed_file(lockstep_core job_config_builtin assets/train.toml)
embed_file(lockstep_core source_builtin_weights assets/builtin.safetensors)
