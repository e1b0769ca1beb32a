kvsafe_module(verbs
  SOURCES device.cc queue_pair.cc stack.cc
  USES PkgConfig::kvsafe_rdma tl::expected)
