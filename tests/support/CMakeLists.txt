# Link test_support, which has main, in place of GTest::gtest_main.
find_package(nlohmann_json REQUIRED)

add_library(test_support STATIC machine.cpp process.cpp scenario.cpp)
target_include_directories(test_support PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(test_support PUBLIC GTest::gtest gpusim_api nlohmann_json::nlohmann_json
                      Threads::Threads ${CMAKE_DL_LIBS})
# LD_LIBRARY_PATH must win over a test program's own search path, to choose the driver.
target_link_options(test_support INTERFACE -Wl,--enable-new-dtags)
target_compile_options(test_support PUBLIC -O0)

list(TRANSFORM CMAKE_CROSSCOMPILING_EMULATOR REPLACE ".+" "\"\\0\"" OUTPUT_VARIABLE emulator)
list(JOIN emulator "," emulator)
target_compile_definitions(test_support PRIVATE BUILD_DIR="${CMAKE_BINARY_DIR}"
                           "EMULATOR=${emulator}")

add_dependencies(test_support gpusim)
