tailrace_layer(trace USES base SOURCES file.cpp trace.cpp)
