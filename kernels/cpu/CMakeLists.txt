kvsafe_layer(kernels SOURCES kernels.cc packed_matrix.cc PRIVATE hwy::hwy)
target_include_directories(kvsafe_kernels PUBLIC ../..)
# An inner loop that straddles one more cache line than it must loses about 5%.
target_compile_options(kvsafe_kernels PRIVATE -falign-loops=64)
if(KVSAFE_SANITIZE MATCHES "address")
  # GCC 12 moves locals to a frame that it does not align for AVX-512, and then faults on them.
  target_compile_options(kvsafe_kernels PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:--param=asan-use-after-return=0>)
  # Tracking the scope of every vector takes several times as long as the rest of the compilation.
  target_compile_options(kvsafe_kernels PRIVATE -fno-sanitize-address-use-after-scope)
endif()
if(KVSAFE_SANITIZE MATCHES "thread|fuzzer")
  # These builds do not test the kernels, and each instruction set takes long to compile.
  target_compile_definitions(kvsafe_kernels PRIVATE "KVSAFE_UNWANTED_TARGETS=(HWY_AVX3|HWY_SSE4)")
endif()
