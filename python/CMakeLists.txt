# The extension keeps to the stable ABI, so one build serves every Python from 3.11.
set(package ${CMAKE_BINARY_DIR}/python/plumb)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_module(_native ${package} ${sources})
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030b0000)
target_include_directories(_native SYSTEM PRIVATE ${PYTHON_INCLUDE} ${DLPACK_INCLUDE})
target_link_libraries(_native PRIVATE plumb)
set_target_properties(_native PROPERTIES SUFFIX .abi3.so BUILD_RPATH_USE_ORIGIN ON
                      INSTALL_RPATH "$ORIGIN/lib")

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/plumb
     plumb/*.py plumb/*.pyi)
set(copies "")
foreach(file ${files} py.typed)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/plumb/${file})
  add_custom_command(OUTPUT ${package}/${file} DEPENDS ${source}
                     COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package}/${file})
  list(APPEND copies ${package}/${file})
endforeach()
add_custom_target(python-package ALL DEPENDS ${copies})

add_executable(launcher launcher.c)
set_target_properties(launcher PROPERTIES OUTPUT_NAME plumb
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/launcher)
target_link_options(launcher PRIVATE -s)

# In a wheel the prefix is the package's folder. A wheel holds no links, so the library has one name.
set(in_wheel DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _native ${in_wheel})
install(DIRECTORY plumb/ ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(CODE "file(RENAME \"\${CMAKE_INSTALL_PREFIX}/lib/$<TARGET_FILE_NAME:plumb>\"
                          \"\${CMAKE_INSTALL_PREFIX}/lib/$<TARGET_SONAME_FILE_NAME:plumb>\")"
        COMPONENT python EXCLUDE_FROM_ALL)
