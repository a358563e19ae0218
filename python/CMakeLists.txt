# The extension keeps to the stable ABI, so one build serves every Python from 3.11.
set(package ${CMAKE_BINARY_DIR}/python/plumb)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_module(_native ${package} ${sources})
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030b0000)
target_include_directories(_native SYSTEM PRIVATE ${Python_INCLUDE_DIRS} ${DLPACK_INCLUDE})
target_link_libraries(_native PRIVATE plumb)
set_target_properties(_native PROPERTIES SUFFIX .abi3.so BUILD_RPATH_USE_ORIGIN ON)

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/plumb plumb/*.py*)
set(copies "")
foreach(file ${files} py.typed)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/plumb/${file})
  add_custom_command(OUTPUT ${package}/${file} DEPENDS ${source}
                     COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package}/${file})
  list(APPEND copies ${package}/${file})
endforeach()
add_custom_target(python-package ALL DEPENDS ${copies})
