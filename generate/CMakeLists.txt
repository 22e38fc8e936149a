target_sources(lockstep_core PRIVATE
  engine.c engine_prepare.c logits_file.c pass_graph.c request_json.c result.c scheduler.c
  step_check.c transcript.c workload.c)
