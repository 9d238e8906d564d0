#include "flush/wakeups.h"

#include <algorithm>
#include <utility>

#include "base/result.h"

namespace tailrace::flush {

void Wakeups::subscribe(ibv_cq* cq, std::atomic<Arming>& shown) {
  remove(cq);  // A CQ that is leaving may have had this address.
  Subscriber& subscriber = subscribers_[cq];
  subscriber.cq = cq;
  subscriber.shown = &shown;
}

void Wakeups::begin_leaving(ibv_cq* cq) {
  Subscriber& subscriber = subscribers_[cq];
  subscriber.leaving = true;
  subscriber.pending_hook.unlink();
  if (pending_.empty() && !subscriber.inherited) device_.lower();
}

void Wakeups::end_leaving(ibv_cq* cq, bool destroyed) {
  const auto found = subscribers_.find(cq);
  if (found == subscribers_.end() || !std::exchange(found->second.leaving, false)) return;
  if (destroyed) {
    remove(cq);
  } else if (found->second.pending != 0) {
    pending_.push_back(found->second);
    device_.raise();
  }
}

void Wakeups::remove(ibv_cq* cq) {
  const auto found = subscribers_.find(cq);
  if (found == subscribers_.end()) return;
  const bool ends_diversion = found->second.armed == Armed::kSurplus && --surpluses_ == 0;
  if (ends_diversion && !found->second.inherited) device_.divert(false);
  subscribers_.erase(found);
}

void Wakeups::part_from_parent() {
  for (auto& [cq, subscriber] : subscribers_) subscriber.inherited = true;
}

bool Wakeups::apply(Subscriber& subscriber, ArmingEvent event) {
  const auto [next, deliver] = step(subscriber.armed, event, policy_);
  const bool was_surplus = std::exchange(subscriber.armed, next) == Armed::kSurplus;
  if (next == Armed::kSurplus && !was_surplus && surpluses_++ == 0) device_.divert(true);
  if (next != Armed::kSurplus && was_surplus && --surpluses_ == 0) device_.divert(false);
  if (subscriber.shown != nullptr) {
    *subscriber.shown = next == Armed::kForAny         ? Arming::kAny
                        : next == Armed::kForSolicited ? Arming::kSolicited
                                                       : Arming::kUnarmed;
  }
  if (deliver && subscriber.pending++ == 0 && !subscriber.leaving) pending_.push_back(subscriber);
  return deliver;
}

int Wakeups::arm(ibv_cq* cq, bool solicited_only) {
  Subscriber& subscriber = subscribers_.find(cq)->second;
  const auto event = solicited_only ? ArmingEvent::kArmForSolicited : ArmingEvent::kArmForAny;
  if (must_read_first(subscriber.armed, event)) relay();
  const int error = device_.arm(cq, solicited_only);
  if (error == 0) apply(subscriber, event);
  return error;
}

void Wakeups::notify(ibv_cq* cq, ArmingEvent event) {
  const auto found = subscribers_.find(cq);
  // The worker can get here after the CQ's destroy.
  if (found == subscribers_.end() || found->second.leaving) return;
  Subscriber& subscriber = found->second;
  if (must_read_first(subscriber.armed, event)) relay();
  if (apply(subscriber, event)) device_.raise();
}

void Wakeups::relay() {
  bool any = false;
  while (read_one()) any = true;
  if (any && !pending_.empty()) device_.raise();
}

bool Wakeups::read_one() {
  ibv_cq* cq = device_.read_event();
  if (cq == nullptr) return false;
  // This allocates only for the first event of a CQ that a vendor's library made.
  c_boundary([&] {
    Subscriber& subscriber = subscribers_[cq];
    subscriber.cq = cq;
    apply(subscriber, ArmingEvent::kDeviceEvent);
  });
  return true;
}

ibv_cq* Wakeups::take() {
  while (pending_.empty() && read_one()) continue;
  ibv_cq* cq = nullptr;
  if (!pending_.empty()) {
    Subscriber& subscriber = pending_.front();
    pending_.pop_front();
    if (--subscriber.pending != 0) pending_.push_back(subscriber);
    ++subscriber.unacknowledged;
    cq = subscriber.cq;
  }
  if (pending_.empty()) device_.lower();
  return cq;
}

unsigned Wakeups::acknowledge(ibv_cq* cq, unsigned count) {
  const auto found = subscribers_.find(cq);
  if (found == subscribers_.end()) return 0;
  const unsigned owed = std::min(count, found->second.unacknowledged);
  found->second.unacknowledged -= owed;
  return owed;
}

}  // namespace tailrace::flush
