# cpack reads this once it knows the package's name. Both packages have the guard's files, so each
# takes the place of the other.

if(CPACK_PACKAGE_NAME STREQUAL tailrace-guard)
  set(other tailrace)
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build)
  set(CPACK_INSTALL_CMAKE_PROJECTS ${build} Tailrace guard / ${build} Tailrace guard-licence /)
  string(REGEX REPLACE "^tailrace-(guard-)?" tailrace-guard- CPACK_PACKAGE_FILE_NAME
         ${CPACK_PACKAGE_FILE_NAME})
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Dependable RDMA teardown: the guard without the lab")
  set(CPACK_PACKAGE_DESCRIPTION "A guard that makes flush completions dependable for unmodified
libibverbs programs. It has no software NIC, and cannot inject a fault.")
else()
  set(other tailrace-guard)
endif()

set(CPACK_DEBIAN_PACKAGE_CONFLICTS ${other})
set(CPACK_DEBIAN_PACKAGE_REPLACES ${other})
set(CPACK_RPM_PACKAGE_CONFLICTS ${other})
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
