kvsafe_layer(decode
  SOURCES decode_scheduler.cc fleet.cc handoffs.cc preflight.cc sampler.cc
  USES kvsafe_serving
  PRIVATE kvsafe_kernels)
