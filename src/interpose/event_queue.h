#pragma once

#include <infiniband/verbs.h>

#include <boost/circular_buffer.hpp>
#include <unordered_map>
#include <vector>

#include "interpose/event_port.h"

namespace tailrace {

/// The object that an event is about. Null for an event of a port or the device.
const void* element_of(const ibv_async_event& event);
inline const void* element_of(ibv_cq* completion_event) { return completion_event; }

/// Null unless the event is about a QP.
const ibv_qp* qp_of(const ibv_async_event& event);

/// Counts one more event of its object as unacknowledged, as if the provider had just given it.
/// So the program acknowledges to libibverbs, and a destroy waits just when it would bare.
void expect_acknowledgement(const ibv_async_event& event);
void expect_acknowledgement(ibv_cq* completion_event);

/// Events that a layer keeps for the one above, and the descriptor that tells of them. An Event is
/// an ibv_async_event, or the ibv_cq* of a completion event. The layer serialises all calls.
template <class Event>
class EventQueue {
 public:
  /// Stands in for the descriptor in `field`. Returns 0 or an errno.
  int open(int& field);
  /// Null unless it is open.
  EventPort* port() const { return port_.get(); }

  /// Past about a million, the oldest is dropped.
  void push(const Event& event);
  bool pop(Event& event);
  /// Takes out the events of one object. Throws std::bad_alloc before it has changed anything.
  std::vector<Event> withdraw(const void* element);
  /// The device's events have ended: the descriptor stays readable, so that a sleeper hears of it.
  void end();

 private:
  static constexpr uint64_t kNone = UINT64_MAX;

  struct Slot {
    Event event;
    bool withdrawn = false;
    uint64_t earlier = kNone;  ///< The number of its object's event before it, once it is indexed.
  };

  Slot& numbered(uint64_t number) { return slots_[number - passed_]; }
  void drop_front();
  void settle();

  std::unique_ptr<EventPort> port_;
  boost::circular_buffer<Slot> slots_{1024};  ///< The first is never a withdrawn one.
  uint64_t passed_ = 0;                       ///< The number of the first.
  size_t withdrawn_ = 0;
  /// Each object's newest event before number `indexed_`. Only `withdraw` adds to it.
  std::unordered_map<const void*, uint64_t> newest_;
  uint64_t indexed_ = 0;
  bool ended_ = false;
};

}  // namespace tailrace
