add_executable(failover failover.c)
target_link_libraries(failover PRIVATE PkgConfig::rdmacm PkgConfig::ibverbs)
