#include "nic/core/cq.h"

#include "nic/core/device.h"
#include "nic/core/failure.h"

namespace tailrace::nic {

Cq::Cq(Device& owner, uint32_t entries, ibv_cq* handle, EventQueue& async_events,
       EventQueue* channel)
    : device(owner),
      capacity_(entries),
      entries_(make_storage<Completion>(entries)),
      async_events_(async_events),
      channel_(channel) {
  completion_event_.event.element.cq = handle;
  error_event_.event = {.element = {.cq = handle}, .event_type = IBV_EVENT_CQ_ERR};
}

Cq::Delivered Cq::retire() {
  if (std::exchange(armed_, Armed::kNo) != Armed::kNo) --device.armed_cqs;
  return {channel_ != nullptr ? channel_->retire(completion_event_) : 0,
          async_events_.retire(error_event_)};
}

int Cq::resize(int entries) {
  if (device.inherited) return EIO;
  if (entries < 1 || entries > kMaxCqe) return EINVAL;
  auto resized = make_storage<Completion>(entries);
  const std::lock_guard lock(lock_);
  if (size() > static_cast<uint32_t>(entries)) return EINVAL;
  for (uint32_t i = 0; i < size(); ++i) resized[i] = entries_[wrap(head_ + i)];
  entries_.swap(resized);
  head_ = 0;
  capacity_ = entries;
  return 0;
}

int Cq::arm(bool solicited_only) {
  if (device.inherited) return EIO;
  if (channel_ == nullptr) return 0;
  device.transport->progress();  // What has arrived is already in a real CQ, and raises no event.
  {
    const std::lock_guard lock(lock_);
    if (armed_ == Armed::kNo) ++device.armed_cqs;
    armed_ = std::max(armed_, solicited_only ? Armed::kSolicited : Armed::kAny);
  }
  device.transport->prepare_to_sleep();
  return 0;
}

void Cq::purge(uint32_t qp_num) {
  const std::lock_guard lock(lock_);
  uint32_t kept = 0;
  for (uint32_t i = 0; i < size(); ++i) {
    Completion& entry = entries_[wrap(head_ + i)];
    const bool stale = entry.wc.qp_num == qp_num;
    if (stale) {
      entry.free_slots();
      entry.freed = nullptr;
    }
    if (!stale || device.defects.keeps_stale_completions) entries_[wrap(head_ + kept++)] = entry;
  }
  size_->store(kept, std::memory_order_relaxed);
}

void Cq::after_error(const ibv_wc& completion) const {
  if (device.defects.polled_error_flushes) note_polled_error(device, completion);
}

void Cq::work(int wanted) {
  const uint32_t round = empty_polls_.load(std::memory_order_relaxed) + 1;
  empty_polls_.store(round, std::memory_order_relaxed);
  device.poll({this, static_cast<uint32_t>(wanted)}, round);
}

[[gnu::noinline]] void Cq::notify() {
  --device.armed_cqs;
  channel_->raise(completion_event_);
}

[[gnu::noinline]] void Cq::fail() {
  if (overrun_.exchange(true)) return;
  async_events_.raise(error_event_);
  // Our caller holds one QP's locks, so each QP is left to find out by itself.
  for (uint32_t index = 0; index < device.qps.size(); ++index) {
    device.timers.schedule(device.qps.at(index), Time::min());
  }
}

uint64_t Cq::timestamp() { return Clock::now().time_since_epoch().count(); }

}  // namespace tailrace::nic
