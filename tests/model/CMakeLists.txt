add_library(kvsafe_test_checkpoint STATIC ../support/checkpoint_writer.cc)
target_include_directories(kvsafe_test_checkpoint PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_test_checkpoint PUBLIC kvsafe_base)

kvsafe_test(model
  SOURCES bad_checkpoint_test.cc checkpoint_test.cc text_stream_test.cc tokenizer_test.cc
  USES kvsafe_model kvsafe_test_checkpoint nlohmann_json::nlohmann_json)
