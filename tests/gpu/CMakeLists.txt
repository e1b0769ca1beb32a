add_custom_target(kvsafe_doubles)
if(NOT TARGET kvsafe_module_cuda)
  return()
elseif(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(STATUS "Leaving out the GPU tests: their emulator needs x86-64")
  return()
endif()
add_subdirectory(doubles)

add_library(kvsafe_test_gpu STATIC driver.cc)
target_include_directories(kvsafe_test_gpu PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_test_gpu PUBLIC CUDA::toolkit ${CMAKE_DL_LIBS})

add_library(kvsafe_gpu_tests OBJECT
  allocation_test.cc attention_test.cc batch_test.cc lifetime_test.cc multiply_test.cc
  pages_test.cc sampling_test.cc serving_test.cc)
target_link_libraries(kvsafe_gpu_tests PUBLIC
  kvsafe_runner kvsafe_test_checkpoint kvsafe_test_gpu kvsafe_test_host)

add_library(kvsafe_gpu_transports_tests OBJECT picked_batch_test.cc transports.cc)
target_link_libraries(kvsafe_gpu_transports_tests PUBLIC kvsafe_test_conformance kvsafe_test_gpu)

set(gpu_parts kvsafe_gpu_tests kvsafe_test_allocator)
set(gpu_transports_parts kvsafe_gpu_transports_tests kvsafe_test_conformance kvsafe_test_embedding)
set(doubles kvsafe_double_cuda $<TARGET_NAME_IF_EXISTS:kvsafe_double_nccl>)
# The modules find a library that is already loaded, whether or not the tests call it.
add_link_options(LINKER:--no-as-needed)
kvsafe_test(gpu USES ${gpu_parts} ${doubles})
kvsafe_test(gpu_transports USES ${gpu_transports_parts} ${doubles})

# The same, for a real GPU.
foreach(name gpu gpu_transports)
  add_executable(${name}_real EXCLUDE_FROM_ALL)
  target_link_libraries(${name}_real PRIVATE ${${name}_parts} CUDA::cuda_driver GTest::gtest_main)
  set_target_properties(${name}_real PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
