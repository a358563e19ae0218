# One library, under the name of each that it stands in for. It is never built with the sanitizers,
# which cannot follow its threads.
set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "")
set_property(DIRECTORY PROPERTY LINK_OPTIONS "")
file(STRINGS ${INCLUDE_cuda.h}/cuda.h line REGEX "define CUDA_VERSION")
string(REGEX REPLACE ".* ([0-9]+)[0-9][0-9][0-9]" "\\1" major "${line}")

# NVRTC's second part, which holds nothing here.
file(CONFIGURE OUTPUT builtins.c CONTENT "typedef int nothing;\n")
add_library(nvrtc-builtins SHARED ${CMAKE_CURRENT_BINARY_DIR}/builtins.c)
set_target_properties(nvrtc-builtins PROPERTIES SOVERSION ${major}.99
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(simulator SHARED compiler.c driver.c threads.c)
target_compile_options(simulator PRIVATE -O2 -g -Wall -Wextra -Wno-unused-parameter
                       -Wno-missing-field-initializers $<$<BOOL:${PLUMB_WERROR}>:-Werror>)
target_compile_definitions(simulator PRIVATE CUDA_MAJOR=${major}
                           BUILTINS="libnvrtc-builtins.so.${major}.99"
                           SIMULATOR_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_include_directories(simulator SYSTEM PRIVATE ${cuda_includes})
target_link_libraries(simulator PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(simulator PROPERTIES C_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/hardware.cuh)
set(names libcuda.so.1 libnvrtc.so.${major} libcudnn.so.9)
if(NVJPEG_INCLUDE AND JPEG_FOUND)
  file(STRINGS ${NVJPEG_INCLUDE}/nvjpeg.h line REGEX "define NVJPEG_VER_MAJOR")
  string(REGEX MATCH "[0-9]+" jpeg_major "${line}")
  list(APPEND names libnvjpeg.so.${jpeg_major})
  target_sources(simulator PRIVATE jpeg.c)
  target_link_libraries(simulator PRIVATE JPEG::JPEG)
endif()
foreach(name ${names})
  file(CREATE_LINK libsimulator.so ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()
add_custom_command(TARGET simulator POST_BUILD COMMAND ${CMAKE_COMMAND} -E rm -rf kernels)
add_dependencies(test-programs simulator nvrtc-builtins)

if(ONNXRUNTIME_INCLUDE)
  add_module(providers ${CMAKE_CURRENT_BINARY_DIR} providers.c)
  target_include_directories(providers SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
  add_dependencies(test-programs providers)
endif()
