# What the command shares with the layer. libdw itself is loaded only when it is needed.
find_path(LIBDW_INCLUDE_DIR elfutils/libdwfl.h REQUIRED)
tailrace_layer(check_symbols SOURCES suppressions.cpp symbols.cpp USES base)
target_include_directories(tailrace_check_symbols PRIVATE ${LIBDW_INCLUDE_DIR})

tailrace_layer(check USES check_symbols crash status SOURCES allocator.cpp check.cpp events.cpp
               findings.cpp lifetimes.cpp memory.cpp queues.cpp rdma_cm.cpp requests.cpp stack.cpp
               thread_sanitizer.cpp work_queue.cpp)
