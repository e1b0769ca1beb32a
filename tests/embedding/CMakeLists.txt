# The KV layer under another engine. These run in the conformance suite's programs, and so on the
# CPU and on a GPU.
add_library(kvsafe_test_embedding OBJECT
  guest.cc handoff.cc layouts_test.cc picking_test.cc sglang_test.cc step_test.cc
  ../scenarios/ranks_test.cc)
target_link_libraries(kvsafe_test_embedding PUBLIC kvsafe_test_conformance)
