# stand_ins/generate.py compiles these. The target only gives editors and clang-tidy their flags.
file(GLOB answers CONFIGURE_DEPENDS stand_ins/*.c stand_ins/*.cpp)
add_library(framework_answers OBJECT EXCLUDE_FROM_ALL ${answers})
target_link_libraries(framework_answers PRIVATE gpusim_options)
