# The library, its header and its command, with a CMake package and a pkg-config file. The tree may be moved.
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH from_bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
file(RELATIVE_PATH from_lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
if(APPLE)
  set_target_properties(rvk-run PROPERTIES INSTALL_RPATH "@loader_path/${from_bin_to_lib}")
else()
  set_target_properties(rvk-run PROPERTIES INSTALL_RPATH "$ORIGIN/${from_bin_to_lib}")
endif()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/rvk")
write_basic_package_version_file(rvkConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/rvk.pc.in rvk.pc @ONLY)

install(TARGETS rvk EXPORT rvk)
install(TARGETS rvk-run)
install(FILES include/rvk.h TYPE INCLUDE)
install(EXPORT rvk NAMESPACE rvk:: FILE rvkConfig.cmake DESTINATION "${package_folder}")
install(FILES "${PROJECT_BINARY_DIR}/rvkConfigVersion.cmake" DESTINATION "${package_folder}")
install(FILES "${PROJECT_BINARY_DIR}/rvk.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
