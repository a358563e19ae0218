# What a build by pip does first. pyproject.toml names the components that go into the package.
option(PLUMB_FETCH "Fetch the C libraries from conda-forge, and do not use the system's" ON)
set(PLUMB_BUILT "" CACHE PATH "A finished build to pack, so that nothing is fetched or compiled")
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  message(FATAL_ERROR "Plumb runs on Linux only")
endif()

set(built ${CMAKE_BINARY_DIR})
if(PLUMB_BUILT)
  set(built ${PLUMB_BUILT})
  install(SCRIPT ${built}/cmake_install.cmake COMPONENT runtime)
  install(SCRIPT ${built}/cmake_install.cmake COMPONENT python)
endif()
install(PROGRAMS ${built}/launcher/plumb DESTINATION ${SKBUILD_SCRIPTS_DIR})
install(DIRECTORY ${built}/share DESTINATION ${SKBUILD_DATA_DIR})
if(PLUMB_BUILT)
  return()
endif()

execute_process(OUTPUT_VARIABLE OPENVINO_WHEEL OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET COMMAND
  ${Python_EXECUTABLE} -c
  "import importlib.util as u; print(u.find_spec('openvino').submodule_search_locations[0])")
if(NOT PLUMB_FETCH)
  return()
endif()

# Only the packages that are named get installed, so the libraries that they load are named too.
file(STRINGS cmake/portable.txt specs REGEX "^[a-z]")
file(STRINGS environment.yml shared REGEX "^ *- ")
list(TRANSFORM shared REPLACE "^ *- " "")
list(TRANSFORM specs REPLACE "[ =].*" "" OUTPUT_VARIABLE replaced)
list(JOIN replaced "|" replaced)
list(FILTER shared EXCLUDE REGEX "^(conda-forge|cmake|cmocka|ninja|pip|python|${replaced})($|[ =])")
list(APPEND specs ${shared} _openmp_mutex libgcc libgomp libstdcxx libzlib)
# A distribution keeps Python's headers in a package that takes root to install.
if(NOT EXISTS ${Python_INCLUDE_DIR}/Python.h)
  list(APPEND specs python=3.11)
endif()

set(PLUMB_PORTABLE_PREFIX ${CMAKE_BINARY_DIR}/deps)
if(NOT EXISTS ${PLUMB_PORTABLE_PREFIX}/stamp)
  message(STATUS "Fetching the C libraries from conda-forge")
  execute_process(RESULT_VARIABLE failed COMMAND ${CMAKE_COMMAND} -E env PYTHON=${Python_EXECUTABLE}
                  sh ${PROJECT_SOURCE_DIR}/scripts/create-env ${PLUMB_PORTABLE_PREFIX} ${specs})
  if(failed)
    message(FATAL_ERROR "The C libraries could not be fetched from conda-forge. To build with the "
                        "system's, give pip --config-settings cmake.define.PLUMB_FETCH=OFF")
  endif()
  file(TOUCH ${PLUMB_PORTABLE_PREFIX}/stamp)
endif()
list(PREPEND CMAKE_PREFIX_PATH ${PLUMB_PORTABLE_PREFIX})
