target_sources(lockstep_core PRIVATE
  activations.c checkpoint.c config.c double_math.c forward.c hub.c kv_cache.c loader.c model.c
  probe.c rope.c source.c weight_list.c)
