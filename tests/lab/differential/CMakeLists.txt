if(TAILRACE_SANITIZE)
  return()
endif()

add_executable(verbs_walk lab.cpp objects.cpp states.cpp traffic.cpp walk.cpp)
set_target_properties(verbs_walk PROPERTIES UNITY_BUILD ON)
target_compile_options(verbs_walk PRIVATE -O0)
target_link_libraries(verbs_walk PRIVATE tailrace_test_support PkgConfig::ibverbs)

add_executable(cm_walk cm_walk.cpp)
target_compile_options(cm_walk PRIVATE -O0)
target_link_libraries(cm_walk PRIVATE PkgConfig::rdmacm)

tailrace_test_program(differential_test SOURCES differential_test.cpp
                      LIBRARIES tailrace_test_support)
add_dependencies(differential_test cm_walk verbs_walk)
tailrace_cases(differential differential_test LABELS vm)
