foreach(example generate guard_engine move_pages)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE kvsafe)
  set_target_properties(${example} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endforeach()
