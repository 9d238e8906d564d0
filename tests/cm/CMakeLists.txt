# These programs link the library ahead of the stock ones, which has the effect of preloading it.
add_library(cm_endpoints STATIC endpoints.cpp)
target_include_directories(cm_endpoints PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(cm_endpoints PUBLIC tailrace PkgConfig::rdmacm)
add_executable(cm_peer peer.cpp)
target_link_libraries(cm_peer PRIVATE cm_endpoints)
add_executable(cm_late_loader late_loader.cpp)
target_link_libraries(cm_late_loader PRIVATE tailrace)
foreach(target cm_endpoints cm_peer cm_late_loader)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

tailrace_test_program(cm_test
  SOURCES addresses_test.cpp channel_test.cpp connection_test.cpp datagram_test.cpp
          defects_test.cpp endings_test.cpp fork_test.cpp peers.cpp processes_test.cpp
  LIBRARIES cm_endpoints tailrace_test_support)
set_target_properties(cm_test PROPERTIES UNITY_BUILD ON)
target_compile_definitions(cm_test PRIVATE CM_PEER="$<TARGET_FILE:cm_peer>"
                           CM_LATE_LOADER="$<TARGET_FILE:cm_late_loader>")
add_dependencies(cm_test cm_peer cm_late_loader)

function(cm_suite name nic filter)
  add_test(NAME cm.${name} COMMAND cm_test --gtest_filter=${filter})
  set_tests_properties(cm.${name} PROPERTIES ENVIRONMENT "TAILRACE_NIC=${nic}" LABELS "${ARGN}")
endfunction()

cm_suite(events ideal -Endings.*:Fork.*:Bare*:Cancellation.*)
cm_suite(fork ideal Fork.* no-tsan) # It starts threads in the child of a threaded process.
cm_suite(cancellation ideal Cancellation.* unsanitized) # They lose track of a cancelled stack.
foreach(nic ideal hns irdma mana erdma ehca rxe siw)
  cm_suite(endings.${nic} ${nic} Endings.*)
endforeach()
cm_suite(bare.irdma "irdma;TAILRACE_NO_GUARD=1" BareIrdma.*)
cm_suite(bare.siw "siw;TAILRACE_NO_GUARD=1" BareSiw.*)

tailrace_test_program(cm_deadlines_test SOURCES deadlines_test.cpp
                      LIBRARIES cm_alone tailrace_test_support)
tailrace_unit_test(cm.deadlines cm_deadlines_test)

tailrace_fuzzer(cm_commands commands_fuzzer.cpp cm_alone)
