add_executable(observed observed.c)
target_link_libraries(observed PRIVATE PkgConfig::ibverbs ${CMAKE_DL_LIBS})

tailrace_test_program(observe_test SOURCES observe_test.cpp settings_test.cpp
                      LIBRARIES tailrace_test_support nlohmann_json::nlohmann_json)
set_target_properties(observe_test PROPERTIES UNITY_BUILD ON)
target_compile_definitions(observe_test PRIVATE CONDA="${TAILRACE_CONDA}")
add_dependencies(observe_test observed)
add_test(NAME observe COMMAND observe_test --gtest_filter=-*OnTheRig.*)
add_test(NAME observe.rig COMMAND observe_test --gtest_filter=*OnTheRig.*)
set_tests_properties(observe.rig PROPERTIES LABELS unsanitized)
