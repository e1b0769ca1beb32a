kvsafe_test(abi
  SOURCES bad_input_test.cc kv_test.cc mask_test.cc operations_test.cc plan_test.cc
    preflight_test.cc sampling_test.cc serving_test.cc
  USES kvsafe_test_host kvsafe_test_checkpoint kvsafe_base)

add_test(NAME abi.exports COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF}
  -DLIBRARY=$<TARGET_FILE:kvsafe> -DHEADER=${PROJECT_SOURCE_DIR}/include/kvsafe.h
  -P ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.cmake)

set(scratch ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME abi.guard_engine COMMAND guard_engine)
add_test(NAME abi.move_pages COMMAND move_pages)

# ThreadSanitizer starts a thread of its own, which this test would count as one that we left.
if(NOT KVSAFE_SANITIZE MATCHES "thread")
  add_executable(make_checkpoint make_checkpoint.cc)
  target_link_libraries(make_checkpoint PRIVATE kvsafe_test_checkpoint)

  # Always under AddressSanitizer, whose leak check sees the library's allocations in any build.
  add_executable(dlopen_test dlopen_test.c)
  target_include_directories(dlopen_test PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(dlopen_test PRIVATE -fsanitize=address)
  target_link_options(dlopen_test PRIVATE -fsanitize=address)
  target_link_libraries(dlopen_test PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(dlopen_test kvsafe make_checkpoint)
  set_target_properties(make_checkpoint dlopen_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

  add_test(NAME abi.dlopen_model COMMAND make_checkpoint ${scratch}/model)
  add_test(NAME abi.dlopen COMMAND dlopen_test $<TARGET_FILE:kvsafe> ${scratch}/model cpu)
  set_tests_properties(abi.dlopen_model PROPERTIES FIXTURES_SETUP dlopen_model)
  set_tests_properties(abi.dlopen PROPERTIES FIXTURES_REQUIRED dlopen_model TIMEOUT 300)
  if(TARGET kvsafe_double_cuda)
    add_test(NAME abi.dlopen_gpu COMMAND dlopen_test $<TARGET_FILE:kvsafe> ${scratch}/model cuda:0)
    set_tests_properties(abi.dlopen_gpu PROPERTIES FIXTURES_REQUIRED dlopen_model TIMEOUT 300
      ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=set:$<TARGET_FILE_DIR:kvsafe_double_cuda>)
  endif()
endif()
