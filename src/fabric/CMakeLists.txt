tailrace_layer(fabric USES base SOURCES directory.cpp mapping.cpp network.cpp watcher.cpp)
