# How every target of this project is compiled.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(CMAKE_CONFIGURATION_TYPES)
  # Left to CMake, this folder would come between the modules and theirs.
  string(APPEND CMAKE_LIBRARY_OUTPUT_DIRECTORY /$<CONFIG>)
endif()
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Contraction would let the compiler round one expression differently in two copies of a loop.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers
  -ffp-contract=off)
if(KVSAFE_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_UNITY_BUILD)
  # GCC takes a source file that is included for a header.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()
if(KVSAFE_SANITIZE)
  add_compile_options(-fsanitize=${KVSAFE_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  # Instrumentation makes GCC report the inactive side of every Result as uninitialised.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${KVSAFE_SANITIZE})
endif()
if(KVSAFE_SANITIZE MATCHES "address")
  # These checks double the code, and AddressSanitizer reports nearly all that they would.
  add_compile_options(-fno-sanitize=null,object-size,vptr)
endif()
if(KVSAFE_SANITIZE MATCHES "fuzzer")
  set(KVSAFE_FUZZ ON)
  add_compile_options(-fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/fuzz_ignorelist.txt)
elseif(KVSAFE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # Tests replace operator new and pthread_create, which a static runtime would define beside them.
  add_link_options(-shared-libsan -frtlib-add-rpath)
  # That last option misses Debian's folder.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-resource-dir
    OUTPUT_VARIABLE resources OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_link_options(LINKER:-rpath,${resources}/lib/linux)
endif()

# kvsafe_layer(<name> SOURCES ... [USES ...] [PRIVATE ...])
# One folder of the library, as the static library kvsafe_<name>.
function(kvsafe_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;PRIVATE")
  add_library(kvsafe_${name} STATIC ${arg_SOURCES})
  target_link_libraries(kvsafe_${name} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATE})
endfunction()

add_custom_target(kvsafe_schemas)

# Compiles a FlatBuffers schema of the current folder into <folder>/<schema>_generated.h.
function(kvsafe_schema target schema)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  set(root ${PROJECT_BINARY_DIR}/generated)
  set(header ${root}/${folder}/${schema}_generated.h)
  add_custom_command(OUTPUT ${header}
    COMMAND flatbuffers::flatc --cpp --scoped-enums -o ${root}/${folder}
      ${CMAKE_CURRENT_SOURCE_DIR}/${schema}.fbs
    DEPENDS ${schema}.fbs)
  add_custom_target(${target}_${schema}_schema DEPENDS ${header})
  add_dependencies(${target} ${target}_${schema}_schema)
  add_dependencies(kvsafe_schemas ${target}_${schema}_schema)
  target_include_directories(${target} SYSTEM PRIVATE ${root}
    $<TARGET_PROPERTY:flatbuffers::flatbuffers,INTERFACE_INCLUDE_DIRECTORIES>)
endfunction()
