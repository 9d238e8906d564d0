#pragma once

#include <pthread.h>

#include <functional>

#include "fabric/network.h"

namespace tailrace::fabric {

/// A thread that sleeps until the network changes.
class Watcher {
 public:
  Watcher(Network& network, std::function<void()> on_change)
      : network_(network), on_change_(std::move(on_change)) {}
  Watcher(const Watcher&) = delete;
  ~Watcher();

  /// Calls `on_change` once at the start, too. Returns 0 or an errno.
  int start();

 private:
  Network& network_;
  std::function<void()> on_change_;
  std::optional<pthread_t> thread_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace tailrace::fabric
