cmake_minimum_required(VERSION 3.18...3.30)
project(deepspeech_pt LANGUAGES CXX)

option(WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(SANITIZE "Build with AddressSanitizer and UBSan, for bin/sanitize.sh" OFF)
option(BINDINGS "Build the Python modules. Without them, each core is only linked" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)
if(BINDINGS)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
endif()

function(use_project_options target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/native)
  if(MSVC)
    target_compile_options(${target} PRIVATE /utf-8 /permissive-)
    # Else a mutex crashes where another package has loaded an older msvcp140.dll.
    target_compile_definitions(${target} PRIVATE _DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
  else() # -Wpedantic names the extensions that MSVC lacks
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic
                           $<$<BOOL:${WARNINGS_AS_ERRORS}>:-Werror>)
  endif()
  if(SANITIZE)
    target_compile_options(${target} PRIVATE -O1 -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS
                           -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_link_options(${target} PRIVATE -fsanitize=address,undefined)
  endif()
endfunction()

# NAME_core: the given sources, free of Python headers.
# NAME: the module deepspeech_pt._native.NAME, from native/bindings/NAME.cc.
function(add_native_module name)
  add_library(${name}_core STATIC ${ARGN})
  use_project_options(${name}_core)
  target_link_libraries(${name}_core PUBLIC Threads::Threads)
  if(NOT BINDINGS)
    add_library(${name} SHARED $<TARGET_OBJECTS:${name}_core>)
    target_link_libraries(${name} PRIVATE ${name}_core)
    return()
  endif()

  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS
                      ${PROJECT_SOURCE_DIR}/native/bindings/${name}.cc)
  use_project_options(${name})
  target_link_libraries(${name} PRIVATE ${name}_core)
  install(TARGETS ${name} LIBRARY DESTINATION deepspeech_pt/_native)
endfunction()

add_subdirectory(native/features)
add_subdirectory(native/ngram)
add_subdirectory(native/decoder)
add_subdirectory(native/alignment)
add_subdirectory(native/keywords)
