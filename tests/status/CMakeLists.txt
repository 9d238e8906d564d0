tailrace_test_program(status_test SOURCES counters_test.cpp status_test.cpp LIBRARIES puppet_support)
set_target_properties(status_test PROPERTIES UNITY_BUILD ON)
add_test(NAME status COMMAND status_test)
