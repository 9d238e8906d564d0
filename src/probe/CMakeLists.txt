# Plain verbs and librdmacm: nothing here uses the rest of Tailrace.
add_library(tailrace_probe_fixture STATIC fixture.cpp cq.cpp device.cpp manager.cpp qp.cpp qp_post.cpp
            tally.cpp verdict.cpp)
target_include_directories(tailrace_probe_fixture PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tailrace_probe_fixture PUBLIC PkgConfig::rdmacm PkgConfig::ibverbs
                      ${tailrace_fmt} Threads::Threads)

file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
add_executable(tailrace_probe cases.cpp main.cpp runner.cpp ${cases})
target_link_libraries(tailrace_probe PRIVATE tailrace_probe_fixture ${CMAKE_DL_LIBS})
set_target_properties(tailrace_probe PROPERTIES OUTPUT_NAME probe
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tailrace)
install(TARGETS tailrace_probe DESTINATION ${CMAKE_INSTALL_LIBDIR}/tailrace)

# The probe mostly waits, so it is built for a quick compilation.
foreach(target tailrace_probe_fixture tailrace_probe)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${target} PRIVATE -Og)
endforeach()
