# The table of imitations stands alone, so that the command links it without the NIC.
tailrace_layer(nic_profile SOURCES profile.cpp USES common)
tailrace_layer(nic USES nic_profile fabric SOURCES
  address.cpp agent.cpp buffer.cpp context.cpp cq.cpp cq_ex.cpp device.cpp events.cpp failure.cpp
  link.cpp link_life.cpp links.cpp memory.cpp multicast.cpp nic.cpp post.cpp qp.cpp qp_ex.cpp qp_state.cpp
  query.cpp reliable.cpp requester.cpp responder.cpp srq.cpp timers.cpp transitions.cpp
  unreliable.cpp window.cpp)
target_compile_definitions(tailrace_nic PRIVATE TAILRACE_FIRMWARE="${PROJECT_VERSION}")
# As one unit the data path is inlined across files, and the whole compiles several times faster.
set_target_properties(tailrace_nic PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
