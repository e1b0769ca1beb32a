kvsafe_test(request SOURCES request_test.cc USES kvsafe_request)
