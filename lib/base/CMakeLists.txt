kvsafe_layer(base
  SOURCES entropy.cc handle_table.cc hash.cc invariant.cc kernel_file.cc mapping.cc module.cc
    result.cc sized_struct.cc thread.cc thread_pool.cc utf8.cc
  USES fmt::fmt tl::expected Threads::Threads kvsafe_module_folder
  PRIVATE kvsafe_xxh3 ${CMAKE_DL_LIBS})
target_include_directories(kvsafe_base PUBLIC
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/lib)

# Apart from the rest, so that a test can link a hash of its own in place of the choice.
kvsafe_layer(xxh3 SOURCES xxh3_choice.cc)
target_include_directories(kvsafe_xxh3 PRIVATE ${PROJECT_SOURCE_DIR}/lib)

function(kvsafe_xxh3_table name)
  set(target kvsafe_xxh3_${name})
  add_library(${target} OBJECT xxh3.cc)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_include_directories(${target} SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
  target_compile_definitions(${target} PRIVATE KVSAFE_XXH3_TABLE=kXxh3${name})
  # Unoptimised or instrumented, it would slow every test.
  target_compile_options(${target} PRIVATE -O3 -fno-sanitize=all ${ARGN})
  target_sources(kvsafe_xxh3 PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

kvsafe_xxh3_table(Baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  kvsafe_xxh3_table(Avx2 -mavx2)
  kvsafe_xxh3_table(Avx512 -mavx512f
    # GCC 12 finds fault with its own intrinsics.
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()
