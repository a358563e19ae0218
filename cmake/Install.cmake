# What is installed. No path in it is absolute but the link of the component `environment`, which
# the wheel and the archive leave out.
include(CMakePackageConfigHelpers)

set_target_properties(cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/plumb/deps")
set_target_properties(plumb PROPERTIES INSTALL_RPATH "$ORIGIN/plumb/deps")
set_target_properties(plumb-worker PROPERTIES INSTALL_RPATH "$ORIGIN/deps")
install(TARGETS cli EXPORT plumb-targets DESTINATION bin)
install(TARGETS plumb EXPORT plumb-targets
        LIBRARY DESTINATION lib NAMELINK_COMPONENT development INCLUDES DESTINATION include)
install(TARGETS plumb-worker DESTINATION lib/plumb)
install(FILES LICENSE DESTINATION share/doc/plumb)
if(PLUMB_RUNTIME_PREFIX)
  install(FILES ${parts_dir}/environment DESTINATION lib/plumb COMPONENT environment)
endif()

write_basic_package_version_file(plumb-config-version.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/plumb.pc.in plumb.pc @ONLY)
install(DIRECTORY include/plumb DESTINATION include COMPONENT development)
install(EXPORT plumb-targets NAMESPACE plumb:: DESTINATION lib/cmake/plumb COMPONENT development)
install(FILES cmake/plumb-config.cmake ${CMAKE_BINARY_DIR}/plumb-config-version.cmake
        DESTINATION lib/cmake/plumb COMPONENT development)
install(FILES ${CMAKE_BINARY_DIR}/plumb.pc DESTINATION lib/pkgconfig COMPONENT development)

# The program prints these from its tables of flags.
function(add_manual file)
  set(path ${CMAKE_BINARY_DIR}/share/${file})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${path} COMMAND cli ${ARGN} > ${path} DEPENDS cli)
  set(manuals ${manuals} ${path} PARENT_SCOPE)
endfunction()
add_manual(man/man1/plumb.1 manual)
add_manual(bash-completion/completions/plumb completion bash)
add_manual(zsh/site-functions/_plumb completion zsh)
add_manual(fish/vendor_completions.d/plumb.fish completion fish)
add_custom_target(manuals ALL DEPENDS ${manuals})
install(DIRECTORY ${CMAKE_BINARY_DIR}/share DESTINATION . COMPONENT manuals)

# The libraries of conda environments go along, so that the installed copy outlives them.
set(environments "")
foreach(prefix ${PLUMB_PORTABLE_PREFIX} ${CMAKE_PREFIX_PATH})
  if(EXISTS ${prefix}/conda-meta)
    list(APPEND environments ${prefix})
  endif()
endforeach()
if(environments)
  find_program(PATCHELF patchelf REQUIRED)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  # These are loaded by name, so no program lists them.
  set(loaded libevent_core-2.1.so.7 libnghttp2.so.14 libhdr_histogram.so.6)
  if(EXISTS ${PLUMB_PORTABLE_PREFIX}/conda-meta)
    list(APPEND loaded libcurl.so.4 libsqlite3.so.0)
  endif()
  install(CODE "
    set(carry [[${Python_EXECUTABLE};${PROJECT_SOURCE_DIR}/scripts/carry.py]]
              --patchelf [[${PATCHELF}]] --strip [[${CMAKE_STRIP}]] --from [[${environments}]])
    execute_process(COMMAND \${carry} --loaded ${loaded} --into \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\"
                    COMMAND_ERROR_IS_FATAL ANY)")
endif()
