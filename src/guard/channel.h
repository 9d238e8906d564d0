#pragma once

#include <functional>

#include "flush/wakeups.h"
#include "guard/process.h"
#include "guard/worker.h"
#include "interpose/event_port.h"

namespace tailrace::guard {

/// A completion channel that can also carry events for generated flushes. flush::Wakeups decides
/// who is woken, and this class gives it the descriptors and a lock.
class Channel final : private flush::ChannelDevice {
 public:
  using DeviceArm = decltype(ibv_context_ops::req_notify_cq);

  Channel(ibv_comp_channel* real, std::unique_ptr<EventPort> port, Worker& worker,
          DeviceArm device_arm, const flush::Policy& policy)
      : real_(real),
        port_(std::move(port)),
        worker_(worker),
        device_arm_(device_arm),
        wakeups_(*this, policy) {}
  Channel(const Channel&) = delete;
  ~Channel();

  ibv_comp_channel* real() const { return real_; }
  const EventPort& port() const { return *port_; }

  /// Runs `use` on the channel's events, with the lock held.
  template <class Use>
  auto with_wakeups(Use use) {
    const std::lock_guard lock(mutex_);
    return use(wakeups_);
  }

  /// Runs `destroy`. The CQ's unread events go with it, unless that fails.
  int unsubscribe(ibv_cq* cq, const std::function<int()>& destroy);
  /// For the program. Returns 0, EAGAIN, or the error that ended the device's events.
  int take(ibv_cq*& cq);

  /// Around fork.
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }
  void part_from_parent_locked() { wakeups_.part_from_parent(); }

  flush::ListHook context_hook;

 private:
  int arm(ibv_cq* cq, bool solicited_only) override { return device_arm_(cq, solicited_only); }
  ibv_cq* read_event() override;
  void raise() override { port_->raise(); }
  void lower() override { port_->lower(); }
  void divert(bool diverted) override;

  ibv_comp_channel* real_;
  std::unique_ptr<EventPort> port_;
  Worker& worker_;
  DeviceArm device_arm_;
  std::mutex mutex_;
  flush::Wakeups wakeups_;
  bool relayed_ = false;
  int read_error_ = 0;
};

}  // namespace tailrace::guard
