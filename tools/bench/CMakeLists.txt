# The programs that ./dev bench runs. They are built only on request, and never installed.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(kvsafe_bench_ceilings EXCLUDE_FROM_ALL ceilings.cc)
target_include_directories(kvsafe_bench_ceilings PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_bench_ceilings PRIVATE fmt::fmt hwy::hwy Threads::Threads)

add_executable(kvsafe_bench_scheduler EXCLUDE_FROM_ALL scheduler.cc)
target_link_libraries(kvsafe_bench_scheduler PRIVATE kvsafe_decode kvsafe_net)

add_executable(kvsafe_bench_sampling EXCLUDE_FROM_ALL sampling.cc)
target_link_libraries(kvsafe_bench_sampling PRIVATE kvsafe_decode)

add_executable(kvsafe_bench_ledger EXCLUDE_FROM_ALL ledger.cc)
target_include_directories(kvsafe_bench_ledger PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_bench_ledger PRIVATE kvsafe fmt::fmt)

add_executable(kvsafe_bench_transfer EXCLUDE_FROM_ALL transfer.cc)
target_include_directories(kvsafe_bench_transfer PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_bench_transfer PRIVATE kvsafe fmt::fmt)

add_executable(kvsafe_bench_transfer_ceilings EXCLUDE_FROM_ALL transfer_ceilings.cc)
target_include_directories(kvsafe_bench_transfer_ceilings PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_bench_transfer_ceilings PRIVATE
  kvsafe_base OpenSSL::Crypto PkgConfig::xxhash)
# xxHash's plain symbols use the baseline instruction set; on x86 these pick AVX2 or AVX-512.
include(CheckLibraryExists)
check_library_exists("${xxhash_LINK_LIBRARIES}" XXH3_64bits_dispatch "" KVSAFE_HAVE_XXH3_DISPATCH)
if(KVSAFE_HAVE_XXH3_DISPATCH)
  target_compile_definitions(kvsafe_bench_transfer_ceilings PRIVATE KVSAFE_HAVE_XXH3_DISPATCH)
endif()

add_executable(kvsafe_bench_verbs EXCLUDE_FROM_ALL verbs.cc)
target_link_libraries(kvsafe_bench_verbs PRIVATE kvsafe_carrier)

if(TARGET kvsafe_module_cuda)
  add_executable(kvsafe_bench_gpu EXCLUDE_FROM_ALL gpu.cc)
  target_link_libraries(kvsafe_bench_gpu PRIVATE kvsafe_runner CUDA::cuda_driver)
  add_dependencies(kvsafe_bench_gpu kvsafe_module_cuda)
endif()
