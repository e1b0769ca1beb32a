# What each optional part needs. From here on, KVSAFE_<name> is true only if the part is built.

if(KVSAFE_CUDA)
  find_package(CUDAToolkit 12.8 QUIET)
endif()
kvsafe_part_needs(CUDA "CUDA Toolkit 12.8 or later, with nvcc on PATH or under CUDAToolkit_ROOT"
  CUDAToolkit_FOUND AND TARGET CUDA::cuda_driver)
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real 100)
endif()
foreach(architecture IN LISTS CMAKE_CUDA_ARCHITECTURES)
  kvsafe_part_needs(CUDA
    "native or numbers from 80 up in CMAKE_CUDA_ARCHITECTURES, which has ${architecture}"
    architecture MATCHES "^(native|([89]|[1-9][0-9])[0-9][af]?(-real|-virtual)?)$")
endforeach()

kvsafe_part_needs(NCCL "the CUDA module" KVSAFE_CUDA)
if(KVSAFE_NCCL)
  get_target_property(driver CUDA::cuda_driver IMPORTED_LOCATION)
  cmake_path(GET driver PARENT_PATH stubs)
  find_path(KVSAFE_NCCL_INCLUDE_DIR nccl.h HINTS ${stubs}/../../include)
  find_library(KVSAFE_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${stubs}/..)
endif()
kvsafe_part_needs(NCCL "nccl.h and libnccl, with the toolkit or under CMAKE_PREFIX_PATH"
  KVSAFE_NCCL_INCLUDE_DIR AND KVSAFE_NCCL_LIBRARY)

if(KVSAFE_VERBS)
  # These are the versions in rdma-core 35.
  pkg_check_modules(kvsafe_rdma QUIET IMPORTED_TARGET libibverbs>=1.13.35 librdmacm>=1.3.35)
endif()
kvsafe_part_needs(VERBS "rdma-core 35 or later (libibverbs-dev and librdmacm-dev)"
  kvsafe_rdma_FOUND)

kvsafe_part_needs(COMMAND "the library (KVSAFE_CORE)" KVSAFE_CORE)
if(KVSAFE_COMMAND)
  find_package(CLI11 2 QUIET)
endif()
kvsafe_part_needs(COMMAND "CLI11 2 (libcli11-dev)" CLI11_FOUND)

kvsafe_part_needs(MANUAL "the command" KVSAFE_COMMAND)
kvsafe_part_needs(MANUAL "a CMAKE_CROSSCOMPILING_EMULATOR to run their generator"
  NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)

if(KVSAFE_DOCS)
  find_package(Doxygen 1.9 QUIET)
endif()
kvsafe_part_needs(DOCS "Doxygen 1.9 or later" DOXYGEN_FOUND)

kvsafe_part_needs(TESTS "the library (KVSAFE_CORE)" KVSAFE_CORE)
if(KVSAFE_TESTS)
  find_package(GTest QUIET)
endif()
kvsafe_part_needs(TESTS "GoogleTest and GoogleMock (libgmock-dev)" TARGET GTest::gmock)
