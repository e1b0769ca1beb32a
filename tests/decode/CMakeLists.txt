kvsafe_test(sampler SOURCES sampler_test.cc USES kvsafe_decode)
