# What every later release must keep; see docs/compatibility.md. `./dev abi` and
# tests/python/test_compat_*.py have the rest.

include(grown.cmake)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(scratch ${CMAKE_CURRENT_BINARY_DIR})

# compat_program(<name> <source>... USES <library>...)
function(compat_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  add_executable(compat_${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(compat_${name} PRIVATE ${arg_USES})
  target_compile_definitions(compat_${name} PRIVATE $<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
  set_target_properties(compat_${name} PROPERTIES OUTPUT_NAME ${name} UNITY_BUILD OFF)
endfunction()

function(compat_test name)
  add_test(NAME compat.${name} COMMAND ${ARGN})
  set_tests_properties(compat.${name} PROPERTIES TIMEOUT 300)
endfunction()

# As -rdynamic does.
function(compat_export_all name)
  set_target_properties(compat_${name} PROPERTIES ENABLE_EXPORTS ON
    CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)
endfunction()

# ---- Programs of other releases ------------------------------------------------------------------

compat_program(program 1.0/program.c USES kvsafe)
compat_test(program_of_1_0 compat_program ${scratch}/program)

compat_program(values 1.0/values.c USES kvsafe)
compat_test(values_of_1_0 compat_values)

compat_program(grown_program 1.0/program.c USES kvsafe)
compat_program(newer_structs newer_structs.c USES kvsafe)
foreach(name grown_program newer_structs)
  target_compile_options(compat_${name} PRIVATE "SHELL:-include ${grown_header}")
  set_target_properties(compat_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()
compat_test(longer_structs compat_grown_program ${scratch}/grown_program)
compat_test(newer_fields compat_newer_structs ${scratch}/newer_structs.key)

# ---- The library as a guest ----------------------------------------------------------------------

compat_program(make_checkpoint make_checkpoint.cc USES kvsafe_test_checkpoint)
compat_test(dlopen_model compat_make_checkpoint ${scratch}/model)
set_tests_properties(compat.dlopen_model PROPERTIES FIXTURES_SETUP compat_model)

add_library(compat_guest STATIC guest.c)
target_include_directories(compat_guest PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(compat_guest PRIVATE _GNU_SOURCE)
target_link_libraries(compat_guest PUBLIC ${CMAKE_DL_LIBS} Threads::Threads)
add_dependencies(compat_guest kvsafe)

# compat_guest_test(<name> <program> [<argument>...])
function(compat_guest_test name program)
  compat_test(${name} compat_${program} $<TARGET_FILE:kvsafe> ${scratch}/model
    ${scratch}/${name}.key ${ARGN})
  set_tests_properties(compat.${name} PROPERTIES FIXTURES_REQUIRED compat_model)
endfunction()

# Always under AddressSanitizer, whose leak check sees the library's allocations in any build.
compat_program(dlopen_asan dlopen_test.c USES compat_guest)
target_compile_options(compat_dlopen_asan PRIVATE -fsanitize=address)
target_link_options(compat_dlopen_asan PRIVATE -fsanitize=address)
compat_guest_test(dlopen dlopen_asan cpu 4)
if(TARGET kvsafe_double_cuda)
  compat_guest_test(dlopen_gpu dlopen_asan cuda:0 2)
  set_tests_properties(compat.dlopen_gpu PROPERTIES
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=set:$<TARGET_FILE_DIR:kvsafe_double_cuda>)
endif()

# A sanitizer adds nothing to the rest, or has threads, mappings and locks that would spoil it.
if(KVSAFE_SANITIZE)
  return()
endif()

compat_program(dlopen dlopen_test.c USES compat_guest)
compat_guest_test(thousand_loads dlopen cpu 1000)
# Without the C library's caches, what is left can be counted exactly.
string(JOIN : no_caches
  glibc.malloc.arena_max=1 glibc.malloc.tcache_count=0 glibc.pthread.stack_cache_size=0)
set_tests_properties(compat.thousand_loads PROPERTIES COST 50
  ENVIRONMENT GLIBC_TUNABLES=${no_caches})

compat_program(fork fork_test.c USES compat_guest)
compat_guest_test(fork fork)

add_library(compat_early_handle SHARED early_handle.c)
target_link_libraries(compat_early_handle PRIVATE kvsafe)
compat_program(exit exit_test.c USES compat_guest compat_early_handle)
compat_guest_test(exit exit)

compat_program(asio_host asio_host.cc USES compat_guest)
target_include_directories(compat_asio_host SYSTEM PRIVATE ${KVSAFE_ASIO_INCLUDE_DIR})
compat_export_all(asio_host)
compat_guest_test(host_with_asio asio_host)

compat_program(xxhash_host 1.0/values.c xxhash_host.c USES kvsafe)
compat_export_all(xxhash_host)
compat_test(host_with_xxhash compat_xxhash_host)

function(compat_openssl_test kind)
  compat_program(openssl_${kind} openssl_host.c USES compat_guest ${ARGN})
  compat_guest_test(host_with_openssl_${kind} openssl_${kind} ${kind})
  set_tests_properties(compat.host_with_openssl_${kind} PROPERTIES
    ENVIRONMENT OPENSSL_CONF=${CMAKE_CURRENT_SOURCE_DIR}/openssl.cnf)
endfunction()

compat_openssl_test(shared OpenSSL::SSL)
find_library(KVSAFE_STATIC_SSL libssl.a)
find_library(KVSAFE_STATIC_CRYPTO libcrypto.a)
if(KVSAFE_STATIC_SSL AND KVSAFE_STATIC_CRYPTO)
  compat_openssl_test(own ${KVSAFE_STATIC_SSL} ${KVSAFE_STATIC_CRYPTO})
  compat_openssl_test(own-exported ${KVSAFE_STATIC_SSL} ${KVSAFE_STATIC_CRYPTO})
  compat_export_all(openssl_own-exported)
elseif(DEFINED ENV{CI})
  message(FATAL_ERROR "the tests need OpenSSL's static libraries")
else()
  message(STATUS "Not testing a host with its own OpenSSL, for want of its static libraries")
endif()

# ---- Shorter structs, the wire, and abidiff ------------------------------------------------------

kvsafe_grown_library(compat_grown)
compat_program(program_for_grown 1.0/program.c USES compat_grown)
compat_test(shorter_structs compat_program_for_grown ${scratch}/program_for_grown grown)

kvsafe_test(compat SOURCES verbs_wire_test.cc USES kvsafe_carrier)
compat_program(peer 1.0/peer.c USES kvsafe)

# abidiff reads the types from the entry points' debug information, which changes no code.
# A packager's own flags are left alone, so that the library is the same with and without tests.
if(NOT CMAKE_CXX_FLAGS MATCHES "(^| )-g")
  target_compile_options(kvsafe PRIVATE -g $<$<CXX_COMPILER_ID:GNU>:-fno-var-tracking>)
endif()
