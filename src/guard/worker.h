#pragma once

#include <pthread.h>

#include <atomic>

#include "base/clock.h"
#include "base/descriptor.h"

namespace tailrace::guard {

/// The thread that serves one context: it sleeps until a descriptor, a deadline or a wake-up.
class Worker {
 public:
  class Duties {
   public:
    /// The worker of a forked child is about to start, and watches nothing yet.
    virtual void on_restart() = 0;
    virtual void on_readable(int fd) = 0;
    /// Returns when to be called again at the latest.
    virtual Time run_due() = 0;

   protected:
    ~Duties() = default;
  };

  explicit Worker(Duties& duties) : duties_(duties) {}
  Worker(const Worker&) = delete;
  ~Worker() { stop(); }

  /// Both return 0 or an errno. `start` does nothing if the thread runs.
  int open();
  int start();
  void stop();

  /// In a forked child this starts the thread.
  void wake();
  void watch(int fd);
  void unwatch(int fd);

  /// The child of a fork has no thread until it needs one.
  void resume_in_child();

 private:
  void run();
  void take_turn();

  Duties& duties_;
  Descriptor epoll_;
  Descriptor wakeup_;
  Time deadline_;
  pthread_t thread_{};
  std::atomic<bool> running_ = false;
  std::atomic<bool> stopping_ = false;
  bool inherited_ = false;
};

}  // namespace tailrace::guard
