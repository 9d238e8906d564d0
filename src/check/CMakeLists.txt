# What the command shares with the layer. libdw itself is loaded at the first finding.
find_path(LIBDW_INCLUDE_DIR elfutils/libdwfl.h REQUIRED)
tailrace_layer(check_symbols SOURCES suppressions.cpp symbols.cpp USES base)
target_include_directories(tailrace_check_symbols PRIVATE ${LIBDW_INCLUDE_DIR})

tailrace_layer(check SOURCES check.cpp events.cpp findings.cpp lifetimes.cpp memory.cpp queues.cpp
               requests.cpp thread_sanitizer.cpp work_queue.cpp USES check_symbols interpose status trace)
