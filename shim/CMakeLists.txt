add_compile_options(-ffunction-sections -fdata-sections)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Shared with the gpucap command.
add_library(gpucap_base STATIC base/frames.cpp base/quantity.cpp base/render_json.cpp
            base/render_text.cpp base/settings.cpp base/text.cpp)
target_include_directories(gpucap_base PUBLIC . include)
add_library(gpucap_state STATIC sys/state_control.cpp sys/state_file.cpp)
target_link_libraries(gpucap_state PUBLIC gpucap_base)
