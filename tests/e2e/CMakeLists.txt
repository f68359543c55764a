include_directories("${PROJECT_SOURCE_DIR}/shim" "${PROJECT_SOURCE_DIR}/shim/include"
                    "${PROJECT_SOURCE_DIR}/tests/sim/include")
# The tests look for named callers in stacks.
add_compile_options(-O0)
add_link_options(-Wl,--enable-new-dtags)

# One workload, bound to the libraries in each way that real programs are.
add_library(e2e_workload OBJECT programs/workload.cpp)
target_link_libraries(e2e_workload PUBLIC nvidia_headers ${CMAKE_DL_LIBS})
function(workload name)
  add_library(e2e_${name} MODULE)
  target_link_libraries(e2e_${name} PRIVATE e2e_workload ${ARGN})
  add_dependencies(e2e_test e2e_${name})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(e2e_test ${sources})
target_link_libraries(e2e_test PRIVATE test_support gpusim_cuda gpusim_cudart13)
target_compile_definitions(e2e_test PRIVATE PROGRAMS="${CMAKE_CURRENT_SOURCE_DIR}/programs")
# The CUDA 10 driver lacks functions that the program imports for its other tests.
target_link_options(e2e_test PRIVATE -Wl,-z,lazy)
gtest_discover_tests(e2e_test TEST_PREFIX e2e. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                     NO_PRETTY_VALUES)

add_library(e2e_stub_layer SHARED programs/stubs.cpp)
target_link_libraries(e2e_stub_layer PRIVATE ${CMAKE_DL_LIBS})
workload(stubs e2e_stub_layer)
workload(cuda10 gpusim_cudart10 gpusim_cublas10 gpusim_cudnn7)
workload(cuda12 gpusim_cudart12 gpusim_cublas12 gpusim_cudnn8)
workload(cuda13 gpusim_cudart13 gpusim_cublas13 gpusim_cudnn9)

foreach(name tensorflow_framework ggml-cuda c10_cuda)
  add_library(${name} MODULE programs/framework.cpp)
  target_link_libraries(${name} PRIVATE gpusim_cuda)
  add_dependencies(e2e_test ${name})
endforeach()

add_library(e2e_cublas_10_2 MODULE programs/cublas_10_2.c)
set_target_properties(e2e_cublas_10_2 PROPERTIES OUTPUT_NAME cublas SUFFIX .so.10)
add_dependencies(e2e_test e2e_cublas_10_2)

add_library(e2e_threads MODULE programs/threads.cpp)
target_link_libraries(e2e_threads PRIVATE gpusim_cuda gpusim_cublas13 Threads::Threads)

add_executable(e2e_host programs/host.c)
add_executable(e2e_linked programs/host.c)
add_executable(e2e_header programs/header.c)
target_link_libraries(e2e_host PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(e2e_linked PRIVATE e2e_workload gpusim_cudart13 gpusim_cublas13 gpusim_cudnn9)
target_link_libraries(e2e_header PRIVATE gpusim_cudart13 ${CMAKE_DL_LIBS})
target_link_options(e2e_linked PRIVATE -Wl,--export-dynamic-symbol=run_workload)
set_target_properties(e2e_header PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(e2e_header PRIVATE -pedantic-errors)
add_dependencies(e2e_test gpucap e2e_host e2e_linked e2e_header e2e_threads)

add_library(e2e_future_driver MODULE programs/future_driver.c)
target_link_options(e2e_future_driver PRIVATE -Wl,-Bsymbolic)
set_property(SOURCE future_driver_test.cpp
             PROPERTY COMPILE_DEFINITIONS FUTURE_DRIVER="$<TARGET_FILE:e2e_future_driver>")
add_dependencies(e2e_test e2e_future_driver)
