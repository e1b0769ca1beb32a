kvsafe_test(abi
  SOURCES bad_input_test.cc kv_test.cc mask_test.cc operations_test.cc plan_test.cc
    preflight_test.cc sampling_test.cc serving_test.cc
  USES kvsafe_test_host kvsafe_test_checkpoint kvsafe_base)

add_test(NAME abi.guard_engine COMMAND guard_engine)
add_test(NAME abi.move_pages COMMAND move_pages)
