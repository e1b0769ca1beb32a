kvsafe_layer(kernels SOURCES kernels.cc packed_matrix.cc PRIVATE hwy::hwy)
target_include_directories(kvsafe_kernels PUBLIC ${PROJECT_SOURCE_DIR})
