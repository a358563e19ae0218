cmake_minimum_required(VERSION 3.20)
file(STRINGS include/plumb/core.h version_line REGEX "define PLUMB_VERSION")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(plumb VERSION ${version} LANGUAGES C)

option(PLUMB_WERROR "Make warnings errors" OFF)
option(PLUMB_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(PLUMB_FUZZ "With PLUMB_SANITIZE and Clang, build for libFuzzer" OFF)
option(PLUMB_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
set(PLUMB_RUNTIME_PREFIX "" CACHE PATH "A prefix that is searched for the runtimes' libraries")
set(PLUMB_PORTABLE_PREFIX "" CACHE PATH "A prefix with the packages of cmake/portable.txt")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
if(SKBUILD)
  include(cmake/Wheel.cmake)
  if(PLUMB_BUILT)
    return()
  endif()
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(parts_dir ${CMAKE_BINARY_DIR}/lib/plumb)

# A link, so that no program holds the path, and a copy for other machines only leaves it out.
file(MAKE_DIRECTORY ${parts_dir})
file(REMOVE ${parts_dir}/environment)
if(PLUMB_RUNTIME_PREFIX)
  file(CREATE_LINK ${PLUMB_RUNTIME_PREFIX} ${parts_dir}/environment SYMBOLIC)
endif()

add_compile_definitions(_GNU_SOURCE)
# Generated inputs match NumPy's bit for bit only if no multiply and add are fused.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    $<$<BOOL:${PLUMB_WERROR}>:-Werror>)
# Line numbers are enough for a trace, and compile faster. The build type Debug is for a debugger.
if(PLUMB_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_options(-O1 -g1 -fno-omit-frame-pointer ${sanitizers})
  add_link_options(${sanitizers})
  # Clang lacks GCC's macro, and its check of pointers refuses NULL + 0, as an empty list has it.
  if(PLUMB_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow -D__SANITIZE_ADDRESS__)
  endif()
elseif(PLUMB_SANITIZE_THREADS)
  add_compile_options(-O1 -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O3 -g1)
endif()
# Assertions name their files without this machine's folders. With None, the flags are the caller's.
if(NOT CMAKE_BUILD_TYPE STREQUAL None)
  add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
endif()

find_package(Threads REQUIRED)
find_path(DEFLATE_INCLUDE libdeflate.h REQUIRED)
find_library(DEFLATE_LIBRARY deflate REQUIRED)
find_path(FYAML_INCLUDE libfyaml.h REQUIRED)
find_library(FYAML_LIBRARY fyaml REQUIRED)
find_path(PCRE2_INCLUDE pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
set(libraries ${DEFLATE_LIBRARY} ${FYAML_LIBRARY} ${PCRE2_LIBRARY})

# These are loaded only by a server or its client.
find_path(CURL_INCLUDE curl/curl.h REQUIRED)
find_path(EVENT_INCLUDE event2/event.h REQUIRED)
find_path(NGHTTP2_INCLUDE nghttp2/nghttp2.h REQUIRED)
find_library(EVENT_LIBRARY event_core-2.1 REQUIRED)
find_library(NGHTTP2_LIBRARY nghttp2 REQUIRED)

# And these only by `bench`, `tune` and `report`.
find_path(HDR_INCLUDE hdr/hdr_histogram.h REQUIRED)
find_path(SQLITE_INCLUDE sqlite3.h REQUIRED)
find_library(HDR_LIBRARY hdr_histogram REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
set_source_files_properties(src/compare/kernel_avx2.c PROPERTIES
                            COMPILE_OPTIONS "-mavx2;-mfma;-ffp-contract=fast")
set_source_files_properties(src/compare/kernel_avx512.c PROPERTIES
                            COMPILE_OPTIONS "-mavx512f;-mavx512dq;-ffp-contract=fast")
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER library_sources EXCLUDE REGEX "kernel_avx[0-9]+\\.c$")
endif()

# The programs and the tests use functions that the shared library hides, so they link its objects.
add_library(objects OBJECT ${library_sources})
target_include_directories(objects PUBLIC include src)
target_include_directories(objects SYSTEM PRIVATE ${DEFLATE_INCLUDE} ${FYAML_INCLUDE} ${PCRE2_INCLUDE}
                           ${CURL_INCLUDE} ${EVENT_INCLUDE} ${NGHTTP2_INCLUDE} ${HDR_INCLUDE}
                           ${SQLITE_INCLUDE})
if(PLUMB_SANITIZE OR PLUMB_SANITIZE_THREADS)
  set_source_files_properties(src/base/library.c PROPERTIES
                              COMPILE_DEFINITIONS LIBRARY_FOLDER="${PLUMB_RUNTIME_PREFIX}/lib")
endif()
target_link_libraries(objects PUBLIC ${libraries} Threads::Threads m ${CMAKE_DL_LIBS})
add_library(core STATIC)
target_link_libraries(core PUBLIC objects)

add_library(plumb SHARED)
target_link_libraries(plumb PRIVATE objects)
target_include_directories(plumb INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set(symbols ${PROJECT_SOURCE_DIR}/cmake/symbols.map)
target_link_options(plumb PRIVATE LINKER:--version-script=${symbols})
set_target_properties(plumb PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${symbols})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/cli/user_script.py)
file(READ src/cli/user_script.py script_hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," script_bytes "${script_hex}")
file(CONFIGURE OUTPUT generated/user_script.inc CONTENT "${script_bytes}\n")

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
list(FILTER command_sources EXCLUDE REGEX "main\\.c$")
add_library(commands STATIC ${command_sources})
target_include_directories(commands SYSTEM PRIVATE ${CMAKE_BINARY_DIR}/generated)
target_link_libraries(commands PUBLIC core)
add_executable(cli src/cli/main.c)
target_link_libraries(cli PRIVATE commands)
set_target_properties(cli PROPERTIES OUTPUT_NAME plumb)

add_executable(plumb-worker src/cli/worker_main.c)
target_link_libraries(plumb-worker PRIVATE core)
target_link_options(plumb-worker PRIVATE -Wl,--as-needed)
set_target_properties(plumb-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${parts_dir})

function(add_module name folder)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${folder})
endfunction()

add_module(guard ${parts_dir}/worker modules/guard/guard.c)
install(TARGETS guard DESTINATION lib/plumb/worker)

# A module needs only its runtime's headers, and is left out where they are missing.
function(add_runtime_module name folder include_dir)
  if(NOT include_dir)
    message(WARNING "The headers of ${folder} were not found, so --${name} is left out")
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS modules/${folder}/*.c)
  add_module(${name} ${parts_dir} ${sources})
  target_include_directories(${name} SYSTEM PRIVATE ${include_dir})
  install(TARGETS ${name} DESTINATION lib/plumb)
endfunction()

find_path(ONNXRUNTIME_INCLUDE onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
file(GLOB openvino_wheel ${PLUMB_RUNTIME_PREFIX}/lib/python3*/site-packages/openvino/include)
find_path(OPENVINO_INCLUDE openvino/c/openvino.h HINTS ${openvino_wheel} ${OPENVINO_WHEEL}/include)
add_runtime_module(onnxrt onnxruntime ${ONNXRUNTIME_INCLUDE})
add_runtime_module(openvino openvino ${OPENVINO_INCLUDE})
# It declares the few functions of TensorFlow that it calls, so it is always built.
add_runtime_module(tf tensorflow ${PROJECT_SOURCE_DIR}/modules/tensorflow)

# Headers that lack a name which a module uses are too old, and would fail the whole build.
function(require_declared variable header name)
  if(EXISTS "${${variable}}/${header}")
    file(STRINGS "${${variable}}/${header}" found REGEX ${name} LIMIT_COUNT 1)
  endif()
  if(NOT found)
    set(${variable} ${variable}-NOTFOUND PARENT_SCOPE)
  endif()
endfunction()

find_package(OpenMP COMPONENTS C)
find_path(DNNL_INCLUDE oneapi/dnnl/dnnl.h)
require_declared(DNNL_INCLUDE oneapi/dnnl/dnnl.h dnnl_memory_desc_get_blob)
find_library(DNNL_LIBRARY dnnl)
if(DNNL_LIBRARY AND DNNL_INCLUDE AND OpenMP_C_FOUND)
  add_subdirectory(modules/onednn)
else()
  message(WARNING "A recent oneDNN 3 or OpenMP was not found, so --cpu is left out")
endif()

# Its libraries are loaded when a GPU is asked for, so only their headers are needed here. They are
# the machine's, or else all are the fetched ones, since two releases do not mix. pip takes the
# fetched ones, which match its extra, unless CUDA_HOME is set.
foreach(header cuda.h nvrtc.h cublasLt.h cudnn.h)
  find_path(INCLUDE_${header} ${header} HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
endforeach()
require_declared(INCLUDE_cuda.h cuda.h cuTensorMapEncodeIm2col)
require_declared(INCLUDE_cudnn.h cudnn_graph.h CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP)
set(cuda_includes ${INCLUDE_cuda.h} ${INCLUDE_nvrtc.h} ${INCLUDE_cublasLt.h} ${INCLUDE_cudnn.h})
set(fetched_cuda ${PLUMB_PORTABLE_PREFIX}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
if(EXISTS ${fetched_cuda}/cuda.h
   AND (cuda_includes MATCHES NOTFOUND OR (SKBUILD AND NOT DEFINED ENV{CUDA_HOME})))
  set(cuda_includes ${fetched_cuda} ${PLUMB_PORTABLE_PREFIX}/include)
endif()
if(cuda_includes MATCHES NOTFOUND)
  message(WARNING "The headers of CUDA 12 and cuDNN 9, or later, were not found, so --cuda is left out")
else()
  list(REMOVE_DUPLICATES cuda_includes)
  find_path(NVJPEG_INCLUDE nvjpeg.h HINTS ${cuda_includes}
            PATH_SUFFIXES targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
  require_declared(NVJPEG_INCLUDE nvjpeg.h NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION)
  if(NVJPEG_INCLUDE)
    # Where it lies, it would include the headers of what may be another release of CUDA.
    configure_file(${NVJPEG_INCLUDE}/nvjpeg.h nvjpeg/nvjpeg.h COPYONLY)
    list(APPEND cuda_includes ${CMAKE_BINARY_DIR}/nvjpeg)
  else()
    message(WARNING "A recent nvjpeg.h was not found, so pipes decode every JPEG on the CPU")
  endif()
  add_subdirectory(modules/cuda)
endif()

find_package(JPEG)
find_package(PNG)
if(JPEG_FOUND AND PNG_FOUND)
  add_subdirectory(modules/image)
else()
  message(WARNING "libjpeg-turbo or libpng was not found, so pipes cannot decode images")
endif()

find_package(Python 3.11 COMPONENTS Interpreter)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig as s; print(s.get_path('include'))"
                  OUTPUT_VARIABLE python_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_path(PYTHON_INCLUDE Python.h NO_DEFAULT_PATH
            HINTS ${python_headers} ${PLUMB_PORTABLE_PREFIX}/include/python3.11)
endif()
find_path(DLPACK_INCLUDE dlpack/dlpack.h)
if(PYTHON_INCLUDE AND DLPACK_INCLUDE)
  add_subdirectory(python)
elseif(SKBUILD)
  message(FATAL_ERROR "The headers of Python or DLPack were not found")
else()
  message(WARNING "The headers of Python or DLPack were not found, so the Python package is left out")
endif()

include(cmake/Install.cmake)

if(NOT SKBUILD)
  add_subdirectory(tests EXCLUDE_FROM_ALL)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()
