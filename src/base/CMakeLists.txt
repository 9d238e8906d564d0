tailrace_layer(base SOURCES append.cpp debug_tools.cpp kept_descriptor.cpp log.cpp options.cpp report.cpp
               signals.cpp spin_lock.cpp)
find_path(VALGRIND_INCLUDE_DIR valgrind/memcheck.h REQUIRED)
target_include_directories(tailrace_base SYSTEM PRIVATE ${VALGRIND_INCLUDE_DIR})
target_include_directories(tailrace_base PUBLIC ${PROJECT_SOURCE_DIR}/src
                           ${PROJECT_SOURCE_DIR}/include)
target_include_directories(tailrace_base SYSTEM PUBLIC ${ibverbs_INCLUDE_DIRS})
target_compile_definitions(tailrace_base PRIVATE TAILRACE_SANITIZE="${TAILRACE_SANITIZE}")
# The separator keeps C++ locales out of the libraries.
target_compile_definitions(tailrace_base PUBLIC TAILRACE_VERSION="${PROJECT_VERSION}"
                           "FMT_STATIC_THOUSANDS_SEPARATOR=','")
target_link_libraries(tailrace_base PUBLIC Boost::headers fmt::fmt-header-only tl::expected
                      Threads::Threads ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json)

# What a process has once. The lab borrows it from libtailrace.so.
tailrace_layer(base_process SOURCES fork.cpp thread.cpp USES base)
# Nothing here is on the data path, and JSON and formatting are most of the guard's size.
set_source_files_properties(log.cpp options.cpp report.cpp PROPERTIES COMPILE_OPTIONS -Os)
