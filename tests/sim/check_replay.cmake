# A seed gives the same events at the same times, whatever process runs it, after whatever other
# seeds, and with or without a trace.

function(fingerprint result)
  execute_process(COMMAND ${SIMULATE} ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  if(NOT output MATCHES "fingerprint +([0-9a-f]+)")
    message(FATAL_ERROR "no fingerprint from: ${ARGN}")
  endif()
  set(${result} ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()

fingerprint(apart --seed 21 --seeds 3 --jobs 3)
fingerprint(traced --seed 21 --seeds 3 --trace)
fingerprint(other --seed 21 --seeds 2)
if(NOT apart STREQUAL traced OR apart STREQUAL other)
  message(FATAL_ERROR "the same seeds gave ${apart} and ${traced}, and others ${other}")
endif()
