# Builds against an installed Plumb. README.md says how.
cmake_minimum_required(VERSION 3.20)
project(plumb_examples LANGUAGES C)

find_package(plumb REQUIRED)
find_package(Threads REQUIRED)

add_executable(compare compare.c)
target_link_libraries(compare PRIVATE plumb::plumb)

add_executable(pipe pipe.c)
target_link_libraries(pipe PRIVATE plumb::plumb Threads::Threads)

plumb_add_module(tiny tiny.c)
target_link_libraries(tiny PRIVATE m)
