add_executable(simulate
  blueprint.cc datacentre.cc device.cc faulty_carriers.cc faulty_sender.cc main.cc page_checker.cc
  preflight_watch.cc process.cc request_watch.cc run.cc simulation.cc totals.cc watch.cc)
target_link_libraries(simulate PRIVATE kvsafe_test_sim kvsafe_test_allocator)
target_compile_options(simulate PRIVATE -O1)
set_target_properties(simulate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

set(seeds 50)
if(KVSAFE_SANITIZE)
  set(seeds 15)
endif()
add_test(NAME sim.seeds COMMAND simulate --seeds ${seeds} --jobs 1)
set_tests_properties(sim.seeds PROPERTIES TIMEOUT 900 COST 50)
add_test(NAME sim.fleet COMMAND simulate --fleet 6 --seed 1 --jobs 1)
add_test(NAME sim.replays COMMAND ${CMAKE_COMMAND} -DSIMULATE=$<TARGET_FILE:simulate>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/check_replay.cmake)
