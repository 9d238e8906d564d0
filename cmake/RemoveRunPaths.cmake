# scripts/make-archive has cpack run this on the files of an RPM. conda-forge's compiler adds its
# own directory to the search path of each binary.

set(usr ${CPACK_TEMPORARY_DIRECTORY}/usr)
file(GLOB binaries ${usr}/bin/* ${usr}/lib/libtailrace.so.*.*.* ${usr}/lib/libtailrace-lab.so
     ${usr}/lib/tailrace/*)
execute_process(COMMAND patchelf --remove-rpath ${binaries} COMMAND_ERROR_IS_FATAL ANY)
