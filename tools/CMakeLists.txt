# The target `kvsafe` is the library. The command sees its public header and nothing else of it.
add_executable(kvsafe_command
  kvsafe/check_report.cc kvsafe/command_line.cc kvsafe/console.cc kvsafe/doctor.cc
  kvsafe/encoder.cc kvsafe/generate.cc kvsafe/line_reader.cc kvsafe/lists.cc kvsafe/main.cc
  kvsafe/monitor.cc kvsafe/node.cc kvsafe/plan.cc kvsafe/prefill.cc kvsafe/preflight.cc
  kvsafe/printer.cc kvsafe/purge.cc kvsafe/reply.cc kvsafe/request.cc kvsafe/size.cc
  kvsafe/stop_signal.cc kvsafe/window.cc)
set_target_properties(kvsafe_command PROPERTIES OUTPUT_NAME kvsafe)
if(KVSAFE_SANITIZE)
  # No test of those builds runs it, and it is slow to compile.
  set_target_properties(kvsafe_command PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
target_include_directories(kvsafe_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_command PRIVATE
  kvsafe CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

add_subdirectory(bench)
