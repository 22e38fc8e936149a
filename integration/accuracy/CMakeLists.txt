target_sources(lockstep_core PRIVATE
  candidates.c check_files.c check_model.c collector.c expected.c fp64_pass.c outputs.c report.c
  rule.c tape.c)
