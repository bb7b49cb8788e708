include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/opmem)
configure_package_config_file(cmake/opmem-config.cmake.in opmem-config.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_DATADIR)
write_basic_package_version_file(opmem-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT opmem-targets NAMESPACE opmem:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/opmem-config.cmake ${PROJECT_BINARY_DIR}/opmem-config-version.cmake
              cmake/opmem-torch.cmake DESTINATION ${package_dir})
