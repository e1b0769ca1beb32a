# Fails unless LIBRARY has the soname libkvsafe.so.1 and exports exactly the functions of HEADER.

file(READ ${HEADER} header)
string(REGEX MATCHALL "KVSAFE_API [^(;#]*kvsafe_[a-z_]+\\(" declarations "${header}")
list(TRANSFORM declarations REPLACE ".*[ *\n](kvsafe_[a-z_]+)\\($" "\\1")
list(SORT declarations)

execute_process(COMMAND ${NM} --dynamic --defined-only --format=posix ${LIBRARY}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" exports "${symbols}")
list(TRANSFORM exports REPLACE "[@ ].*" "")
list(REMOVE_ITEM exports KVSAFE_1)
list(SORT exports)
if(NOT exports OR NOT exports STREQUAL declarations)
  message(FATAL_ERROR "exported: ${exports}\ndeclared: ${declarations}")
endif()

execute_process(COMMAND ${READELF} --dynamic ${LIBRARY}
  OUTPUT_VARIABLE dynamic COMMAND_ERROR_IS_FATAL ANY)
if(NOT dynamic MATCHES "SONAME[^\n]*\\[libkvsafe\\.so\\.1\\]")
  message(FATAL_ERROR "the soname is not libkvsafe.so.1:\n${dynamic}")
endif()
