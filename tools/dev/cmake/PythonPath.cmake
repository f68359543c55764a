# A step of `cmake --install`. Only Debian's /usr has lib/python3/dist-packages on Python's path, so
# under another prefix a .pth file in the version's own folder leads there.

function(gpucap_extend_python_path lib)
  set(packages "${lib}/python3/dist-packages")
  execute_process(
    COMMAND python3 -c "import site; print(*site.getsitepackages(), site.USER_SITE, sep=';')"
    OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  foreach(folder IN LISTS folders)
    cmake_path(IS_PREFIX lib "${folder}" is_under_prefix)
    if(is_under_prefix)
      if(NOT folder STREQUAL packages)
        file(WRITE "${folder}/gpucap.pth" "${packages}\n")
        file(CHMOD "${folder}/gpucap.pth" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
      endif()
      message(STATUS "python3 can import gpucap. Any other Python needs PYTHONPATH=${packages}")
      return()
    endif()
  endforeach()
  message(STATUS "To import gpucap, Python needs PYTHONPATH=${packages}")
endfunction()
