add_library(injection OBJECT injection.c system_calls.c)
target_link_libraries(injection PUBLIC core)
target_link_options(injection INTERFACE
  LINKER:--wrap=memory_alloc,--wrap=memory_zeroed,--wrap=memory_resize,--wrap=memory_free)

add_executable(injected-worker worker.c $<TARGET_OBJECTS:plumb-worker>)
target_link_libraries(injected-worker PRIVATE injection)

add_executable(injected-plumb program.c $<TARGET_OBJECTS:cli>)
target_link_libraries(injected-plumb PRIVATE injection commands)
target_link_options(injected-plumb PRIVATE LINKER:--wrap=main,--wrap=worker_locate)
target_compile_definitions(injected-plumb PRIVATE INJECTED_WORKER="$<TARGET_FILE:injected-worker>")

add_dependencies(injected-worker plumb-worker)
add_dependencies(injected-plumb cli injected-worker)
add_dependencies(test-programs injected-plumb)
