#pragma once

#include <atomic>

namespace tailrace {

/// Paces a loop that waits for another thread. It spins, then yields; only when the other thread
/// stays off the CPU, as it does under a real-time waiter, does it give up the core for a moment.
class Backoff {
 public:
  void pause();

 private:
  unsigned rounds_ = 0;
};

/// A lock for the data path: one atomic exchange to take, a plain store to release.
class SpinLock {
 public:
  bool try_lock() { return !locked_.exchange(true, std::memory_order_acquire); }
  void lock() {
    if (!try_lock()) [[unlikely]] {
      lock_contended();
    }
  }
  bool is_locked() const { return locked_.load(std::memory_order_relaxed); }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  void lock_contended();

  std::atomic<bool> locked_ = false;
};

}  // namespace tailrace
