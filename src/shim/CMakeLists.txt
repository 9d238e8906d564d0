add_library(tailrace SHARED device_files.cpp dlsym.cpp drain.cpp exports.cpp kernel_descriptors.cpp
            late_hooks.cpp libraries.cpp rdma_cm.cpp stack.cpp stock.cpp unknown_verbs.cpp)
set_source_files_properties(dlsym.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
set_target_properties(tailrace PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(tailrace INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Not libibverbs: naming it would load the system's in the place of the program's own.
target_link_libraries(tailrace PRIVATE tailrace_check tailrace_cm tailrace_fault tailrace_guard
                      tailrace_nic)
target_link_options(tailrace PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:-z,nodelete
                    LINKER:-Bsymbolic-functions)
if(NOT TAILRACE_SANITIZE)
  target_link_options(tailrace PRIVATE -static-libstdc++ LINKER:-z,defs)
endif()
