# A later release, in which every struct has grown.

# The header, which takes the real one's place by having its include guard.
set(header ${PROJECT_SOURCE_DIR}/include/kvsafe.h)
set(grown_header ${CMAKE_CURRENT_BINARY_DIR}/grown/kvsafe.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} text)
# Without its comments, a change to them rebuilds nothing.
string(REGEX REPLACE "/\\*([^*]|\\*+[^*/])*\\*+/" "" text "${text}")
string(REGEX REPLACE " *\n[ \n]*" "\n" text "${text}")
string(REPLACE "\n} kvsafe_" "\nuint64_t later[3];\n} kvsafe_" text "${text}")
file(CONFIGURE OUTPUT ${grown_header} CONTENT "@text@" @ONLY)

# Makes `copy` compile the sources of `original` with that header, quickly.
function(kvsafe_grow original copy)
  get_target_property(folder ${original} SOURCE_DIR)
  get_target_property(sources ${original} SOURCES)
  list(TRANSFORM sources PREPEND ${folder}/)
  target_sources(${copy} PRIVATE ${sources})
  target_include_directories(${copy} SYSTEM PRIVATE
    $<TARGET_PROPERTY:${original},INCLUDE_DIRECTORIES>)
  target_compile_definitions(${copy} PRIVATE $<TARGET_PROPERTY:${original},COMPILE_DEFINITIONS>)
  target_compile_options(${copy} PRIVATE "SHELL:-include ${grown_header}" -w)
  # clang-tidy has seen these sources already.
  set_target_properties(${copy} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
    EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(${copy} kvsafe_schemas)
endfunction()

# The library, with the same soname in a folder of its own.
function(kvsafe_grown_library target)
  add_library(${target} SHARED)
  kvsafe_grow(kvsafe ${target})
  target_compile_options(${target} PRIVATE -g)
  target_link_options(${target} PRIVATE $<TARGET_PROPERTY:kvsafe,LINK_OPTIONS>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME kvsafe SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/grown)
  foreach(layer pool gpu transfer carrier runner serving prefill decode machine node)
    add_library(${target}_${layer} OBJECT)
    kvsafe_grow(kvsafe_${layer} ${target}_${layer})
    target_link_libraries(${target} PRIVATE ${target}_${layer})
  endforeach()
  # The layers that are left know none of the structs, and are linked as they are.
  target_link_libraries(${target} PRIVATE kvsafe_node)
endfunction()
