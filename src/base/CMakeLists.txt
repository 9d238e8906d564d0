tailrace_layer(base SOURCES append.cpp invariant.cpp kept_descriptor.cpp log.cpp options.cpp
               report.cpp signals.cpp spin_lock.cpp thread_sanitizer.cpp words.cpp)
# The tests' model of the engine defines its own invariant_broken, so this one needs an object file
# of its own that the linker can leave out.
set_source_files_properties(invariant.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tailrace_base PUBLIC ${PROJECT_SOURCE_DIR}/src
                           ${PROJECT_SOURCE_DIR}/include)
target_include_directories(tailrace_base SYSTEM PUBLIC ${ibverbs_INCLUDE_DIRS})
target_compile_definitions(tailrace_base PUBLIC TAILRACE_SANITIZE="${TAILRACE_SANITIZE}")
# A fixed thousands separator keeps fmt from linking C++ locales into the libraries.
target_compile_definitions(tailrace_base PUBLIC TAILRACE_VERSION="${PROJECT_VERSION}"
                           "FMT_STATIC_THOUSANDS_SEPARATOR=','")
target_link_libraries(tailrace_base PUBLIC Boost::headers ${tailrace_fmt} tl::expected
                      Threads::Threads ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json)
# Nothing here is on the data path, and JSON and formatting are most of the guard's size. A sanitizer
# build may be of any size, and is quicker to compile unoptimised.
if(NOT TAILRACE_SANITIZE)
  set_source_files_properties(log.cpp options.cpp report.cpp words.cpp PROPERTIES COMPILE_OPTIONS -Os)
endif()

# The fork handlers and the count of threads must exist only once in a process. libtailrace.so links
# this code, and the lab library calls it there.
tailrace_layer(base_process SOURCES fork.cpp thread.cpp USES base)

file(GLOB_RECURSE product CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*)
set(settings ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_BUILD_TYPE}
    ${CMAKE_CXX_FLAGS} ${TAILRACE_SANITIZE} ${ibverbs_VERSION})
add_custom_command(OUTPUT build_id.cpp DEPENDS ${product} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=build_id.cpp -DSOURCES=${PROJECT_SOURCE_DIR}/src
          "-DSETTINGS=${settings}" -DVERSION=${PROJECT_VERSION}
          -P ${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake)
add_library(tailrace_build_id STATIC build_id.cpp)
target_include_directories(tailrace_build_id PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_target_properties(tailrace_build_id PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
