if(TAILRACE_SANITIZE)
  return()
endif()

tailrace_test_program(release_test SOURCES package_test.cpp structure_test.cpp
                      LIBRARIES tailrace_test_support)
set_target_properties(release_test PROPERTIES UNITY_BUILD ON)
set(installed "\"${ibverbs_LINK_LIBRARIES}\"")
if(TAILRACE_CONDA)
  string(APPEND installed ",\"${TAILRACE_CONDA}/rdma-core/lib/libibverbs.so.1\"")
endif()
target_compile_definitions(release_test PRIVATE INSTALLED_LIBIBVERBS=${installed}
                           CONDA="${TAILRACE_CONDA}")
add_dependencies(release_test observed)

add_test(NAME release.structure COMMAND release_test --gtest_filter=Exports.*:Layers.*)
add_test(NAME release.package COMMAND release_test --gtest_filter=*.AsADebianPackage*:*.AsAnArchive)
add_test(NAME release.archive COMMAND release_test --gtest_filter=*.FromAGitUrl*)
set_tests_properties(release.archive PROPERTIES LABELS slow PROCESSORS 2
                     SKIP_REGULAR_EXPRESSION "there is no micromamba|no git checkout")
