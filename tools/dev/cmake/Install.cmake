# What `cmake --install`, the wheel and the .deb hold. All three have one layout, which can be moved:
# the command and the Slurm prolog find the library by its place relative to their own.

include(CMakePackageConfigHelpers)
set(_source "${PROJECT_SOURCE_DIR}/tools/dev/packaging")
set(_staged "${PROJECT_BINARY_DIR}/packaging")

if(SKBUILD)
  set(_prefix "${SKBUILD_DATA_DIR}/")
  set(_bin "${SKBUILD_SCRIPTS_DIR}")
  set(_licences "${SKBUILD_METADATA_DIR}/licenses")
else()
  set(_prefix "")
  set(_bin bin)
  set(_licences share/doc/gpucap)
  install(FILES LICENSE DESTINATION ${_licences} RENAME copyright)
  install(FILES "${_source}/tmpfiles.conf" DESTINATION lib/tmpfiles.d RENAME gpucap.conf)
  install(DIRECTORY tools/python/gpucap DESTINATION lib/python3/dist-packages
          PATTERN __pycache__ EXCLUDE)
endif()

install(TARGETS gpucap LIBRARY DESTINATION "${_prefix}lib")
install(FILES shim/include/gpucap.h DESTINATION "${_prefix}include")
install(PROGRAMS tools/slurm/task-prolog DESTINATION "${_prefix}share/gpucap/slurm")
install(DIRECTORY tools/kubernetes DESTINATION "${_prefix}share/gpucap")

write_basic_package_version_file("${_staged}/gpucapConfigVersion.cmake"
                                 COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
configure_file("${_source}/gpucap.pc.in" "${_staged}/gpucap.pc" @ONLY)
install(FILES "${_source}/gpucapConfig.cmake" "${_staged}/gpucapConfigVersion.cmake"
        DESTINATION "${_prefix}lib/cmake/gpucap")
install(FILES "${_staged}/gpucap.pc" DESTINATION "${_prefix}lib/pkgconfig")

if(GPUCAP_BUILD_CLI)
  install(TARGETS gpucap_cli RUNTIME DESTINATION "${_bin}")
  install(DIRECTORY "${PROJECT_BINARY_DIR}/share/" DESTINATION "${_prefix}share")
endif()

if(GPUCAP_PORTABLE)
  install(FILES "${_source}/BUNDLED" DESTINATION "${_licences}")
  install(FILES "${gpucap_toolchain}/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION"
          DESTINATION "${_licences}/gcc")
  # Sets `folder` to where the installed version of a conda package keeps its licence texts.
  function(conda_licences package folder)
    file(GLOB record "${gpucap_toolchain}/conda-meta/${package}-[0-9]*.json")
    cmake_path(GET record STEM LAST_ONLY name)
    set(${folder} "${gpucap_cache}/conda-packages/${name}/info/licenses" PARENT_SCOPE)
  endfunction()
  foreach(_package bzip2 elfutils fmt liblzma nlohmann_json zlib zstd)
    conda_licences(${_package} _folder)
    install(DIRECTORY "${_folder}/" DESTINATION "${_licences}/${_package}")
  endforeach()
  # The LGPL and GCC's exception both extend the GPL, whose text their own packages leave out.
  conda_licences(binutils_impl_* _folder)
  install(FILES "${_folder}/COPYING3" DESTINATION "${_licences}" RENAME GPL-3.0)
endif()

if(NOT SKBUILD AND NOT CMAKE_CROSSCOMPILING)
  install(SCRIPT "${CMAKE_CURRENT_LIST_DIR}/AfterInstall.cmake")
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The gpucap project")
set(CPACK_PACKAGE_DESCRIPTION
    "A preloaded library that caps a process's NVIDIA GPU memory, gets cuDNN and
cuBLAS their handles, and explains failures; and the gpucap command.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libunwind8)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${_source}/postinst" "${_source}/prerm")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(GPUCAP_PORTABLE)
  # The build machine's glibc files some old symbols under its own, later version.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS OFF)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.17)")
endif()
include(CPack)
