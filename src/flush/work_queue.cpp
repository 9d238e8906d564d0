#include "flush/work_queue.h"

#include <cstdlib>

#include "flush/completion_queue.h"
#include "flush/queue_pair.h"

namespace tailrace::flush {

WorkQueue::WorkQueue(QueuePair& qp, const Lifecycle& lifecycle, CompletionQueue& completes_on,
                     const Ledger& slots, const Shape& chosen)
    : closes_at_(chosen.side == Side::kSend ? State::kSendError : State::kStopping),
      lifecycle_(lifecycle),
      identity(completes_on.new_identity()),
      ledger(slots),
      shape(chosen),
      owner(qp),
      cq(completes_on) {}

/// The device decides, unless it no longer counts every request that it would count bare.
uint32_t WorkQueue::room_beyond_depth(uint32_t staged) {
  if (!owner.policy().frees_slots_early) {
    if (closed() || stashed_slots != 0) return 0;
  } else if (ledger.size() + staged >= ledger.capacity()) {
    cq.free_a_slot(*this);
  }
  return ledger.capacity() - ledger.size() - staged;
}

WorkQueue::Refusal WorkQueue::take_refusal(int error, uint32_t count,
                                           std::optional<uint32_t> blamed) {
  const Policy& policy = owner.policy();
  const bool doorbell_failed = !blamed && shape.side == Side::kSend && policy.queues_unblamed_sends;
  const uint32_t accepted = doorbell_failed ? count : std::min(blamed.value_or(0), count);
  cq.take_back(*this, count - accepted);

  if (doorbell_failed && policy.unblamed_means_failed) owner.note_failure();
  // mlx5, though trusted, takes no send on a QP that failed before RTS, and calls that ENOMEM.
  const bool took_none = ledger.empty() && !doorbell_failed;
  // A full queue says nothing of the QP's state, and is too common to be worth a query. But the
  // slot may have gone to a marker, and then the QP is about to fail.
  if (std::abs(error) == ENOMEM && !took_none) {
    if (policy.marker != Marker::kFirst || !cq.standing_of(*this).marker_outstanding) {
      return {accepted, false};
    }
    owner.note_failure();
  }
  if (!closed() && (took_none || !owner.left_to_device())) owner.ask_after_refusal();
  return {accepted, closed()};
}

int WorkQueue::hold_batch(uint32_t count) {
  const uint32_t head = ledger.head();
  for (uint32_t i = 0; i < count; ++i) ledger[head + i].held = 1;
  ledger.move_head(head + count);
  after_late_post();
  return 0;
}

/// Still under the lock, which is all that keeps another thread from polling the flush and
/// destroying the QP.
void WorkQueue::after_late_post() {
  if (!cq.announce_held(*this)) owner.request_service();
}

std::unique_lock<SpinLock> WorkQueue::pause() {
  for (Backoff backoff; !batch_open_.load(std::memory_order_seq_cst); backoff.pause()) {
    if (std::unique_lock no_posts = try_pause()) return no_posts;
  }
  return {};
}

void WorkQueue::break_lock() {
  if (post_lock_.is_locked()) abort_batch();
}

}  // namespace tailrace::flush
