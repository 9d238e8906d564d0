tailrace_test_program(nic_test
  SOURCES completion_test.cpp crowd_test.cpp guest_test.cpp host.cpp imitation_test.cpp main.cpp memory_test.cpp
          objects_test.cpp order_test.cpp peer.cpp queue_test.cpp refusal_test.cpp
          scale_test.cpp shm/bad_fabric_test.cpp shm/bad_peer_test.cpp transfer_test.cpp
          unreliable_test.cpp
  LIBRARIES tailrace tailrace_test_support)
set_target_properties(nic_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_test(NAME nic COMMAND nic_test --gtest_filter=-Unsanitized.*:Scale.*:*Garbage.*)
add_test(NAME nic.garbage COMMAND nic_test --gtest_filter=*Garbage.*)
add_test(NAME nic.scale COMMAND nic_test --gtest_filter=Scale.*)
add_test(NAME nic.guest COMMAND nic_test --gtest_filter=Unsanitized.*)
set_tests_properties(nic.guest PROPERTIES LABELS unsanitized)
# The garbage test lets its requests share buffers; the scale tests need single-threaded children.
set_tests_properties(nic.garbage nic.scale PROPERTIES LABELS no-tsan)

add_test(NAME nic.guarded COMMAND nic_test --gtest_filter=Crowd.*)
set_tests_properties(nic.guarded PROPERTIES ENVIRONMENT RUN_GUARDED=1)

foreach(link ib roce iwarp)
  add_test(NAME nic.${link} COMMAND nic_test --gtest_filter=Transfer.*:Order.*)
  set_tests_properties(nic.${link} PROPERTIES ENVIRONMENT RUN_LINK=${link} LABELS no-tsan)
endforeach()

# A container has its own loopback.
add_test(NAME nic.wire COMMAND nic_test --gtest_filter=Transfer.*:Order.*:-*Container:*Filtered)
set_tests_properties(nic.wire PROPERTIES ENVIRONMENT RUN_WIRE=1 LABELS no-tsan)

add_subdirectory(shm)
