// Fortified longjmp refuses to leave an alternate signal stack that it cannot recognise.
#undef _FORTIFY_SOURCE

#include "nic/memory/fault_handler.h"

#include <csignal>

#include "base/signals.h"
#include "nic/memory/short_copy.h"

namespace tailrace::nic {

constinit __attribute__((tls_model("initial-exec"))) thread_local sigjmp_buf* recovery = nullptr;

namespace {

using Handler = void (*)(int, siginfo_t*, void*);

struct sigaction previous_segv;
struct sigaction previous_bus;

bool is_fault(const siginfo_t* info) { return info->si_code > 0; }

/// Deals with the signal, or returns the program's handler for it.
[[gnu::noinline]] Handler triage(int signal, siginfo_t* info, void* context) {
  if (is_fault(info) && fail_short_copy(context)) return nullptr;
  if (is_fault(info) && recovery != nullptr) {
    // Restored here, so that a copy takes no system call to save it.
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(*recovery, 1);
  }
  struct sigaction& previous = signal == SIGSEGV ? previous_segv : previous_bus;
  const struct sigaction action = previous;
  if (action.sa_handler == SIG_IGN && !is_fault(info)) return nullptr;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    die_on_return(signal, info);
    return nullptr;
  }
  if ((action.sa_flags & SA_RESETHAND) != 0) previous.sa_handler = SIG_DFL;
  return action.sa_sigaction;  // The kernel, too, gives either kind all three arguments.
}

/// The tail call takes this frame off the stack. The build optimises this file for that reason.
void on_signal(int signal, siginfo_t* info, void* context) {
  if (const Handler handler = triage(signal, info, context)) handler(signal, info, context);
}

void take_over(int signal, struct sigaction& previous) {
  sigaction(signal, nullptr, &previous);
  struct sigaction action = previous;  // The program's handler keeps its mask and its stack.
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    action.sa_flags = SA_ONSTACK | SA_RESTART;
  }
  action.sa_flags = (action.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
  action.sa_sigaction = on_signal;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void install_fault_handler() {
  take_over(SIGSEGV, previous_segv);
  take_over(SIGBUS, previous_bus);
}

}  // namespace tailrace::nic
