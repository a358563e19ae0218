file(GLOB sources CONFIGURE_DEPENDS *.c)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER sources EXCLUDE REGEX "simd_avx[0-9]+\\.c$")
endif()
set(vectors -ffp-contract=fast -fno-math-errno -fno-trapping-math)
set_source_files_properties(simd_portable.c PROPERTIES COMPILE_OPTIONS "${vectors}")
set_source_files_properties(simd_avx2.c PROPERTIES COMPILE_OPTIONS "${vectors};-mavx2;-mfma")
set_source_files_properties(simd_avx512.c PROPERTIES
                            COMPILE_OPTIONS "${vectors};-mavx512f;-mavx512dq;-mfma")

add_module(cpu ${parts_dir}/devices ${sources})
target_include_directories(cpu SYSTEM PRIVATE ${DNNL_INCLUDE})
target_compile_options(cpu PRIVATE ${OpenMP_C_FLAGS})
target_link_libraries(cpu PRIVATE ${OpenMP_C_FLAGS} Threads::Threads m)
set_target_properties(cpu PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../deps")
install(TARGETS cpu DESTINATION lib/plumb/devices)

cmake_path(GET DNNL_LIBRARY PARENT_PATH folder)
if(folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  target_link_libraries(cpu PRIVATE ${DNNL_LIBRARY})
  return()
endif()

# A oneDNN from outside the system goes along. It may need a newer C++ library than the one that a
# host or a runtime has loaded already, so its copy of that gets a name of its own.
set(deps ${parts_dir}/deps)
set(copies ${deps}/libdnnl.so.3)
set(steps COMMAND ${CMAKE_COMMAND} -E make_directory ${deps}
          COMMAND ${CMAKE_COMMAND} -E copy ${DNNL_LIBRARY} ${deps}/libdnnl.so.3)
if(EXISTS ${folder}/libstdc++.so.6)
  find_program(PATCHELF patchelf REQUIRED)
  list(APPEND copies ${deps}/libplumb-stdc++.so.6 ${deps}/libgomp.so.1 ${deps}/libgcc_s.so.1)
  list(APPEND steps
       COMMAND ${CMAKE_COMMAND} -E copy ${folder}/libgomp.so.1 ${folder}/libgcc_s.so.1 ${deps}
       COMMAND ${PATCHELF} --set-soname libplumb-stdc++.so.6 --output ${deps}/libplumb-stdc++.so.6
               ${folder}/libstdc++.so.6
       COMMAND ${PATCHELF} --replace-needed libstdc++.so.6 libplumb-stdc++.so.6 ${deps}/libdnnl.so.3)
endif()
add_custom_command(OUTPUT ${copies} ${steps} DEPENDS ${DNNL_LIBRARY} VERBATIM)
add_custom_target(onednn-copy DEPENDS ${copies})
add_dependencies(cpu onednn-copy)
add_library(onednn SHARED IMPORTED)
set_target_properties(onednn PROPERTIES IMPORTED_LOCATION ${deps}/libdnnl.so.3)
target_link_libraries(cpu PRIVATE onednn)
install(FILES ${copies} DESTINATION lib/plumb/deps)
