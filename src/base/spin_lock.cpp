#include "base/spin_lock.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "base/errno_keeper.h"

namespace tailrace {

void Backoff::pause() {
  constexpr unsigned kSpins = 200;
  constexpr unsigned kYields = 200;
  ++rounds_;
  if (rounds_ <= kSpins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  } else if (rounds_ <= kSpins + kYields) {
    sched_yield();
  } else {
    const ErrnoKeeper keeper;
    const timespec moment{.tv_nsec = 20'000};
    syscall(SYS_nanosleep, &moment, nullptr);  // glibc's wrapper is a cancellation point.
  }
}

void SpinLock::lock_contended() {
  Backoff backoff;
  while (locked_.load(std::memory_order_relaxed) || !try_lock()) backoff.pause();
}

}  // namespace tailrace
