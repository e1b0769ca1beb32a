add_library(kvsafe SHARED
  arguments.cc batch_api.cc common_api.cc entry.cc handles.cc library_api.cc network_api.cc
  node_api.cc operations_api.cc picking_api.cc pin_api.cc pool_api.cc preflight_api.cc
  process.cc request_api.cc sampling_api.cc seal_api.cc tokenizer_api.cc transfer_api.cc)
add_library(kvsafe::kvsafe ALIAS kvsafe)

target_link_libraries(kvsafe PRIVATE kvsafe_node)
target_include_directories(kvsafe PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
math(EXPR version_number
  "${PROJECT_VERSION_MAJOR} * 1000000 + ${PROJECT_VERSION_MINOR} * 1000 + ${PROJECT_VERSION_PATCH}")
target_compile_definitions(kvsafe PRIVATE
  KVSAFE_PROJECT_VERSION="${PROJECT_VERSION}" KVSAFE_PROJECT_VERSION_NUMBER=${version_number})

# Without the script, libstdc++'s templates would be exported, and dlclose() would not unload us.
set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/kvsafe.map)
target_link_options(kvsafe PRIVATE LINKER:--version-script=${version_script})
if(NOT KVSAFE_SANITIZE)
  target_link_options(kvsafe PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(kvsafe PROPERTIES
  SOVERSION 1 VERSION ${PROJECT_VERSION}
  LINK_DEPENDS ${version_script})
