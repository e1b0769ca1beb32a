kvsafe_layer(gpu
  SOURCES batch.cc device_memory.cc gpu.cc scratch.cc slot_jobs.cc tag_mirror.cc watcher.cc
  USES kvsafe_pool)
target_include_directories(kvsafe_gpu PUBLIC ${PROJECT_SOURCE_DIR})
