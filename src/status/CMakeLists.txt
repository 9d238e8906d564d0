tailrace_layer(status USES base SOURCES status_file.cpp)
