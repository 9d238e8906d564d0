#pragma once

#include <memory>

#include "base/descriptor.h"
#include "base/result.h"

namespace tailrace {

/// Stands in for a completion channel's or a context's event descriptor, so that a layer can add
/// events of its own. It is an epoll descriptor: readable while the layer has events pending, or
/// while the real descriptor is readable and not diverted, so the device's events reach a sleeping
/// program with no thread in between. The layer serialises every call but `wait`.
class EventPort {
 public:
  /// Puts the port's descriptor in `field` until the port is destroyed, and makes the one that was
  /// there non-blocking.
  static Result<std::unique_ptr<EventPort>> stand_in(int& field);

  /// The kernel's descriptor behind any number of stand-ins; `fd` itself if it is none.
  static int real_descriptor(int fd);

  EventPort(const EventPort&) = delete;
  ~EventPort();

  int real() const { return real_; }

  /// Call for each new event, so that an edge-triggered epoll sees it.
  void raise();
  /// Call when no event is pending. Free when the port was not raised.
  void lower();
  /// While diverted the real descriptor wakes nobody, and the layer must read it by other means.
  void divert(bool diverted);

  /// Sleeps as a read of the real descriptor would. Returns 0 when the port is readable; EAGAIN if
  /// the program made it non-blocking, or after `timeout_ms`; or EINTR. A cancellation point.
  int wait(int timeout_ms = -1) const;

 private:
  EventPort(int& field, Descriptor epoll, Descriptor pending);
  int control(int operation, int fd) const;

  int& field_;
  Descriptor epoll_;
  Descriptor pending_;  ///< An eventfd.
  int real_;
  bool raised_ = false;
  bool diverted_ = false;
};

}  // namespace tailrace
