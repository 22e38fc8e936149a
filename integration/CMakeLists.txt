target_sources(lockstep_core PRIVATE
  built_in.c chain.c charts.c compare.c compare_write.c diagnose.c elements.c escape.c folders.c
  foreign_logprobs.c gaps.c golden.c launch.c needs.c process.c record_table.c replay.c
  report_data.c report_html.c report_text.c runner.c stored_result.c suite.c trace_reader.c
  verdict.c)
add_subdirectory(accuracy)
embed_file(lockstep_core report_style integration/report.css)

# The built-in suites, with their goldens and inputs.
set(suites ${CMAKE_CURRENT_SOURCE_DIR}/suites)
file(GLOB_RECURSE suite_files CONFIGURE_DEPENDS RELATIVE ${suites} ${suites}/*)
foreach(file ${suite_files})
  string(MAKE_C_IDENTIFIER "suites/${file}" function)
  embed_file(lockstep_core ${function} integration/suites/${file})
  string(APPEND declarations "Text ${function}(void);\n")
  string(APPEND entries "    {\"${file}\", ${function}},\n")
endforeach()
configure_file(built_in_files.c.in built_in_files.c @ONLY)
target_sources(lockstep_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/built_in_files.c)
