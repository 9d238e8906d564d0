tailrace_test_program(cli_test SOURCES install_test.cpp run_test.cpp sweep_test.cpp
                      LIBRARIES puppet_support)
set_target_properties(cli_test PROPERTIES UNITY_BUILD ON)
add_test(NAME cli COMMAND cli_test --gtest_filter=-Installation.*:Sweep.*)
add_test(NAME cli.sweep COMMAND cli_test --gtest_filter=Sweep.*:-*SharedFabric*)
add_test(NAME cli.installation COMMAND cli_test --gtest_filter=Installation.*:*SharedFabric*)
set_tests_properties(cli.installation PROPERTIES LABELS unsanitized)

add_test(NAME demo COMMAND ${PROJECT_SOURCE_DIR}/scripts/demo ${PROJECT_BINARY_DIR})
set_tests_properties(demo PROPERTIES LABELS unsanitized PASS_REGULAR_EXPRESSION
                     "1000 iters.*16 of 16 requests never came back.*All 16 requests came back")
