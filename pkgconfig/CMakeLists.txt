# What `cmake --install` leaves, but for the modules, which install themselves. Each component is
# what a distribution would make a package of.

if(KVSAFE_CORE)
  install(TARGETS kvsafe EXPORT kvsafe-targets
    LIBRARY COMPONENT kvsafe_runtime NAMELINK_COMPONENT kvsafe_development)
  install(FILES ${PROJECT_SOURCE_DIR}/include/kvsafe.h TYPE INCLUDE COMPONENT kvsafe_development)

  # Within a soname the ABI only grows, so any later release of that major version serves.
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(kvsafe-config-version.cmake COMPATIBILITY SameMajorVersion)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kvsafe)
  install(EXPORT kvsafe-targets NAMESPACE kvsafe::
    DESTINATION ${package_dir} COMPONENT kvsafe_development)
  install(FILES kvsafe-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/kvsafe-config-version.cmake
    DESTINATION ${package_dir} COMPONENT kvsafe_development)

  set(pc_prefix ${CMAKE_INSTALL_PREFIX})
  if(KVSAFE_RELOCATABLE)
    cmake_path(RELATIVE_PATH pc_prefix BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
    string(PREPEND pc_prefix "\${pcfiledir}/")
  endif()
  # Appending an absolute folder, as some distributions give, replaces the prefix.
  cmake_path(SET pc_libdir "\${prefix}")
  cmake_path(SET pc_includedir "\${prefix}")
  cmake_path(APPEND pc_libdir ${CMAKE_INSTALL_LIBDIR})
  cmake_path(APPEND pc_includedir ${CMAKE_INSTALL_INCLUDEDIR})
  configure_file(kvsafe.pc.in kvsafe.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kvsafe.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT kvsafe_development)
endif()

if(KVSAFE_COMMAND)
  if(KVSAFE_RELOCATABLE)
    file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_property(TARGET kvsafe_command APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
  endif()
  install(TARGETS kvsafe_command COMPONENT kvsafe_tools)
endif()

if(KVSAFE_MANUAL)
  set(manual ${PROJECT_BINARY_DIR}/manual)
  install(DIRECTORY ${manual}/man1 TYPE MAN COMPONENT kvsafe_tools)
  install(FILES ${manual}/bash/kvsafe
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT kvsafe_tools)
  install(FILES ${manual}/zsh/_kvsafe
    DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions COMPONENT kvsafe_tools)
  install(FILES ${manual}/fish/kvsafe.fish
    DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d COMPONENT kvsafe_tools)
endif()

if(KVSAFE_DOCS)
  install(DIRECTORY ${kvsafe_docs_output}/html TYPE DOC COMPONENT kvsafe_docs)
endif()
