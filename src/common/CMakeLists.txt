tailrace_layer(common SOURCES board.cpp debug_tools.cpp event_port.cpp fork.cpp
               import_hook.cpp log.cpp options.cpp report.cpp spin_lock.cpp thread.cpp trace.cpp)
find_path(VALGRIND_INCLUDE_DIR valgrind/memcheck.h REQUIRED)
target_include_directories(tailrace_common SYSTEM PRIVATE ${VALGRIND_INCLUDE_DIR})
target_compile_definitions(tailrace_common PRIVATE TAILRACE_SANITIZE="${TAILRACE_SANITIZE}")
target_include_directories(tailrace_common PUBLIC ${PROJECT_SOURCE_DIR}/src
                           ${PROJECT_SOURCE_DIR}/include)
target_include_directories(tailrace_common SYSTEM PUBLIC ${ibverbs_INCLUDE_DIRS})
target_link_libraries(tailrace_common PUBLIC Boost::headers fmt::fmt-header-only tl::expected
                      Threads::Threads ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(tailrace_common PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
