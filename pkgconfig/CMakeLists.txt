# What `cmake --install` leaves. Every path in it is relative, so the prefix can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS kvsafe EXPORT kvsafe-targets)
install(FILES ${PROJECT_SOURCE_DIR}/include/kvsafe.h TYPE INCLUDE)

# A packager turns this run path off with CMAKE_SKIP_INSTALL_RPATH.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(kvsafe_command PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS kvsafe_command)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kvsafe)
# The ABI only grows, so any later release serves.
write_basic_package_version_file(kvsafe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT kvsafe-targets NAMESPACE kvsafe:: DESTINATION ${package_dir})
install(FILES kvsafe-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/kvsafe-config-version.cmake
  DESTINATION ${package_dir})

# Appending an absolute folder, as some distributions give, replaces the prefix.
cmake_path(APPEND pc_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND pc_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX
  BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE pc_to_prefix)
configure_file(kvsafe.pc.in kvsafe.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kvsafe.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
