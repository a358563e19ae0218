add_custom_target(test-programs)

add_module(faulty ${CMAKE_CURRENT_BINARY_DIR}/modules modules/faulty.c)
add_module(gated ${CMAKE_CURRENT_BINARY_DIR}/modules modules/gated.c)
add_module(paced ${CMAKE_CURRENT_BINARY_DIR}/modules modules/paced.c)
add_module(nvidia-ml ${CMAKE_CURRENT_BINARY_DIR}/nvml modules/nvml.c)
set_target_properties(nvidia-ml PROPERTIES PREFIX lib SUFFIX .so.1)
add_dependencies(test-programs faulty gated paced nvidia-ml)
if(ONNXRUNTIME_INCLUDE)
  add_module(triple ${CMAKE_CURRENT_BINARY_DIR} modules/triple_op.c)
  target_include_directories(triple SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
  add_module(planted ${CMAKE_CURRENT_BINARY_DIR}/modules modules/planted.c)
  target_link_libraries(planted PRIVATE core)
  # The library's copy in it is its own.
  target_link_options(planted PRIVATE -Wl,--exclude-libs,ALL)
  target_compile_definitions(planted PRIVATE ONNXRT_MODULE="$<TARGET_FILE:onnxrt>")
  add_dependencies(test-programs triple planted)
endif()

if(TARGET cpu)
  add_module(flawed ${CMAKE_CURRENT_BINARY_DIR}/modules/devices modules/flawed.c)
  target_compile_definitions(flawed PRIVATE CPU_DEVICE="$<TARGET_FILE:cpu>")
  add_dependencies(test-programs flawed)
endif()

add_executable(run_cases run_cases.c)
target_link_libraries(run_cases PRIVATE plumb)
add_executable(example_pipe ${PROJECT_SOURCE_DIR}/examples/pipe.c)
target_link_libraries(example_pipe PRIVATE plumb Threads::Threads)
add_dependencies(test-programs run_cases example_pipe)

if(TARGET cuda AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_subdirectory(simulator)
endif()

find_path(CMOCKA_INCLUDE cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_LIBRARY)
  return()
endif()

# They land in bin, from where Plumb finds its worker and its modules.
file(GLOB programs CONFIGURE_DEPENDS c/test_*.c)
set(public "test_api$<SEMICOLON>test_cuda$<SEMICOLON>test_pipe$<SEMICOLON>test_serve")
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_include_directories(${name} SYSTEM PRIVATE ${CMOCKA_INCLUDE})
  target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # The public API is tested as a user's program sees it.
  target_link_libraries(${name} PRIVATE ${CMOCKA_LIBRARY} m Threads::Threads
                        $<IF:$<IN_LIST:${name},${public}>,plumb,core>)
  add_dependencies(test-programs ${name})
endforeach()
