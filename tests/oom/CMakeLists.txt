add_executable(oom_test interposers.cc kv_scenarios.cc main.cc serving_scenarios.cc trial.cc)
target_link_libraries(oom_test PRIVATE kvsafe kvsafe_test_allocator kvsafe_test_checkpoint
  kvsafe_test_toy OpenSSL::Crypto ${CMAKE_DL_LIBS})
target_compile_definitions(oom_test PRIVATE KVSAFE_HEADER="${PROJECT_SOURCE_DIR}/include/kvsafe.h")
if(KVSAFE_SANITIZE)
  target_compile_definitions(oom_test PRIVATE KVSAFE_SANITIZED)
endif()
if(KVSAFE_SANITIZE MATCHES "thread")
  target_compile_definitions(oom_test PRIVATE KVSAFE_THREAD_SANITIZED)
endif()
set_source_files_properties(interposers.cc PROPERTIES COMPILE_OPTIONS "-O2;-fvisibility=default")
set_target_properties(oom_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME oom.sweep COMMAND oom_test)
# It is the longest test, and its cost makes it start first.
set_tests_properties(oom.sweep PROPERTIES TIMEOUT 900 COST 100)
