# The API reference, as the target kvsafe_docs. Its pages land in docs/html of the build tree.

set(kvsafe_docs_output ${PROJECT_BINARY_DIR}/docs)
# It takes a second, so it runs every time, and no list of its inputs can go stale.
add_custom_target(kvsafe_docs ALL
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${kvsafe_docs_output}
  COMMAND ${CMAKE_COMMAND} -E env KVSAFE_VERSION=${PROJECT_VERSION}
    KVSAFE_DOCS_OUTPUT=${kvsafe_docs_output} $<TARGET_FILE:Doxygen::doxygen> docs/Doxyfile
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Writing the API reference"
  VERBATIM)
