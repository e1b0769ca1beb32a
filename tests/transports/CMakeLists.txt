add_library(kvsafe_test_engine STATIC engine.cc)
target_link_libraries(kvsafe_test_engine PUBLIC kvsafe_test_host)
# Its loops visit every word of a pool.
target_compile_options(kvsafe_test_engine PRIVATE -O2)

add_library(kvsafe_test_conformance OBJECT delivery_test.cc interruption_test.cc rig.cc)
target_link_libraries(kvsafe_test_conformance PUBLIC kvsafe_test_engine kvsafe_test_peer)

kvsafe_test(transports SOURCES choice_test.cc host_platform.cc
  USES kvsafe_test_conformance kvsafe_test_embedding)
