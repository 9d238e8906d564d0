#include "guard/channel.h"

#include "base/thread.h"
#include "interpose/event_queue.h"

namespace tailrace::guard {

Channel::~Channel() {
  if (relayed_) worker_.unwatch(port_->real());
}

void Channel::subscribe(ibv_cq* cq, std::atomic<Arming>& arming, flush::CompletionQueue& engine) {
  const std::lock_guard lock(mutex_);
  remove(cq);  // One that is leaving, whose address this is now.
  Subscriber& subscriber = subscribers_[cq];
  subscriber.cq = cq;
  subscriber.arming = &arming;
  subscriber.engine = &engine;
  route_real_descriptor();
}

int Channel::unsubscribe(ibv_cq* cq, const std::function<int()>& destroy) {
  std::unique_lock lock(mutex_);
  Subscriber& subscriber = subscribers_[cq];
  subscriber.leaving = true;
  subscriber.pending_hook.unlink();
  if (pending_.empty() && !subscriber.inherited) port_->lower();
  lock.unlock();

  const int error = destroy();
  const ErrnoKeeper keeper;
  lock.lock();
  const auto found = subscribers_.find(cq);
  if (found == subscribers_.end() || !std::exchange(found->second.leaving, false)) return error;
  if (error == 0) {
    remove(cq);
  } else if (found->second.pending != 0) {
    pending_.push_back(found->second);
    port_->raise();
  }
  return error;
}

void Channel::remove(ibv_cq* cq) {
  const auto found = subscribers_.find(cq);
  if (found == subscribers_.end()) return;
  if (found->second.has_alarm) --alarms_;
  if (found->second.surplus) --surpluses_;
  const bool inherited = found->second.inherited;
  subscribers_.erase(found);
  if (!inherited) route_real_descriptor();
}

void Channel::part_from_parent_locked() {
  inherited_ = true;
  for (auto& [cq, subscriber] : subscribers_) subscriber.inherited = true;
}

int Channel::arm(ibv_cq* cq, int solicited_only, DeviceArm device_arm) {
  const std::lock_guard lock(mutex_);
  Subscriber& subscriber = subscribers_.find(cq)->second;
  // An unread event of the last arming would be taken for this one's.
  if (*subscriber.arming != Arming::kUnarmed || subscriber.surplus) read_all();
  // The program takes over an alarm's arming: irdma would give a second event for a second one.
  if (!subscriber.surplus || !subscriber.has_alarm) {
    if (const int error = device_arm(cq, solicited_only); error != 0) return error;
  }
  set_surplus(subscriber, false);
  ring(subscriber);
  const Arming asked = solicited_only != 0 ? Arming::kSolicited : Arming::kAny;
  *subscriber.arming = std::max(subscriber.arming->load(), asked);
  return 0;
}

bool Channel::set_alarm(ibv_cq* cq, flush::CompletionQueue& engine, DeviceArm device_arm) {
  const std::lock_guard lock(mutex_);
  const auto found = subscribers_.find(cq);
  if (found == subscribers_.end() || inherited_) return false;
  Subscriber& subscriber = found->second;
  // The worker can get here after the CQ's destroy, when even its address may be another's.
  if (subscriber.leaving || subscriber.engine != &engine) return false;
  if (subscriber.has_alarm) return true;
  // Not every device counts an error as solicited, and a surplus may be of such an arming.
  if (subscriber.surplus || *subscriber.arming == Arming::kSolicited) return false;
  if (*subscriber.arming == Arming::kUnarmed) {
    set_surplus(subscriber, true);  // First, so that the event wakes nobody.
    if (device_arm(cq, 0) != 0) return set_surplus(subscriber, false), false;
  }
  subscriber.has_alarm = true;
  ++alarms_;
  route_real_descriptor();
  return true;
}

void Channel::ring(Subscriber& subscriber) {
  if (!std::exchange(subscriber.has_alarm, false)) return;
  --alarms_;
  route_real_descriptor();
  subscriber.engine->ring();
}

void Channel::notify(ibv_cq* cq, flush::Wake wake) {
  const ErrnoKeeper keeper;
  const std::lock_guard lock(mutex_);
  const auto found = subscribers_.find(cq);
  if (found == subscribers_.end()) return;  // The worker can get here after the CQ's destroy.
  Subscriber& subscriber = found->second;
  read_all();  // The device may have used the arming up.
  const Arming arming = *subscriber.arming;
  if (arming == Arming::kUnarmed || subscriber.leaving) return;
  if (wake == flush::Wake::kIfSolicitedOnly && arming != Arming::kSolicited) return;
  *subscriber.arming = Arming::kUnarmed;
  set_surplus(subscriber, true);
  enqueue(subscriber);
  port_->raise();
}

void Channel::relay() {
  const std::lock_guard lock(mutex_);
  read_all();
}

int Channel::take(ibv_cq*& cq) {
  const std::lock_guard lock(mutex_);
  while (pending_.empty()) {
    if (read_one()) continue;
    port_->lower();
    return read_error_ != 0 ? read_error_ : EAGAIN;
  }
  Subscriber& subscriber = pending_.front();
  pending_.pop_front();
  if (--subscriber.pending != 0) pending_.push_back(subscriber);
  if (pending_.empty()) port_->lower();
  ++subscriber.unacknowledged;
  cq = subscriber.cq;
  expect_acknowledgement(cq);
  return 0;
}

unsigned Channel::acknowledge(ibv_cq* cq, unsigned count) {
  const std::lock_guard lock(mutex_);
  const auto found = subscribers_.find(cq);
  if (found == subscribers_.end()) return 0;
  const unsigned owed = std::min(count, found->second.unacknowledged);
  found->second.unacknowledged -= owed;
  return owed;
}

/// Returns whether the real descriptor had an event.
bool Channel::read_one() {
  if (read_error_ != 0) return false;
  const ErrnoKeeper keeper;
  const NoCancel no_cancel;
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  if (below.get_cq_event(real_, &cq, &cq_context) != 0) {
    if (errno == EAGAIN || errno == EINTR) return false;
    read_error_ = errno != 0 ? errno : EIO;
    route_real_descriptor();
    port_->raise();  // A sleeper has to hear of it, and the real descriptor no longer tells.
    return false;
  }
  below.ack_cq_events(cq, 1);

  // Allocates only for the first event of a CQ that a vendor's library made.
  c_boundary([&] {
    Subscriber& subscriber = subscribers_[cq];
    subscriber.cq = cq;
    ring(subscriber);
    if (subscriber.surplus) return set_surplus(subscriber, false);
    if (subscriber.arming != nullptr) *subscriber.arming = Arming::kUnarmed;
    enqueue(subscriber);
  });
  return true;
}

void Channel::read_all() {
  bool any = false;
  while (read_one()) any = true;
  if (any && !pending_.empty()) port_->raise();
}

void Channel::enqueue(Subscriber& subscriber) {
  if (hidden_) return;
  if (subscriber.pending++ == 0 && !subscriber.leaving) pending_.push_back(subscriber);
}

void Channel::set_surplus(Subscriber& subscriber, bool surplus) {
  if (std::exchange(subscriber.surplus, surplus) == surplus) return;
  surplus ? ++surpluses_ : --surpluses_;
  route_real_descriptor();
}

void Channel::route_real_descriptor() {
  const bool relay = (hidden_ || surpluses_ != 0 || alarms_ != 0) && read_error_ == 0;
  port_->divert(hidden_ || surpluses_ != 0 || read_error_ != 0);
  if (std::exchange(relayed_, relay) == relay) return;
  relay ? worker_.watch(port_->real()) : worker_.unwatch(port_->real());
}

}  // namespace tailrace::guard
