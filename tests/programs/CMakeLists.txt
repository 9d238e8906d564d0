pkg_check_modules(ompi REQUIRED IMPORTED_TARGET ompi-c)
add_executable(mpi_allreduce mpi_allreduce.c)
target_link_libraries(mpi_allreduce PRIVATE PkgConfig::ompi)

tailrace_test_program(programs_test SOURCES pyverbs_test.cpp stock.cpp stock_test.cpp
                      LIBRARIES cm_alone tailrace_wire tailrace_test_support)
set_target_properties(programs_test PROPERTIES UNITY_BUILD ON)
add_dependencies(programs_test mpi_allreduce)

add_test(NAME programs COMMAND programs_test --gtest_filter=Programs*)
add_test(NAME programs.pyverbs COMMAND programs_test --gtest_filter=Pyverbs.*)
add_test(NAME programs.rxe COMMAND programs_test --gtest_filter=OnRxe.*)
set_tests_properties(programs PROPERTIES LABELS unsanitized PROCESSORS 2)
set_tests_properties(programs.pyverbs PROPERTIES LABELS no-tsan)
set_tests_properties(programs.rxe PROPERTIES LABELS vm PROCESSORS 2)

# The programs that keep features from an iWARP device, on an imitation of one.
add_test(NAME programs.irdma
         COMMAND programs_test --gtest_filter=*/send_bw*:*/ucx_tag_lat:*/rping:*OpenMpi*)
set_tests_properties(programs.irdma PROPERTIES ENVIRONMENT RUN_NIC=irdma
                     LABELS "unsanitized;slow" PROCESSORS 2)

# Correct programs get no error from --check. perftest -R is left out: its client races its server's
# second listen, and checks slow the server down.
add_test(NAME programs.checked COMMAND programs_test --gtest_filter=Programs*:-*_lat_cm:*_bw_cm)
set_tests_properties(programs.checked PROPERTIES ENVIRONMENT RUN_OPTIONS=--check
                     LABELS "unsanitized;slow" PROCESSORS 2)

# Between two addresses, and MPI on four. qperf knows only LIDs unless it uses rdma_cm, and on iWARP
# programs keep to rdma_cm.
set(on_ib Programs*:-*ipv6)
set(on_roce Programs*:-*ipv6:*qperf_rc:*qperf_ud:*Openib)
set(on_iwarp *_cm:*/rping:*/rdma_client:*/ucmatose:*/rstream:*/fio_*:*_msg)
foreach(link ib roce iwarp)
  add_test(NAME programs.${link} COMMAND programs_test --gtest_filter=${on_${link}})
  set_tests_properties(programs.${link} PROPERTIES ENVIRONMENT RUN_LINK=${link}
                       LABELS "unsanitized;slow" PROCESSORS 2)
endforeach()
add_test(NAME programs.wire COMMAND programs_test --gtest_filter=${on_roce}:*mckey)
set_tests_properties(programs.wire PROPERTIES ENVIRONMENT "RUN_LINK=roce;RUN_WIRE=1"
                     LABELS "unsanitized;slow" PROCESSORS 2)
