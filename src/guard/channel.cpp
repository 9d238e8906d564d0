#include "guard/channel.h"

#include "base/thread.h"
#include "interpose/event_queue.h"

namespace tailrace::guard {

Channel::~Channel() {
  if (relayed_) worker_.unwatch(port_->real());
}

int Channel::unsubscribe(ibv_cq* cq, const std::function<int()>& destroy) {
  with_wakeups([cq](flush::Wakeups& wakeups) { wakeups.begin_leaving(cq); });
  const int error = destroy();
  const ErrnoKeeper keeper;
  with_wakeups([=](flush::Wakeups& wakeups) { wakeups.end_leaving(cq, error == 0); });
  return error;
}

int Channel::take(ibv_cq*& cq) {
  const std::lock_guard lock(mutex_);
  ibv_cq* const woken = wakeups_.take();
  if (woken == nullptr) return read_error_ != 0 ? read_error_ : EAGAIN;
  expect_acknowledgement(cq = woken);
  return 0;
}

ibv_cq* Channel::read_event() {
  if (read_error_ != 0) return nullptr;
  const ErrnoKeeper keeper;
  const NoCancel no_cancel;
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  if (below.get_cq_event(real_, &cq, &cq_context) == 0) {
    below.ack_cq_events(cq, 1);
    return cq;
  }
  if (errno == EAGAIN || errno == EINTR) return nullptr;
  read_error_ = errno != 0 ? errno : EIO;
  divert(true);
  port_->raise();  // A sleeper has to hear of it, and the real descriptor no longer tells.
  return nullptr;
}

/// A descriptor whose events have ended is readable for ever, so nobody watches it.
void Channel::divert(bool diverted) {
  const bool relay = diverted && read_error_ == 0;
  port_->divert(diverted || read_error_ != 0);
  if (std::exchange(relayed_, relay) == relay) return;
  relay ? worker_.watch(port_->real()) : worker_.unwatch(port_->real());
}

}  // namespace tailrace::guard
