#pragma once

#include <csetjmp>

namespace tailrace::nic {

/// Where this thread resumes if it faults, while it is inside a copy.
extern constinit __attribute__((tls_model("initial-exec"))) thread_local sigjmp_buf* recovery;

/// Handles SIGSEGV and SIGBUS from now on. Any that is not a copy's goes where it went before, and
/// shows no trace of this handler.
void install_fault_handler();

}  // namespace tailrace::nic
