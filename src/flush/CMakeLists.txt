tailrace_layer(flush USES base SOURCES completion_queue.cpp harvest.cpp queue_pair.cpp
               scheduler.cpp settle.cpp stash.cpp transitions.cpp watch.cpp work_queue.cpp)
if(TAILRACE_SANITIZE)
  target_compile_definitions(tailrace_flush PUBLIC TAILRACE_CHECK_INVARIANTS)
endif()
