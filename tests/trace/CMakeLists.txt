tailrace_test_program(trace_test SOURCES trace_test.cpp LIBRARIES puppet_support)
add_test(NAME trace COMMAND trace_test)
