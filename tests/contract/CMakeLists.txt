tailrace_test_program(contract_test SOURCES defects.cpp imitation_test.cpp kernel_test.cpp
                      probe_test.cpp results.cpp LIBRARIES tailrace_test_support)
target_link_libraries(contract_test PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(contract_test PROPERTIES UNITY_BUILD ON)

foreach(nic ideal hns irdma mana erdma ehca rxe siw)
  add_test(NAME contract.${nic} COMMAND contract_test --gtest_filter=*/Imitation.*/${nic}:-*OnEachLink*)
endforeach()
add_test(NAME contract.links COMMAND contract_test --gtest_filter=*OnEachLink*/ideal:*OnEachLink*/mana)
add_test(NAME contract.probe COMMAND contract_test --gtest_filter=Probe.*)
foreach(device rxe siw)
  add_test(NAME contract.kernel.${device} COMMAND contract_test --gtest_filter=*/Kernel.*/${device})
  set_tests_properties(contract.kernel.${device} PROPERTIES LABELS vm PROCESSORS 2)
endforeach()
