kvsafe_module(nccl SOURCES library.cc USES ${KVSAFE_NCCL_LIBRARY} CUDA::toolkit tl::expected)
target_include_directories(kvsafe_module_nccl PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(kvsafe_module_nccl SYSTEM PRIVATE ${KVSAFE_NCCL_INCLUDE_DIR})
