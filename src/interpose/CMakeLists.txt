tailrace_layer(interpose USES base SOURCES event_port.cpp event_queue.cpp import_hook.cpp
               libraries.cpp program_hooks.cpp)
