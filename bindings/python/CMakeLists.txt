# Puts libkvsafe and its modules inside the wheel, at kvsafe/lib.

cmake_minimum_required(VERSION 3.25)
project(kvsafe_wheel LANGUAGES NONE)

set(KVSAFE_PREBUILT "" CACHE PATH "A finished build of libkvsafe to pack, in place of a new one")

if(KVSAFE_PREBUILT)
  set(build ${KVSAFE_PREBUILT})
else()
  option(CMAKE_UNITY_BUILD "A wheel is built once, and from nothing" ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
  set(build ${CMAKE_CURRENT_BINARY_DIR}/kvsafe)
  set(KVSAFE_INSTALL ON)
  add_subdirectory(../.. ${build} EXCLUDE_FROM_ALL)
  add_custom_target(installable ALL)
  add_dependencies(installable kvsafe)
endif()

# Only an installed file has lost the build tree's run path. A wheel cannot hold links, so the
# library goes in once, under its soname.
set(staging ${CMAKE_CURRENT_BINARY_DIR}/staging)
install(CODE "set(build [[${build}]])\nset(staging [[${staging}]])")
install(CODE [[
  file(REMOVE_RECURSE "${staging}")
  execute_process(COMMAND "${CMAKE_COMMAND}" --install "${build}" --prefix "${staging}" --strip
    OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB_RECURSE soname "${staging}/libkvsafe.so.1")
  cmake_path(GET soname PARENT_PATH folder)
  file(GLOB modules "${folder}/kvsafe-*")
  file(REAL_PATH "${soname}" library)
  set(destination "${CMAKE_INSTALL_PREFIX}/kvsafe/lib")
  file(INSTALL "${library}" DESTINATION "${destination}" RENAME libkvsafe.so.1)
  file(INSTALL ${modules} DESTINATION "${destination}")
]])
