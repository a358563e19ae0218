# find_package(plumb) gives plumb::plumb, the library; plumb::cli, the program; and this function.
include(${CMAKE_CURRENT_LIST_DIR}/plumb-targets.cmake)

# plumb_add_module(NAME SOURCE...) builds NAME.so, for a folder in PLUMB_MODULE_PATH. A module has
# the headers, and does not link to the library.
function(plumb_add_module name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE
                             $<TARGET_PROPERTY:plumb::plumb,INTERFACE_INCLUDE_DIRECTORIES>)
  set_target_properties(${name} PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
endfunction()
