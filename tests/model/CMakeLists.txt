add_library(kvsafe_test_checkpoint STATIC ../support/checkpoint_writer.cc)
target_include_directories(kvsafe_test_checkpoint PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_test_checkpoint PUBLIC kvsafe_base)
