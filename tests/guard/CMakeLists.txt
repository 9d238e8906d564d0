tailrace_test_program(guard_cases SOURCES cases/batches.cpp cases/channel.cpp cases/crowd.cpp
                      cases/descriptors.cpp cases/drain.cpp cases/guest.cpp cases/threads.cpp
                      LIBRARIES tailrace tailrace_probe_bench ${CMAKE_DL_LIBS})
set_target_properties(guard_cases PROPERTIES UNITY_BUILD ON)

add_executable(next_finder next_finder.c)
target_compile_definitions(next_finder PRIVATE _GNU_SOURCE)
target_link_libraries(next_finder PRIVATE ${CMAKE_DL_LIBS})

foreach(program forker host_program)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE PkgConfig::ibverbs Threads::Threads)
endforeach()

tailrace_test_program(guard_test SOURCES guard_test.cpp
                      LIBRARIES tailrace_test_support nlohmann_json::nlohmann_json)
add_dependencies(guard_test forker guard_cases host_program next_finder)
add_test(NAME guard COMMAND guard_test --gtest_filter=-Vm.*:Dlsym.*:Fork.*)
add_test(NAME guard.fork COMMAND guard_test --gtest_filter=Fork.*)
add_test(NAME guard.dlsym COMMAND guard_test --gtest_filter=Dlsym.*)
add_test(NAME guard.vm COMMAND guard_test --gtest_filter=Vm.*)
set_tests_properties(guard.dlsym guard.fork PROPERTIES LABELS unsanitized)
set_tests_properties(guard.vm PROPERTIES LABELS vm PROCESSORS 2)

# Here so that lint reads them; the test builds them again, outside the checkout.
add_library(Tailrace::tailrace ALIAS tailrace)
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/drain drain_examples)
