# What no build can do without. System packages only: nothing is vendored or downloaded.

find_package(PkgConfig REQUIRED)
find_package(tl-expected REQUIRED)
if(NOT KVSAFE_CORE)
  return()
endif()

find_package(Threads REQUIRED)
find_package(OpenSSL 3.0 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(hwy 1.0 REQUIRED)
find_package(FlatBuffers REQUIRED)
find_path(KVSAFE_ASIO_INCLUDE_DIR asio.hpp REQUIRED)

pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8.1)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
