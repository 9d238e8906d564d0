tailrace_layer(flush USES base SOURCES completion_queue.cpp harvest.cpp queue_pair.cpp
               scheduler.cpp settle.cpp transitions.cpp work_queue.cpp)
if(TAILRACE_SANITIZE)
  target_compile_definitions(tailrace_flush PUBLIC TAILRACE_CHECK_INVARIANTS)
endif()
