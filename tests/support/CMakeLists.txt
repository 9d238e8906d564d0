# What black-box tests need: link tailrace_test_support, and include "support/....h".
#
# Labels on a test say where it cannot run:
#   vm           boots QEMU; left out by sanitizer builds and by `scripts/test --quick`
#   slow         builds or runs something a second time; left out by `scripts/test --quick`
#   unsanitized  left out by all sanitizer builds
#   no-tsan      left out by the ThreadSanitizer build
add_library(tailrace_test_support STATIC files.cpp ports.cpp process.cpp product.cpp)
target_include_directories(tailrace_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests
                           ${PROJECT_SOURCE_DIR}/src)
set_target_properties(tailrace_test_support PROPERTIES UNITY_BUILD ON)
target_compile_options(tailrace_test_support PRIVATE -O0)
target_compile_definitions(tailrace_test_support PRIVATE
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}"
  BIN_DIR="${CMAKE_INSTALL_BINDIR}" LIB_DIR="${CMAKE_INSTALL_LIBDIR}"
  SANITIZER_RUNTIME="${TAILRACE_SANITIZER_RUNTIME}")
add_dependencies(tailrace_test_support tailrace_command)
