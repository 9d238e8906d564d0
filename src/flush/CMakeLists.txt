tailrace_layer(flush USES common SOURCES completion_queue.cpp harvest.cpp queue_pair.cpp
               scheduler.cpp settle.cpp transitions.cpp work_queue.cpp)
set_target_properties(tailrace_flush PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
if(TAILRACE_SANITIZE)
  target_compile_definitions(tailrace_flush PUBLIC TAILRACE_CHECK_INVARIANTS)
endif()
