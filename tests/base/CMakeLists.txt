kvsafe_test(base SOURCES mapping_test.cc thread_pool_test.cc USES kvsafe_base)
