# What `cmake --install` gives: by default the C++ package, and with `--component wheel` the Python one.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_program(TEGULA_PATCHELF patchelf)
install(CODE "set(TEGULA_PATCHELF \"${TEGULA_PATCHELF}\")
              set(CMAKE_OBJDUMP \"${CMAKE_OBJDUMP}\")
              include(\"${CMAKE_CURRENT_LIST_DIR}/Bundle.cmake\")" ALL_COMPONENTS)

# tegula_install_licenses(FOLDER options...)
# Ours, and those of the packages whose code we ship. scripts/install-deps puts theirs under share/licenses.
function(tegula_install_licenses folder)
  install(FILES LICENSE NOTICE DESTINATION ${folder} ${ARGN})
  foreach(package cli11 dlpack httplib indicators libdeflate libedit libhwy libprotobuf libstdc++ libutf8proc
                  libvulkan-headers nanobind ncurses nlohmann_json spirv-headers vulkan-memory-allocator webgpu-headers
                  wgpu-native xxhash)
    list(TRANSFORM CMAKE_PREFIX_PATH APPEND /share/licenses/${package} OUTPUT_VARIABLE texts)
    install(DIRECTORY ${texts} DESTINATION ${folder} OPTIONAL ${ARGN})
  endforeach()
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /share/doc/pcre2/LICENCE.md OUTPUT_VARIABLE texts)
  install(FILES ${texts} DESTINATION ${folder}/pcre2 OPTIONAL ${ARGN})
endfunction()

set(libraries tegula_shared_core tegula_shared_onnx tegula_shared_hub tegula_shared_serve)
install(TARGETS ${libraries} tegula_shared EXPORT Tegula INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tegula_cli)
install(DIRECTORY include/ TYPE INCLUDE)
list(TRANSFORM libraries REPLACE ".+" "\"${CMAKE_INSTALL_LIBDIR}/$<TARGET_FILE_NAME:\\0>\"" OUTPUT_VARIABLE binaries)
list(JOIN binaries " " binaries)
install(CODE "tegula_bundle(\"$<TARGET_FILE:tegula_cli>\" \"${CMAKE_INSTALL_LIBDIR}/tegula\"
                            \"${CMAKE_INSTALL_BINDIR}/tegula\" ${binaries})")
tegula_install_licenses(${CMAKE_INSTALL_DATADIR}/licenses/tegula)

# The libraries bring all that they need, so the list of targets is the whole of the package's configuration.
install(EXPORT Tegula NAMESPACE Tegula:: FILE TegulaTargets.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/Tegula)
file(CONFIGURE OUTPUT cmake/TegulaConfig.cmake @ONLY CONTENT "include(\${CMAKE_CURRENT_LIST_DIR}/TegulaTargets.cmake)\n")
write_basic_package_version_file(cmake/TegulaConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/cmake/TegulaConfig.cmake ${PROJECT_BINARY_DIR}/cmake/TegulaConfigVersion.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/Tegula)

if(TEGULA_PYTHON)
  set(wheel COMPONENT wheel EXCLUDE_FROM_ALL)
  install(DIRECTORY python/tegula DESTINATION . ${wheel} PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/python/tegula/_core DESTINATION tegula ${wheel})
  install(TARGETS tegula_binding DESTINATION tegula ${wheel})
  install(TARGETS tegula_cli DESTINATION tegula/bin ${wheel})
  install(CODE "tegula_bundle(\"$<TARGET_FILE:tegula_cli>\" tegula/lib
                              tegula/bin/tegula tegula/$<TARGET_FILE_NAME:tegula_binding>)" ${wheel})
  tegula_install_licenses(tegula/licenses ${wheel})
endif()
