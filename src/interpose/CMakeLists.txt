tailrace_layer(interpose USES base SOURCES stand_in.cpp event_backlog.cpp import_hook.cpp
               libraries.cpp program_hooks.cpp)
