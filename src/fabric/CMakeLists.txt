tailrace_layer(fabric SOURCES copy.cpp direct.cpp directory.cpp fault_handler.cpp futex.cpp
               mapping.cpp node.cpp node_file.cpp peer.cpp short_copy.cpp USES common)
set_target_properties(tailrace_fabric PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(fault_handler.cpp PROPERTIES COMPILE_OPTIONS -O2
                            SKIP_UNITY_BUILD_INCLUSION ON)
