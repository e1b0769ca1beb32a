# What a build can be asked for. docs/installing.md explains each option.

# kvsafe_part(<name> <default> <description>)
# An optional part, asked for by KVSAFE_<name>: ON, OFF, or AUTO to build it if it can be built.
function(kvsafe_part name default description)
  set(KVSAFE_${name} ${default} CACHE STRING "Build ${description}: ON, OFF or AUTO")
  set_property(CACHE KVSAFE_${name} PROPERTY STRINGS AUTO ON OFF)
  string(TOUPPER "${KVSAFE_${name}}" value)
  if(NOT value MATCHES "^(AUTO|ON|YES|TRUE|1|OFF|NO|FALSE|0)$")
    message(FATAL_ERROR "KVSAFE_${name} is \"${KVSAFE_${name}}\". Use ON, OFF or AUTO.")
  endif()
  set(KVSAFE_${name} ${value} PARENT_SCOPE)
  set(kvsafe_${name}_description "${description}" PARENT_SCOPE)
endfunction()

# kvsafe_part_needs(<name> <need> <condition>...)
# Unless the condition holds, turns the part off if it was AUTO, and fails if it was ON.
function(kvsafe_part_needs name need)
  if(NOT KVSAFE_${name} OR (${ARGN}))
    return()
  elseif(NOT KVSAFE_${name} STREQUAL "AUTO")
    message(FATAL_ERROR "KVSAFE_${name} is ${KVSAFE_${name}}, but building "
      "${kvsafe_${name}_description} needs ${need}. Provide that, or set KVSAFE_${name}=OFF.")
  endif()
  message(STATUS "kvsafe: leaving out ${kvsafe_${name}_description}, for want of ${need}")
  set(KVSAFE_${name} OFF PARENT_SCOPE)
endfunction()

# An enclosing project gets the library and its modules, and nothing else unless it asks.
set(when_top_level OFF)
if(PROJECT_IS_TOP_LEVEL)
  set(when_top_level AUTO)
endif()

kvsafe_part(CUDA AUTO "the CUDA module")
kvsafe_part(NCCL AUTO "the NCCL module")
kvsafe_part(VERBS AUTO "the RDMA module")
kvsafe_part(COMMAND ${when_top_level} "the command")
kvsafe_part(MANUAL AUTO "the man pages and shell completion")
kvsafe_part(DOCS ${when_top_level} "the API reference")
kvsafe_part(TESTS ${when_top_level} "the tests")

option(KVSAFE_CORE "Build the library itself; without it, modules can be built apart" ON)
option(KVSAFE_INSTALL "Give cmake --install something to do" ${PROJECT_IS_TOP_LEVEL})
option(KVSAFE_RELOCATABLE "Let the installed files work wherever they are moved" ON)
option(KVSAFE_WERROR "Treat compiler warnings as errors" OFF)
set(KVSAFE_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")
