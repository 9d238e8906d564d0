# `cpack -G DEB` or `cpack -G TGZ` in a build directory packs everything that is installed.

set(CPACK_PACKAGE_NAME tailrace)
set(CPACK_PACKAGE_CONTACT "The Tailrace project" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION "A guard that makes flush completions dependable for unmodified
libibverbs programs, and a software NIC that runs them without hardware or root.")
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Programs may link the library, so it has a shlibs file and makes dpkg run ldconfig.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# Real devices need a provider, and the header includes libibverbs' own.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libibverbs-dev, ibverbs-utils")

install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tailrace RENAME copyright)
include(CPack)
