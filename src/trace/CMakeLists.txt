tailrace_layer(trace USES base SOURCES trace.cpp)
