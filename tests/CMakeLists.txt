find_package(GTest REQUIRED)
include(GoogleTest)

# Optimising test bodies triples their compile time and gains nothing.
add_compile_options(-O0)

# kvsafe_test(<name> SOURCES ... USES ...)
# A GoogleTest program, <name>_test, with a CTest entry for each case.
function(kvsafe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name}_test ${arg_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE ${arg_USES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
    NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

set(folders support base pool net runner scenarios oom carrier verbs embedding transports gpu abi)
if(NOT KVSAFE_SANITIZE MATCHES "thread")
  # In these ThreadSanitizer would see no threads but those that it sees in the others.
  list(APPEND folders request kernels model decode replay fuzz sim compat)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()
