#pragma once

#include <functional>
#include <unordered_map>

#include "flush/completion_queue.h"
#include "guard/process.h"
#include "guard/worker.h"
#include "interpose/event_port.h"

namespace tailrace::guard {

/// A completion channel that can also carry events for generated flushes.
///
/// Each arming gets one event, the device's or the guard's. After the guard's the device is still
/// armed; until the program arms again, the worker reads the real descriptor so that this surplus
/// event wakes nobody. At other times the program's own thread reads it, and so does the worker
/// while a CQ has its alarm set.
class Channel {
 public:
  /// The guard's own is for CQs that the program gave none. It serves alarms alone.
  enum class Owner : bool { kProgram, kGuard };
  using DeviceArm = decltype(ibv_context_ops::req_notify_cq);

  Channel(ibv_comp_channel* real, Owner owner, std::unique_ptr<EventPort> port, Worker& worker)
      : real_(real), port_(std::move(port)), worker_(worker), hidden_(owner == Owner::kGuard) {}
  Channel(const Channel&) = delete;
  ~Channel();

  ibv_comp_channel* real() const { return real_; }
  const EventPort& port() const { return *port_; }
  bool hidden() const { return hidden_; }

  /// `arming` is kept up to date until the CQ is destroyed. Throws std::bad_alloc.
  void subscribe(ibv_cq* cq, std::atomic<Arming>& arming, flush::CompletionQueue& engine);
  /// Runs `destroy`. The CQ's unread events go with it, unless that fails.
  int unsubscribe(ibv_cq* cq, const std::function<int()>& destroy);

  int arm(ibv_cq* cq, int solicited_only, DeviceArm device_arm);
  /// Has the CQ's next event ring `engine`, and arms the device if the program has not.
  bool set_alarm(ibv_cq* cq, flush::CompletionQueue& engine, DeviceArm device_arm);
  void notify(ibv_cq* cq, flush::Wake wake);
  /// For the worker, while it watches the real descriptor.
  void relay();

  /// For the program. Returns 0, EAGAIN, or the error that ended the device's events.
  int take(ibv_cq*& cq);
  /// Returns how many of them were owed: some programs acknowledge too many.
  unsigned acknowledge(ibv_cq* cq, unsigned count);

  /// Around fork.
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }
  /// The parent has the same descriptors. So a child sets no alarm here, and leaves them as they
  /// are when it destroys its copy of a CQ.
  void part_from_parent_locked();

  flush::ListHook context_hook;

 private:
  struct Subscriber {
    ibv_cq* cq = nullptr;
    std::atomic<Arming>* arming = nullptr;     ///< Null for a CQ that is not guarded.
    flush::CompletionQueue* engine = nullptr;  ///< Likewise.
    uint32_t pending = 0;
    uint32_t unacknowledged = 0;
    bool surplus = false;
    bool has_alarm = false;
    bool leaving = false;
    bool inherited = false;
    flush::ListHook pending_hook;
  };

  void remove(ibv_cq* cq);
  bool read_one();
  void read_all();
  void enqueue(Subscriber& subscriber);
  void set_surplus(Subscriber& subscriber, bool surplus);
  void ring(Subscriber& subscriber);
  void route_real_descriptor();

  ibv_comp_channel* real_;
  std::unique_ptr<EventPort> port_;
  Worker& worker_;
  const bool hidden_;
  std::mutex mutex_;
  std::unordered_map<ibv_cq*, Subscriber> subscribers_;
  flush::List<Subscriber, &Subscriber::pending_hook> pending_;
  uint32_t surpluses_ = 0;
  uint32_t alarms_ = 0;
  bool relayed_ = false;
  bool inherited_ = false;
  int read_error_ = 0;
};

}  // namespace tailrace::guard
