# The target `kvsafe` is the library. The command sees its public header and nothing else of it.
add_library(kvsafe_cli STATIC
  check_report.cc command_line.cc console.cc doctor.cc encoder.cc generate.cc line_reader.cc
  lists.cc monitor.cc node.cc plan.cc prefill.cc preflight.cc printer.cc purge.cc reply.cc
  request.cc size.cc stop_signal.cc window.cc)
target_include_directories(kvsafe_cli PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_cli
  PUBLIC kvsafe fmt::fmt PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads)

add_executable(kvsafe_command main.cc)
target_link_libraries(kvsafe_command PRIVATE kvsafe_cli)
set_target_properties(kvsafe_command PROPERTIES OUTPUT_NAME kvsafe)

if(KVSAFE_MANUAL)
  add_executable(kvsafe_manual_writer manual/completion.cc manual/main.cc manual/man_pages.cc)
  target_link_libraries(kvsafe_manual_writer PRIVATE kvsafe_cli)
  # It runs once, and so is not worth optimising.
  target_compile_options(kvsafe_manual_writer PRIVATE -O0)
  set_target_properties(kvsafe_manual_writer PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

  # A packager may have turned run paths off.
  set(manual ${PROJECT_BINARY_DIR}/manual)
  add_custom_command(OUTPUT ${manual}/man1/kvsafe.1
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${manual}
    COMMAND ${CMAKE_COMMAND} -E env
      --modify LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:kvsafe>
      ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:kvsafe_manual_writer> ${manual}
    DEPENDS kvsafe_manual_writer
    COMMENT "Writing the man pages and shell completion"
    VERBATIM)
  add_custom_target(kvsafe_manual DEPENDS ${manual}/man1/kvsafe.1)
  add_dependencies(kvsafe_command kvsafe_manual)
endif()
