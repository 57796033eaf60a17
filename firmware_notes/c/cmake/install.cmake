# The shared library, and the rules of `cmake --install`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set_target_properties(edgeser PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
add_library(edgeser_shared SHARED $<TARGET_OBJECTS:edgeser>)
add_dependencies(edgeser_shared edgeser)
target_link_libraries(edgeser_shared PRIVATE "${backend_library}")
set_target_properties(edgeser_shared PROPERTIES OUTPUT_NAME edgeser EXPORT_NAME edgeser
                      LINKER_LANGUAGE C VERSION ${PROJECT_VERSION} SOVERSION 0)
# The installed files find an onnxruntime that is outside the system's library directories.
set_target_properties(edgeser_shared edgeser-listen PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

set(package_directory "${CMAKE_INSTALL_LIBDIR}/cmake/edgeser")
install(TARGETS edgeser_shared EXPORT edgeser INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(TARGETS edgeser-listen)
install(FILES include/edgeser.h TYPE INCLUDE)
install(EXPORT edgeser NAMESPACE edgeser:: FILE edgeserConfig.cmake
        DESTINATION "${package_directory}")
write_basic_package_version_file(edgeserConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/edgeserConfigVersion.cmake" DESTINATION "${package_directory}")

# edgeser.pc has relative paths, because `cmake --install --prefix` can change the prefix.
file(RELATIVE_PATH relative_include_directory "${CMAKE_INSTALL_FULL_LIBDIR}"
     "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/edgeser.pc.in edgeser.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/edgeser.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
