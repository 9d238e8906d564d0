tailrace_test_program(check_test SOURCES check_test.cpp
                      LIBRARIES puppet_support tailrace_check_symbols)
set_target_properties(check_test PROPERTIES UNITY_BUILD ON)
add_test(NAME check COMMAND check_test --gtest_filter=-CheckUnsanitized.*)
add_test(NAME check.freed COMMAND check_test --gtest_filter=CheckUnsanitized.*)
set_tests_properties(check.freed PROPERTIES LABELS unsanitized)

tailrace_fuzzer(suppressions suppressions_fuzzer.cpp tailrace_check_symbols)
