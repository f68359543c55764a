if(CMAKE_CROSSCOMPILING)
  # Debian's googletest package has the sources.
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()
include(GoogleTest)

# Every folder with a CMakeLists.txt is a suite. The simulator is added from the top, since the demo
# needs it without GoogleTest.
file(GLOB suites RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS */CMakeLists.txt)
list(TRANSFORM suites REPLACE "/CMakeLists.txt" "")
list(REMOVE_ITEM suites sim ${GPUCAP_SKIP_SUITES})
foreach(suite IN LISTS suites)
  add_subdirectory(${suite})
endforeach()
