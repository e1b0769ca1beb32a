kvsafe_test(base SOURCES thread_pool_test.cc USES kvsafe_base)
