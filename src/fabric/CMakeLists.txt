tailrace_layer(fabric USES base SOURCES directory.cpp)
