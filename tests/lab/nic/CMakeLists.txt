tailrace_test_program(nic_test
  SOURCES completion_test.cpp crowd_test.cpp extensions_test.cpp guarantees_test.cpp
          guest_test.cpp emulation_test.cpp
          main.cpp memory_test.cpp side.cpp
          objects_test.cpp order_test.cpp peer.cpp queue_test.cpp refusal_test.cpp
          scale_test.cpp shm/bad_fabric_test.cpp shm/bad_peer_test.cpp transfer_test.cpp
          unreliable_test.cpp
  LIBRARIES tailrace tailrace_test_support)

tailrace_cases(nic nic_test)
# The scale tests are slow under ASan, and need single-threaded children, which TSan does not give.
tailrace_label(nic unsanitized Unsanitized Scale)
tailrace_label(nic no-tsan Garbage) # Its WRs share buffers, which TSan reports as a race.

tailrace_cases(nic.guarded nic_test ONLY Crowd Guest Placement ENVIRONMENT RUN_GUARDED=1)
# It closes descriptors under the guard's threads, which is the very race that TSan reports.
tailrace_label(nic.guarded no-tsan ClosedAndReusedDescriptorsAreLeftAlone)
tailrace_cases(nic.ib nic_test ONLY Transfer Order LABELS unsanitized ENVIRONMENT RUN_LINK=ib)
tailrace_cases(nic.roce nic_test ONLY Transfer Order LABELS no-tsan ENVIRONMENT RUN_LINK=roce)
# On iWARP a SEND does not wait for its receive.
tailrace_cases(nic.iwarp nic_test ONLY Transfer LABELS no-tsan ENVIRONMENT RUN_LINK=iwarp
               EXCEPT ARequesterThatSleepsStillRetries AWriteDoesNotOvertakeASend
                      InlineDataIsTakenAtThePostAndNeedsNoKey SendsWaitForReceivesAndKeepTheirOrder)
# A container has its own loopback.
tailrace_cases(nic.wire nic_test ONLY Transfer Order Placement Queues EXCEPT Container Filtered
               LABELS no-tsan ENVIRONMENT RUN_WIRE=1)

tailrace_cases(nic.worst nic_test ONLY Guarantees Order ENVIRONMENT TAILRACE_WORST_CASE=1)
tailrace_cases(nic.worst.wire nic_test ONLY Guarantees Order EXCEPT Container Filtered LABELS no-tsan
               ENVIRONMENT TAILRACE_WORST_CASE=1 RUN_WIRE=1)

add_subdirectory(shm)

# The peer's own writes and its NIC's are ordered through the other process, which TSan cannot see.
foreach(cases nic nic.worst)
  tailrace_label(${cases} no-tsan WithItsFencesAProgramRunsAsIfInOrder)
endforeach()
