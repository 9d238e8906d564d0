tailrace_test_program(fault_test SOURCES fault_test.cpp on_rxe_test.cpp rule_test.cpp
                      LIBRARIES puppet_support tailrace_fault_rule)
set_target_properties(fault_test PROPERTIES UNITY_BUILD ON)
add_test(NAME fault COMMAND fault_test --gtest_filter=-ConnectionFault.*:OnRxe.*)
add_test(NAME fault.cm COMMAND fault_test --gtest_filter=ConnectionFault.*)
add_test(NAME fault.rxe COMMAND fault_test --gtest_filter=OnRxe.*)
set_tests_properties(fault.cm PROPERTIES LABELS unsanitized)
set_tests_properties(fault.rxe PROPERTIES LABELS vm PROCESSORS 2)

tailrace_fuzzer(fault_rules rules_fuzzer.cpp tailrace_fault_rule)
