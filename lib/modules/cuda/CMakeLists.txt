# CMake before 3.27 cannot make a fat binary, so this reads its variable as it would.
set(targets "")
foreach(architecture IN LISTS CMAKE_CUDA_ARCHITECTURES)
  if(architecture STREQUAL "native")
    list(APPEND targets -arch=native)
    continue()
  endif()
  string(REGEX MATCH "^[^-]+" number ${architecture})
  if(NOT architecture MATCHES "-virtual$")
    list(APPEND targets -gencode=arch=compute_${number},code=sm_${number})
  endif()
  if(NOT architecture MATCHES "-real$")
    list(APPEND targets -gencode=arch=compute_${number},code=compute_${number})
  endif()
endforeach()

# Without --fmad=false, nvcc could round one expression differently in two kernels.
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(OUTPUT ${fatbin}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --fatbin ${targets} -std=c++20 --expt-relaxed-constexpr
    --fmad=false --ptxas-options=--warn-on-spills
    $<$<BOOL:${KVSAFE_WERROR}>:--Werror=all-warnings> -I${PROJECT_SOURCE_DIR}
    -MD -MF ${fatbin}.d -o ${fatbin} ${PROJECT_SOURCE_DIR}/kernels/cuda/kernels.cu
  DEPFILE ${fatbin}.d
  COMMAND_EXPAND_LISTS
  COMMENT "Compiling the CUDA kernels for ${CMAKE_CUDA_ARCHITECTURES}"
  VERBATIM)

kvsafe_module(cuda SOURCES driver.cc ${fatbin} USES CUDA::cuda_driver tl::expected)
target_include_directories(kvsafe_module_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(kvsafe_module_cuda PRIVATE KVSAFE_FATBIN="${fatbin}")
set_source_files_properties(driver.cc PROPERTIES OBJECT_DEPENDS ${fatbin})
# ccache cannot see that the file which the assembler includes has changed.
set_target_properties(kvsafe_module_cuda PROPERTIES UNITY_BUILD OFF CXX_COMPILER_LAUNCHER "")
