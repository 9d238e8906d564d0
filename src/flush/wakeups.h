#pragma once

#include <unordered_map>

#include "flush/list.h"
#include "flush/rules/arming.h"
#include "status/records.h"

struct ibv_cq;

namespace tailrace::flush {

/// A completion channel's descriptors. The guard implements it with the real ones; tests, with a
/// model.
class ChannelDevice {
 public:
  /// Returns 0 or an errno.
  virtual int arm(ibv_cq* cq, bool solicited_only) = 0;
  /// Takes one of the device's events, without waiting. Null if there is none.
  virtual ibv_cq* read_event() = 0;
  /// Makes the program's descriptor readable. Called for each new event.
  virtual void raise() = 0;
  virtual void lower() = 0;
  /// While it is diverted, the device's events wake the worker, which calls Wakeups::relay. At
  /// other times they wake the program.
  virtual void divert(bool diverted) = 0;

 protected:
  ~ChannelDevice() = default;
};

/// The completion events of one channel: the device's, and the guard's for generated flushes. It
/// steps each CQ's arming, and queues the events that the program is to get. The owner serialises
/// all calls.
class Wakeups {
 public:
  Wakeups(ChannelDevice& device, const Policy& policy) : device_(device), policy_(policy) {}

  /// `shown` is kept up to date until the CQ is destroyed. Throws std::bad_alloc.
  void subscribe(ibv_cq* cq, std::atomic<Arming>& shown);
  /// Around the destroy of a CQ. Its unread events go with it, unless that fails.
  void begin_leaving(ibv_cq* cq);
  void end_leaving(ibv_cq* cq, bool destroyed);

  int arm(ibv_cq* cq, bool solicited_only);
  void notify(ibv_cq* cq, ArmingEvent event);
  /// Reads the device's events, and queues those that the program is to get.
  void relay();

  /// The program's next event, or null.
  ibv_cq* take();
  /// Returns how many of them were owed, because some programs acknowledge too many.
  unsigned acknowledge(ibv_cq* cq, unsigned count);

  /// The parent has the same descriptors, so a child leaves them as they are when it destroys its
  /// copy of a CQ.
  void part_from_parent();

 private:
  struct Subscriber {
    ibv_cq* cq = nullptr;
    std::atomic<Arming>* shown = nullptr;  ///< Null for a CQ that is not guarded.
    Armed armed = Armed::kNo;
    uint32_t pending = 0;
    uint32_t unacknowledged = 0;
    bool leaving = false;
    bool inherited = false;
    ListHook pending_hook;
  };

  /// Returns whether the program gets an event.
  bool apply(Subscriber& subscriber, ArmingEvent event);
  bool read_one();
  void remove(ibv_cq* cq);

  ChannelDevice& device_;
  const Policy& policy_;
  std::unordered_map<ibv_cq*, Subscriber> subscribers_;
  List<Subscriber, &Subscriber::pending_hook> pending_;
  uint32_t surpluses_ = 0;
};

}  // namespace tailrace::flush
