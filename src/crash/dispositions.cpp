// A handler of the program's may mend a fault, as a JVM's does, or end by raising the signal
// again. So ours stays in the kernel, and stands for whatever the program has asked for.

#include "crash/dispositions.h"

#include <pthread.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>

#include "base/signals.h"
#include "interpose/libraries.h"
#include "interpose/program_hooks.h"

// The linker's names for the bounds of this library's code.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], __etext[];

namespace tailrace::crash {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

constexpr int kFatal[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP, SIGSYS};

struct sigaction wanted[NSIG];
pid_t owner;  ///< Of `wanted`, which a child of vfork shares.
void (*say_last_words)(int);
void* abort_address;

bool is_within_abort() {
  struct Search {
    bool found = false;
    int frames_left = 16;
  } search;
  const auto look = [](_Unwind_Context* frame, void* argument) {
    auto& [found, frames_left] = *static_cast<Search*>(argument);
    found = _Unwind_GetRegionStart(frame) == reinterpret_cast<uintptr_t>(abort_address);
    return found || --frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  _Unwind_Backtrace(look, &search);
  return search.found;
}

/// When a handler returns to `abort`, that takes ours away unseen, and raises the signal again.
void handle_abort(Handler handler, siginfo_t* info, void* context) {
  handler(SIGABRT, info, context);
  if (is_within_abort()) say_last_words(SIGABRT);
}

[[gnu::noinline]] Handler triage(int signal, siginfo_t* info) {
  const struct sigaction action = wanted[signal];
  if (action.sa_handler == SIG_DFL)
    return say_last_words(signal), die_on_return(signal, info), nullptr;
  if ((action.sa_flags & SA_RESETHAND) != 0) wanted[signal].sa_handler = SIG_DFL;
  return action.sa_sigaction;
}

/// The tail call takes this frame off the stack.
void on_fatal_signal(int signal, siginfo_t* info, void* context) {
  const Handler handler = triage(signal, info);
  if (handler == nullptr) return;
  signal == SIGABRT ? handle_abort(handler, info, context) : handler(signal, info, context);
}

/// The software NIC's handler counts too: it passes signals on to this one.
bool is_ours(const struct sigaction& action) {
  const auto* address = reinterpret_cast<const char*>(action.sa_sigaction);
  return address >= __ehdr_start && address < __etext;
}

int stand_in(int signal, const struct sigaction& action, Handler ours) {
  wanted[signal] = action;
  struct sigaction real = action;
  if (action.sa_handler == SIG_DFL) real.sa_flags = SA_ONSTACK | SA_RESTART;
  real.sa_flags = (real.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
  real.sa_sigaction = ours;
  return sigaction(signal, &real, nullptr);
}

int hooked_sigaction(int signal, const struct sigaction* action, struct sigaction* old) {
  if (std::ranges::count(kFatal, signal) == 0) return sigaction(signal, action, old);
  struct sigaction present {};
  sigaction(signal, nullptr, &present);
  const struct sigaction before = is_ours(present) ? wanted[signal] : present;
  int result = 0;
  if (action != nullptr) {
    // A handler that was set behind our back may lead to ours, which must then not lead to it.
    const bool stands_in =
        getpid() == owner &&
        (action->sa_handler == SIG_DFL ||
         (is_ours(present) && action->sa_handler != SIG_IGN && !is_ours(*action)));
    result = stands_in ? stand_in(signal, *action,
                                  is_ours(present) ? present.sa_sigaction : on_fatal_signal)
                       : sigaction(signal, action, nullptr);
  }
  if (old != nullptr) *old = before;
  return result;
}

sighandler_t hooked_signal(int number, sighandler_t handler) {
  if (std::ranges::count(kFatal, number) == 0) return signal(number, handler);
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  struct sigaction old {};
  return hooked_sigaction(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

}  // namespace

void catch_deaths(void (*last_words)(int signal)) {
  say_last_words = last_words;
  abort_address = definition_of("abort");
  owner = getpid();
  pthread_atfork(nullptr, nullptr, [] { owner = getpid(); });
  // For an overflow of this thread's stack.
  alignas(64) static char spare[128 << 10];
  const stack_t ours{spare, 0, sizeof spare};
  stack_t present{};
  if (sigaltstack(nullptr, &present) == 0 && (present.ss_flags & SS_DISABLE) != 0)
    sigaltstack(&ours, nullptr);
  for (const int signal : kFatal) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) stand_in(signal, action, on_fatal_signal);
  }
  hook_program({{"sigaction", hooked_sigaction}, {"signal", hooked_signal}});
}

}  // namespace tailrace::crash
