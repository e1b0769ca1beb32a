# Each target is a libFuzzer program under the `fuzz` preset. In any other build it is a test, which
# replays the target's seeds and the inputs in findings/<name>/.

if(KVSAFE_FUZZ)
  # Here the speed of test code matters, and that of the kernels does not.
  add_compile_options(-O1)
  target_compile_options(kvsafe_test_checkpoint PRIVATE -O1)
  target_compile_options(kvsafe_test_pool PRIVATE -O1)
  target_compile_options(kvsafe_kernels PRIVATE -fno-sanitize=all -DHWY_COMPILE_ONLY_STATIC)
endif()

add_library(kvsafe_fuzz STATIC target.cc)
target_include_directories(kvsafe_fuzz PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kvsafe_fuzz PUBLIC kvsafe_base)

# These are compiled in every build, whether or not it links them.
foreach(part json_mutator libfuzzer_entry replay_main)
  add_library(kvsafe_fuzz_${part} OBJECT ${part}.cc)
  target_link_libraries(kvsafe_fuzz_${part} PRIVATE kvsafe_fuzz)
endforeach()

add_custom_target(fuzzers)

# kvsafe_fuzzer(<name> [JSON] SOURCES ... USES ...)
function(kvsafe_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "JSON" "" "SOURCES;USES")
  add_executable(fuzz_${name} ${arg_SOURCES})
  add_dependencies(fuzzers fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE kvsafe_fuzz ${arg_USES})
  set_target_properties(fuzz_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(KVSAFE_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    target_link_libraries(fuzz_${name} PRIVATE kvsafe_fuzz_libfuzzer_entry)
    if(arg_JSON)
      target_link_libraries(fuzz_${name} PRIVATE kvsafe_fuzz_json_mutator)
    endif()
  else()
    target_link_libraries(fuzz_${name} PRIVATE kvsafe_fuzz_replay_main)
    file(GLOB findings CONFIGURE_DEPENDS findings/${name}/*)
    add_test(NAME fuzz.${name} COMMAND fuzz_${name} ${findings})
    set_tests_properties(fuzz.${name} PROPERTIES TIMEOUT 300)
  endif()
endfunction()

kvsafe_fuzzer(abi SOURCES abi.cc abi_caller.cc abi_kv.cc abi_serving.cc
  USES kvsafe kvsafe_test_checkpoint kvsafe_test_toy)
kvsafe_fuzzer(config JSON SOURCES config.cc USES kvsafe kvsafe_model kvsafe_test_checkpoint)
kvsafe_fuzzer(ledger SOURCES ledger.cc USES kvsafe)
kvsafe_fuzzer(manifest SOURCES manifest.cc USES kvsafe_test_pool)
kvsafe_fuzzer(safetensors JSON SOURCES safetensors.cc USES kvsafe_model kvsafe_test_checkpoint)
kvsafe_fuzzer(ticket SOURCES ticket.cc USES kvsafe_test_sim)
kvsafe_fuzzer(tokenizer JSON SOURCES tokenizer.cc USES kvsafe_model PkgConfig::utf8proc)
kvsafe_fuzzer(wire SOURCES wire.cc wire_session.cc USES kvsafe_test_sim kvsafe_net)
