find_package(GTest REQUIRED)
include(GoogleTest)

# Every folder with a CMakeLists.txt is a suite. The simulator is added from the top, since the demo
# needs it without GoogleTest.
file(GLOB suites RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS */CMakeLists.txt)
list(TRANSFORM suites REPLACE "/CMakeLists.txt" "")
list(REMOVE_ITEM suites sim)
foreach(suite IN LISTS suites)
  add_subdirectory(${suite})
endforeach()
