#pragma once

// The polling path of CompletionQueue, inline so that the device's function is called directly.

#include "flush/completion_queue.h"

namespace tailrace::flush {

template <class Out, class DevicePoll>
[[gnu::always_inline]] inline int CompletionQueue::poll(Out* out, int capacity,
                                                        DevicePoll&& device_poll) {
  lock_.lock();
  if (had_local_work_) [[unlikely]] {
    return poll_rest(out, capacity, device_poll, 0, std::nullopt);
  }
  const int found = device_poll(out, capacity);
  if (found == 0) [[likely]] {
    lock_.unlock();
    return 0;
  }
  constexpr int kWorthARun = 4;
  int count = found >= kWorthARun ? resolve_successes(std::span(out, found)) : 0;
  while (count < found && resolve_success(out[count])) ++count;
  if (count != found) [[unlikely]] {
    return poll_rest(out, capacity, device_poll, count, found - count);
  }
  lock_.unlock();
  return count;
}

/// Goes on from `count` finished completions, and from the device's last result if it is `polled`
/// and not yet dealt with. Called with the lock held, and releases it.
template <class Out, class DevicePoll>
[[gnu::noinline]] int CompletionQueue::poll_rest(Out* out, int capacity, DevicePoll device_poll,
                                                 int count, std::optional<int> polled) {
  const Locked locked(*this, std::adopt_lock);
  if (!polled) {
    if (!waiting_.empty()) expire(host_.now());
    // Flushes and real completions take turns to go first, so that neither starves the other.
    if (!std::exchange(real_go_first_, false)) count = take_flushes(out, capacity);
    real_go_first_ = count == capacity;
    count += take_stashed(out + count, capacity - count);
  }
  int found = 0;
  // A short count tells the program that the CQ is empty, so make up for what was dropped.
  for (bool more = true; more && count < capacity; polled.reset()) {
    const int wanted = capacity - count;
    found = polled ? *polled : device_poll(out + count, wanted);
    count += keep_polled(out + count, found);
    more = found == wanted;
  }
  count += take_flushes(out + count, capacity - count);
  // The count that hides this failure is short, and the program may go to sleep on it.
  if (found < 0 && count > 0 && !broken_) wake(Wake::kAlways);
  return count > 0 || found >= 0 || hides_poll_errors() ? count : found;
}

/// A queue is not on the error list while any of its real completions is in the stash.
template <class Out>
int CompletionQueue::take_flushes(Out* out, int capacity) {
  int count = 0;
  for (; count < capacity && !owing_.empty(); ++count) {
    out[count] = {};
    generate(owing_.front(), out[count]);
  }
  return count;
}

template <class Out>
int CompletionQueue::take_stashed(Out* out, int capacity) {
  int count = 0;
  while (count < capacity && !stash_.empty()) {
    WorkQueue* const queue = stash_.front().queue;
    const uint32_t slots = stash_.front().slots;
    stash_.pop(out[count++]);
    if (queue != nullptr) {
      queue->stashed_slots.store(queue->stashed_slots - slots, std::memory_order_release);
      if (queue->owing) relist(*queue);
    }
  }
  return count;
}

/// Moves those that the program is to get to the front, and returns how many they are.
template <class Out>
int CompletionQueue::keep_polled(Out* polled, int count) {
  int kept = 0;
  for (int i = 0; i < count;) {
    const int flushes = resolve_flushes(std::span(polled + i, polled + count));
    const int resolved = std::max(flushes, 1);
    if (flushes != 0 || resolve_success(polled[i]) || resolve_polled(polled[i])) {
      if (kept != i) std::copy_n(polled + i, resolved, polled + kept);
      kept += resolved;
    }
    i += resolved;
  }
  return kept;
}

inline const CompletionQueue::Attachment& CompletionQueue::attachment_of(uint32_t qp_num) {
  if (qp_num != cached_qp_num_) [[unlikely]] {
    cache_attachment(qp_num);
  }
  return cached_attachment_;
}

/// The common case alone: an open queue's request succeeded, in its turn.
[[gnu::always_inline]] inline bool CompletionQueue::resolve_success(ibv_wc& wc) {
  if (wc.status != IBV_WC_SUCCESS) return false;
  const Attachment& attachment = attachment_of(wc.qp_num);
  WorkQueue* queue = (wc.opcode & IBV_WC_RECV) != 0 ? attachment.receive : attachment.send;
  if (queue == nullptr) return false;
  if (queue->shape.shared) return true;
  const Token token = Token::from(wc.wr_id);
  return token.identity == queue->identity && !queue->closed() && !queue->abandoned_end &&
         queue->ledger.retire_in_turn(token.sequence, wc.wr_id);
}

/// The same for the leading completions, as far as they are one QP's. Returns how many.
template <class Out>
[[gnu::noinline]] int CompletionQueue::resolve_successes(std::span<Out> polled) {
  const auto run_of = [](WorkQueue* queue) {
    const bool plain = queue != nullptr && !queue->closed() && !queue->abandoned_end;
    return plain ? Ledger::Run(queue->ledger, queue->identity) : Ledger::Run();
  };
  const uint32_t qp_num = polled.front().qp_num;
  const Attachment& attachment = attachment_of(qp_num);
  Ledger::Run sends = run_of(attachment.send);
  Ledger::Run receives = run_of(attachment.receive);
  int count = 0;
  for (ibv_wc& wc : polled) {
    if (wc.status != IBV_WC_SUCCESS || wc.qp_num != qp_num) break;
    if (!((wc.opcode & IBV_WC_RECV) != 0 ? receives.take(wc.wr_id) : sends.take(wc.wr_id))) break;
    ++count;
  }
  return count;
}

}  // namespace tailrace::flush
