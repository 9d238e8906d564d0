# Faults, checks, sweep, status and trace, through the command and on one scripted program.
add_executable(puppet puppet.c)
target_compile_definitions(puppet PRIVATE _GNU_SOURCE)
target_compile_options(puppet PRIVATE -g)
target_link_libraries(puppet PRIVATE PkgConfig::ibverbs Threads::Threads)

tailrace_test_program(tools_test SOURCES check_test.cpp fault_test.cpp on_rxe_test.cpp puppet.cpp
                      rule_test.cpp sweep_test.cpp watch_test.cpp
                      LIBRARIES tailrace_check_symbols tailrace_fault_rule tailrace_test_support
                      nlohmann_json::nlohmann_json)
set_target_properties(tools_test PROPERTIES UNITY_BUILD ON)
add_dependencies(tools_test puppet)

add_test(NAME tools.faults COMMAND tools_test --gtest_filter=Rules.*:Fault*)
add_test(NAME tools.faults.cm COMMAND tools_test --gtest_filter=ConnectionFault.*)
add_test(NAME tools.check COMMAND tools_test --gtest_filter=Check.*)
add_test(NAME tools.check.freed COMMAND tools_test --gtest_filter=CheckUnsanitized.*)
add_test(NAME tools.sweep COMMAND tools_test --gtest_filter=Sweep.*)
add_test(NAME tools.watch COMMAND tools_test --gtest_filter=Status.*:Trace.*)
add_test(NAME tools.rxe COMMAND tools_test --gtest_filter=OnRxe.*)
set_tests_properties(tools.faults.cm tools.check.freed PROPERTIES LABELS unsanitized)
set_tests_properties(tools.rxe PROPERTIES LABELS vm PROCESSORS 2)

tailrace_fuzzer(fault_rules rules_fuzzer.cpp tailrace_fault_rule)
tailrace_fuzzer(suppressions suppressions_fuzzer.cpp tailrace_check_symbols)
