#include "guard/cq.h"

#include <array>

#include "base/thread.h"
#include "guard/context.h"

namespace tailrace::guard {

Cq::Cq(Context& context, ibv_cq* real)
    : real_(real),
      device_poll_(context.provider().poll_cq),
      scheduler_(context.scheduler()),
      context_(context),
      channel_(real->channel != nullptr ? channels.find(real->channel) : nullptr),
      may_have_alarm_(channel_ != nullptr && context.wants_alarms()),
      record_(publish_cq(real->cqe, channel_ != nullptr && !channel_->hidden())),
      engine_(*this, scheduler_, real->cqe) {
  if (channel_ != nullptr) channel_->subscribe(real, record_->arming, engine_);
  record_->device_counts = below.count_completions != nullptr;
  if (record_->device_counts) below.count_completions(real, &record_->in_device);
}

void Cq::help() {
  const ErrnoKeeper keeper;
  const NoCancel no_cancel;
  scheduler_.help();
}

void Cq::break_locks() {
  engine_.break_lock();
  if (!extension_) return;
  for (SpinLock* lock : {&extension_->session, &extension_->showing}) {
    if (lock->is_locked()) lock->unlock();
  }
}

int Cq::arm(int solicited_only) {
  const auto device_arm = context_.provider().req_notify_cq;
  if (channel_ == nullptr) return device_arm(real_, solicited_only);
  const int error = channel_->arm(real_, solicited_only, device_arm);
  if (error != 0) return error;
  if (solicited_only != 0) engine_.note_armed();
  const Driver& driver = context_.driver();
  if (driver.arms_at_next_poll) engine_.harvest();
  if (driver.policy.arming_sees_backlog && engine_.has_backlog()) notify(flush::Wake::kAlways);
  return 0;
}

int Cq::resize(int entries) {
  const NoCancel no_cancel;
  const int error = engine_.resize([&]() -> Result<uint32_t> {
    const int refused = below.resize_cq(real_, entries);
    return refused == 0 ? Result<uint32_t>(real_->cqe) : tl::unexpected(refused);
  });
  record_->entries = real_->cqe;
  return error;
}

/// An overrun or a dead device makes polls fail before the worker has read the event that says so.
int Cq::after_failed_poll(int error) {
  const bool knew = engine_.broken();
  context_.events().pump();
  return engine_.broken() && !knew ? 0 : error;
}

int Cq::read_classic(std::span<flush::Completion> out) {
  std::array<ibv_wc, 16> batch;
  const int count =
      device_poll_(real_, static_cast<int>(std::min(out.size(), batch.size())), batch.data());
  for (int i = 0; i < count; ++i) out[i] = {batch[i]};
  return count;
}

/// The session that shows them may be the caller's own, and nothing tells, so the wait is short.
bool Cq::hide_fields(bool insist) {
  constexpr auto kPatience = std::chrono::milliseconds(1);
  const Time start = insist ? Clock::now() : Time();
  for (Backoff backoff; !extension_->showing.try_lock(); backoff.pause()) {
    if (!insist || Clock::now() - start > kPatience) return false;
  }
  return true;
}

std::optional<size_t> Cq::harvest(std::span<flush::Completion> out, bool insist) {
  int count = 0;
  if (has_extra_fields() && hide_fields(insist)) {
    const std::lock_guard hidden(extension_->showing, std::adopt_lock);
    count = read_extended(out.front());
  } else if (!has_extra_fields() || insist) {
    count = read_classic(out);
  } else {
    return std::nullopt;
  }
  return count >= 0 ? std::optional<size_t>(count) : std::nullopt;
}

void Cq::notify(flush::Wake wake) {
  // An arming that this misses comes after the CQ's lock, so the program's next poll finds the
  // news.
  if (channel_ != nullptr && record_->arming != Arming::kUnarmed) channel_->notify(real_, wake);
}

bool Cq::set_alarm() {
  return may_have_alarm_ && channel_->set_alarm(real_, engine_, context_.provider().req_notify_cq);
}

bool Cq::armed_for_solicited_only() const { return record_->arming == Arming::kSolicited; }

}  // namespace tailrace::guard
