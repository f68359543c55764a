# Switches to conda-forge's compiler, glibc 2.17 and static libraries, so that the binaries need
# nothing from a system but glibc. Include it before project().

execute_process(COMMAND uname -m OUTPUT_VARIABLE _machine OUTPUT_STRIP_TRAILING_WHITESPACE)
string(REPLACE x86_64 64 _platform "linux-${_machine}")
set(gpucap_toolchain "${gpucap_cache}/toolchain")

if(NOT gpucap_toolchain_reason)
  set(gpucap_toolchain_reason "GPUCAP_PORTABLE is on.")
endif()
fetch_from_conda_forge(
  "${gpucap_toolchain}"
  "${gpucap_toolchain_reason} The build needs a compiler, which takes 800 MB once unpacked."
  "Or install the compiler and the libraries that docs/install.md lists, and nothing is fetched."
  gxx_impl_${_platform}=14 sysroot_${_platform}=2.17 ${gpucap_conda_libraries})
set(GPUCAP_STATIC_LIBRARIES "${gpucap_toolchain}")

set(_tools "${gpucap_toolchain}/bin/${_machine}-conda-linux-gnu")
set(CMAKE_C_COMPILER "${_tools}-gcc")
set(CMAKE_CXX_COMPILER "${_tools}-g++")
set(CMAKE_ASM_COMPILER "${_tools}-gcc")

# Until glibc 2.34, threads and dlopen had libraries of their own.
foreach(_language C CXX)
  set(CMAKE_${_language}_STANDARD_LIBRARIES "-Wl,--as-needed -lpthread -ldl")
endforeach()
# conda's specs file would write the toolchain's folder into every binary's RPATH. GCC's own do not.
set(_specs "${CMAKE_BINARY_DIR}/builtin.specs")
execute_process(COMMAND "${_tools}-gcc" -dumpspecs OUTPUT_FILE "${_specs}" COMMAND_ERROR_IS_FATAL ANY)
foreach(_kind EXE SHARED MODULE)
  set(CMAKE_${_kind}_LINKER_FLAGS_INIT
      "\"-specs=${_specs}\" -static-libstdc++ -static-libgcc -Wl,--gc-sections")
endforeach()
