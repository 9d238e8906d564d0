// Completion queues and their channels.

#include "nic/cq.h"

#include "nic/device.h"
#include "nic/failure.h"

namespace tailrace::nic {
namespace {

constinit Quota cq_quota;

Channel& channel_of(ibv_comp_channel* channel) { return *static_cast<Channel*>(channel); }

ibv_comp_channel* create_comp_channel(ibv_context* context) {
  auto channel = std::make_unique<Channel>();
  const auto device = Context::of(context).current_device();
  const int error = device ? channel->events.open() : device.error();
  if (error != 0) return fail_with<ibv_comp_channel*>(error);
  channel->context = context;
  channel->fd = channel->events.fd();
  channel->device = *device;
  return channel.release();
}

int destroy_comp_channel(ibv_comp_channel* channel) {
  if (__atomic_load_n(&channel->refcnt, __ATOMIC_ACQUIRE) != 0) return fail_with<int>(EBUSY);
  delete &channel_of(channel);
  return 0;
}

int get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  if (channel_of(channel).device->inherited) {
    errno = EIO;  // Reading would steal the parent's event.
    return -1;
  }
  ibv_async_event event;
  if (!channel_of(channel).events.take(event)) return -1;
  *cq = event.element.cq;
  *cq_context = event.element.cq->cq_context;
  return 0;
}

ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                  int vector) {
  Cq* cq = Cq::create(context, entries, cq_context, channel, vector);
  return cq != nullptr ? cq->handle() : nullptr;
}

int poll_cq(ibv_cq* handle, int wanted, ibv_wc* completions) {
  Cq& cq = Cq::of(handle);
  if (cq.device->inherited) [[unlikely]] {
    return -EIO;
  }
  const int count =
      cq.poll(wanted, [=](const Completion& entry, int i) { completions[i] = entry.wc; });
  for (int i = 0; i < count; ++i) cq.after_poll(completions[i]);
  return count;
}

}  // namespace

Cq* Cq::create(ibv_context* context, uint32_t entries, void* cq_context, ibv_comp_channel* channel,
               uint32_t vector) {
  const auto device = Context::of(context).current_device();
  if (!device) return fail_with<Cq*>(device.error());
  if (entries < 1 || entries > kMaxCqe || vector >= kCompletionVectors ||
      (channel != nullptr && channel_of(channel).device != *device)) {
    return fail_with<Cq*>(EINVAL);
  }
  auto cq = std::make_unique<Cq>();
  cq->entries_ = make_storage<Completion>(entries);
  if (!cq_quota.take()) return fail_with<Cq*>(ENOMEM);
  cq->verbs = {.context = context,
               .channel = channel,
               .cq_context = cq_context,
               .cqe = static_cast<int>(entries)};
  cq->device = *device;
  cq->capacity_ = entries;
  cq->completion_event_.event.element.cq = cq->handle();
  cq->error_event_.event = {.element = {.cq = cq->handle()}, .event_type = IBV_EVENT_CQ_ERR};
  if (channel != nullptr) {
    cq->channel_ = &channel_of(channel);
    __atomic_add_fetch(&channel->refcnt, 1, __ATOMIC_RELAXED);
  }
  return cq.release();
}

int Cq::destroy() {
  if (users != 0) return fail_with<int>(EBUSY);
  if (!device->inherited) {
    if (std::exchange(armed_, Armed::kNo) != Armed::kNo && channel_ != nullptr) --device->armed_cqs;
    const uint32_t events = channel_ != nullptr ? channel_->events.retire(completion_event_) : 0;
    const uint32_t errors = Context::of(verbs.context).events.retire(error_event_);
    await_acks(verbs, verbs.comp_events_completed, events);
    await_acks(verbs, verbs.async_events_completed, errors);
  }
  if (channel_ != nullptr) __atomic_sub_fetch(&channel_->refcnt, 1, __ATOMIC_RELEASE);
  cq_quota.give_back();
  if (!device->inherited) delete this;
  return 0;
}

int Cq::resize(int entries) {
  if (device->inherited) return fail_with<int>(EIO);
  if (entries < 1 || entries > kMaxCqe) return fail_with<int>(EINVAL);
  auto resized = make_storage<Completion>(entries);
  const std::lock_guard lock(lock_);
  if (size() > static_cast<uint32_t>(entries)) return fail_with<int>(EINVAL);
  for (uint32_t i = 0; i < size(); ++i) resized[i] = entries_[wrap(head_ + i)];
  entries_.swap(resized);
  head_ = 0;
  capacity_ = verbs.cqe = entries;
  return 0;
}

int Cq::arm(bool solicited_only) {
  if (device->inherited) return EIO;
  if (channel_ == nullptr) return 0;
  device->progress();  // What has arrived is already in a real CQ, and raises no event.
  {
    const std::lock_guard lock(lock_);
    if (armed_ == Armed::kNo) ++device->armed_cqs;
    armed_ = std::max(armed_, solicited_only ? Armed::kSolicited : Armed::kAny);
  }
  device->prepare_to_sleep();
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
    if (!stale || device->defects.keeps_stale_completions) entries_[wrap(head_ + kept++)] = entry;
  }
  size_.store(kept, std::memory_order_relaxed);
}

void Cq::after_error(const ibv_wc& completion) const {
  if (device->defects.polled_error_flushes) note_polled_error(*device, completion);
}

void Cq::work(int wanted) {
  const uint32_t round = empty_polls_.load(std::memory_order_relaxed) + 1;
  empty_polls_.store(round, std::memory_order_relaxed);
  device->poll({this, static_cast<uint32_t>(wanted)}, round);
}

void Cq::notify() {
  --device->armed_cqs;
  channel_->events.raise(completion_event_);
}

void Cq::fail() {
  if (overrun_.exchange(true)) return;
  Context::of(verbs.context).events.raise(error_event_);
  // Our caller holds one QP's locks, so each QP is left to find out by itself.
  for (uint32_t index = 0; index < device->qps.size(); ++index) {
    device->timers.schedule(device->qps.at(index), Time::min());
  }
}

uint64_t Cq::timestamp() { return Clock::now().time_since_epoch().count(); }

void add_cq_verbs(Verbs& verbs) {
  verbs.create_comp_channel = create_comp_channel;
  verbs.destroy_comp_channel = destroy_comp_channel;
  verbs.get_cq_event = get_cq_event;
  verbs.create_cq = create_cq;
  verbs.resize_cq = [](ibv_cq* cq, int entries) { return Cq::of(cq).resize(entries); };
  verbs.destroy_cq = [](ibv_cq* cq) { return Cq::of(cq).destroy(); };
  verbs.ack_cq_events = [](ibv_cq* cq, unsigned count) {
    acknowledge(*cq, cq->comp_events_completed, count);
  };
}

void add_cq_ops(verbs_context& context) {
  context.context.ops.poll_cq = poll_cq;
  context.context.ops.req_notify_cq = [](ibv_cq* cq, int solicited_only) {
    return Cq::of(cq).arm(solicited_only != 0);
  };
}

}  // namespace tailrace::nic
