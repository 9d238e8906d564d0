tailrace_test_program(cluster_test
  SOURCES ../nic/host.cpp ../nic/peer.cpp cluster.cpp command_test.cpp connections_test.cpp
          files_test.cpp network_test.cpp strict_test.cpp
  LIBRARIES cm_endpoints tailrace_test_support nlohmann_json::nlohmann_json)
set_target_properties(cluster_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_test(NAME cluster COMMAND cluster_test --gtest_filter=-Files.*:Tutorial.*)
add_test(NAME cluster.programs COMMAND cluster_test --gtest_filter=Files.*:Tutorial.*)
set_tests_properties(cluster.programs PROPERTIES LABELS unsanitized)

add_executable(cluster_node node.cpp)
target_include_directories(cluster_node PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(cluster_node PRIVATE -O2)
target_link_libraries(cluster_node PRIVATE PkgConfig::rdmacm PkgConfig::ibverbs)
add_test(NAME cluster.soak COMMAND ${PROJECT_SOURCE_DIR}/scripts/cluster-soak
         --built ${PROJECT_BINARY_DIR} --nodes 8 --for 6 --seed 1)
