# The end of `cmake --install`, which lets Python and the loader find what it has installed.

include("${CMAKE_CURRENT_LIST_DIR}/LoaderCache.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/PythonPath.cmake")

# Files that are staged for a package are not yet where they will be loaded from.
if("$ENV{DESTDIR}" STREQUAL "" AND NOT CMAKE_INSTALL_PREFIX MATCHES "/_CPack_Packages/")
  file(REAL_PATH "${CMAKE_INSTALL_PREFIX}/lib" _lib)
  gpucap_extend_python_path("${_lib}")
  gpucap_update_loader_cache("${_lib}")
endif()
