cmake_minimum_required(VERSION 3.25)
project(kvsafe VERSION 1.0.0 LANGUAGES C CXX
  DESCRIPTION "Safe disaggregated LLM inference behind a stable C ABI")

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8
    OR NOT CMAKE_C_BYTE_ORDER STREQUAL "LITTLE_ENDIAN")
  message(FATAL_ERROR "kvsafe needs 64-bit little-endian Linux. This build is for "
    "${CMAKE_SYSTEM_NAME}, with ${CMAKE_SIZEOF_VOID_P}-byte pointers and ${CMAKE_C_BYTE_ORDER}.")
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

include(cmake/options.cmake)
include(cmake/dependencies.cmake)
include(cmake/parts.cmake)
include(cmake/targets.cmake)
if(KVSAFE_INSTALL)
  # Its cache entries would also move what an enclosing project installs.
  include(GNUInstallDirs)
endif()

add_subdirectory(lib/modules)
if(KVSAFE_CORE)
  add_subdirectory(kernels/cpu)
  foreach(layer base request pool gpu net transfer carrier model runner serving prefill decode node
      abi)
    add_subdirectory(lib/${layer})
  endforeach()
  # Whatever links the core may load them.
  add_dependencies(kvsafe_carrier kvsafe_modules)
  add_subdirectory(tools)
  if(PROJECT_IS_TOP_LEVEL OR KVSAFE_TESTS)
    add_subdirectory(examples)
  endif()
endif()
if(KVSAFE_DOCS)
  include(cmake/docs.cmake)
endif()
if(KVSAFE_INSTALL)
  add_subdirectory(pkgconfig)
endif()
if(KVSAFE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
