# Compiler settings and dependencies that all targets share.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(TAILRACE_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
option(TAILRACE_COVERAGE "Count the lines that run, for gcov" OFF)
option(TAILRACE_WERROR "Treat warnings as errors" OFF)
option(TAILRACE_UNITY "Compile each layer as one file: faster from scratch, slower after an edit" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build tree has the layout of an installation, so the command finds its library in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections)
# A hook calls the function that it stands for, which only the PLT is sure to lead to.
add_compile_options(-fplt)
# Newer GCCs take the header's way from an ibv_context to its verbs_context for an overrun.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds>)
if(TAILRACE_WERROR)
  add_compile_options(-Werror)
endif()
if(TAILRACE_SANITIZE)
  add_compile_options(-fsanitize=${TAILRACE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TAILRACE_SANITIZE})
  add_compile_definitions(TAILRACE_CHECK_INVARIANTS)
  # A stock program must load the sanitizer's runtime before an instrumented library.
  string(REGEX REPLACE "^(.).*" "lib\\1san.so" runtime ${TAILRACE_SANITIZE})
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${runtime}
                  OUTPUT_VARIABLE TAILRACE_SANITIZER_RUNTIME OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()

if(TAILRACE_COVERAGE)
  add_link_options(--coverage)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tl-expected REQUIRED)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
pkg_check_modules(rdmacm REQUIRED IMPORTED_TARGET librdmacm)

# What ships has fmt compiled into it, and so loads no libfmt.so into others' programs. A sanitizer
# build uses the library, because instrumenting fmt again in each file would add a quarter to its time.
if(TAILRACE_SANITIZE)
  set(tailrace_fmt fmt::fmt)
else()
  set(tailrace_fmt fmt::fmt-header-only)
endif()

# The data path crosses many small files, and is inlined when the libraries are linked.
include(CheckIPOSupported)
check_ipo_supported(RESULT can_optimise_links LANGUAGES CXX)
if(TAILRACE_SANITIZE OR NOT CMAKE_BUILD_TYPE MATCHES Rel)
  set(can_optimise_links OFF)
endif()
option(TAILRACE_LTO "Optimise the libraries at link time" ${can_optimise_links})

# tailrace_layer(NAME SOURCES file... [USES layer...]) builds the static library tailrace_NAME.
function(tailrace_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES")
  list(TRANSFORM layer_USES PREPEND tailrace_)
  add_library(tailrace_${name} STATIC ${layer_SOURCES})
  target_link_libraries(tailrace_${name} PUBLIC ${layer_USES})
  set_target_properties(tailrace_${name} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${TAILRACE_LTO}
                        UNITY_BUILD ${TAILRACE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# tailrace_guest(TARGET MAP) links a library that lives in others' programs, and exports only MAP.
function(tailrace_guest target map)
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${TAILRACE_LTO}
                        LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${map})
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${map}
                      LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:-z,nodelete
                      LINKER:-Bsymbolic-functions)
  if(NOT TAILRACE_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:-z,defs)
  endif()
endfunction()
