kvsafe_test(sampler SOURCES sampler_test.cc ${PROJECT_SOURCE_DIR}/lib/decode/sampler.cc
  USES kvsafe_base kvsafe_kernels)
