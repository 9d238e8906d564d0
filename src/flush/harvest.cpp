// Real completions: matching them with the ledgers, and taking them ahead of the program.

#include <array>

#include "flush/completion_queue.h"
#include "flush/queue_pair.h"

namespace tailrace::flush {

bool CompletionQueue::resolve_polled(ibv_wc& wc) {
  const Resolution resolution = resolve(wc);
  // An error has raised its own event, which stands for the flushes behind it too.
  if (resolution.freed_flushes && wc.status == IBV_WC_SUCCESS) wake(Wake::kAlways);
  return resolution.deliver;
}

/// Resolves the leading flushes, as far as they are those of one failed queue, each in its turn.
/// Returns how many.
template <class Out>
int CompletionQueue::resolve_flushes(std::span<Out> polled) {
  const ibv_wc& first = polled.front();
  if (first.status != IBV_WC_WR_FLUSH_ERR) return 0;
  const uint32_t qp_num = first.qp_num;
  const auto [send, receive] = attachment_of(qp_num);
  const uint32_t identity = Token::from(first.wr_id).identity;
  WorkQueue* queue = send != nullptr && send->identity == identity ? send : receive;
  if (queue == nullptr || queue->identity != identity || !queue->owner.failed()) return 0;

  const Ledger ledger = queue->ledger;  // A copy stays in registers.
  const uint32_t oldest = ledger.tail();
  uint32_t next = oldest;
  for (ibv_wc& wc : polled.first(std::min<size_t>(polled.size(), ledger.size()))) {
    const RequestRecord& request = ledger[next];
    if (wc.wr_id != Token{identity, next}.wr_id() || wc.status != IBV_WC_WR_FLUSH_ERR ||
        wc.qp_num != qp_num || request.held || request.reported) {
      break;
    }
    wc.wr_id = request.wr_id;
    ++next;
  }
  if (next == oldest) return 0;
  queue->ledger.retire_before(next);
  real_flushes_ += next - oldest;
  note_error(*queue, IBV_WC_WR_FLUSH_ERR);
  relist(*queue);
  return next - oldest;
}

template int CompletionQueue::resolve_flushes(std::span<ibv_wc>);
template int CompletionQueue::resolve_flushes(std::span<Completion>);

CompletionQueue::Resolution CompletionQueue::resolve(ibv_wc& wc) {
  const Attachment& attachment = attachment_of(wc.qp_num);
  if (attachment.send == nullptr && attachment.receive == nullptr) return {.deliver = true};

  // The opcode of an error completion is undefined, so only the token tells its queue.
  const bool received = wc.status == IBV_WC_SUCCESS && (wc.opcode & IBV_WC_RECV) != 0;
  const Token token = Token::from(wc.wr_id);
  for (WorkQueue* queue : {attachment.send, attachment.receive}) {
    if (queue == nullptr) continue;
    if (queue->shape.shared) {
      if (wc.status != IBV_WC_SUCCESS) note_error(*queue, wc.status);
      return {.deliver = true, .queue = queue, .slots = 1};
    }
    if (!token.belongs_to(queue->identity) || (received && queue == attachment.send)) continue;
    if (!token.is_marker()) return resolve_request(*queue, token.sequence, wc);
    return {.deliver = false, .freed_flushes = resolve_marker(*queue, token.sequence)};
  }
  return {.deliver = false};  // Of an earlier QP with this number.
}

CompletionQueue::Resolution CompletionQueue::resolve_request(WorkQueue& queue, uint32_t sequence,
                                                             ibv_wc& wc) {
  Ledger& ledger = queue.ledger;
  if (!ledger.contains(sequence) || ledger[sequence].reported || ledger[sequence].held) {
    count_late(wc);
    return {.deliver = false};
  }
  if (wc.status != IBV_WC_SUCCESS) note_error(queue, wc.status);
  wc.wr_id = ledger[sequence].wr_id;

  // Once the device is given up on, its flush no longer proves that it passed over the others.
  const bool flushed = wc.status == IBV_WC_WR_FLUSH_ERR;
  const bool gap =
      ledger.owes_before(sequence) || (flushed && queue.abandoned_end && sequence != ledger.tail());
  const uint32_t tail = ledger.tail();
  Resolution resolution{.deliver = true, .queue = &queue, .slots = 1};
  if (!gap) {
    ledger.retire_before(sequence + 1);
    resolution.slots = sequence + 1 - tail;
  } else if (flushed) {
    // The device lost earlier flushes. Generating them all, this one too, keeps their order.
    if (!queue.abandoned_end || *queue.abandoned_end - tail <= sequence - tail) {
      queue.abandoned_end = sequence + 1;
    }
    resolution.deliver = false;
  } else {
    ledger.mark_reported(sequence);
  }
  real_flushes_ += flushed && resolution.deliver;
  resolution.freed_flushes = relist(queue);
  return resolution;
}

/// The device went past everything before the marker, so what it did not flush has succeeded.
bool CompletionQueue::resolve_marker(WorkQueue& queue, uint32_t end) {
  Ledger& ledger = queue.ledger;
  if (!queue.marker_outstanding) return false;
  end_marker(queue);
  if (!ledger.contains(end - 1)) return false;
  if (ledger.owes_before(end)) {
    queue.abandoned_end = end;
  } else {
    ledger.retire_before(end);
  }
  return relist(queue);
}

void CompletionQueue::count_late(const ibv_wc& wc) {
  ++host_.counters().late_completions;
  if (wc.status != IBV_WC_SUCCESS) return;
  ++host_.counters().late_successes;
  host_.warn_of_late_success(wc.qp_num);
}

void CompletionQueue::note_error(WorkQueue& queue, ibv_wc_status status) {
  const bool flushed = status == IBV_WC_WR_FLUSH_ERR;
  eventful_ = true;
  // A program that polls this flush is awake, and may have had its event and armed again.
  if (flushed) wake(std::min(policy_.wake_for_real_flush, Wake::kIfSolicitedOnly));
  if (!flushed) queue.reported_cause = true;
  queue.owner.note_error_completion(queue, flushed);
}

bool CompletionQueue::harvest() {
  const Locked locked(*this);
  return harvest_locked(Reach::kFirstEmptyPoll) || stash_.room() == 0;
}

void CompletionQueue::harvest_all(Reach reach) {
  constexpr int kTries = 16;  // A provider fails one poll for each entry that it cannot read.
  const Locked locked(*this);
  for (int i = 0; i < kTries && !harvest_locked(reach, true);) ++i;
}

/// Twice the CQ's size is more than it can have held when the harvest began.
bool CompletionQueue::harvest_locked(Reach reach, bool at_any_cost) {
  constexpr size_t kStopsPerQp = 4;  // Each queue's flush, and its repeat.
  size_t stops = policy_.polls_stop_short && reach == Reach::kPastStops
                     ? std::min<size_t>(kStopsPerQp * attachments_.size(), entries_)
                     : 0;
  std::array<Completion, 16> batch;
  for (const uint64_t end = harvested_ + 2 * uint64_t{entries_} + 1; harvested_ < end;) {
    if (at_any_cost) stash_.make_room(1);
    const size_t wanted = std::min(batch.size(), stash_.room());
    if (wanted == 0) return false;
    const std::optional<size_t> found =
        device_.harvest({batch.data(), wanted}, at_any_cost || broken_);
    if (!found) return broken_;  // A failed poll shows nothing, unless nothing more will come.
    if (*found == 0 && stops-- == 0) break;
    harvested_ += *found;
    for (size_t i = 0; i < *found; ++i) stash(batch[i]);
  }
  return true;
}

void CompletionQueue::stash(Completion& completion) {
  const Resolution resolution = resolve(completion);
  // Unlike a poll, a harvest leaves the program unaware of the flushes that it has freed.
  if (resolution.freed_flushes) wake(Wake::kAlways);
  if (!resolution.deliver) return;

  // Where polls stop short, the program may have gone to sleep in front of this one.
  if (policy_.polls_stop_short && resolution.queue != nullptr && resolution.queue->closed()) {
    wake(Wake::kAlways);
  }
  if (completion.status == IBV_WC_WR_FLUSH_ERR) wake(policy_.wake_for_real_flush);
  stash_.push(completion, resolution.queue, resolution.slots);
  if (resolution.queue == nullptr) return;
  resolution.queue->stashed_slots += resolution.slots;
  resolution.queue->owing_hook.unlink();
}

std::optional<uint64_t> CompletionQueue::admit_marker(WorkQueue& queue, uint32_t flushes) {
  const Locked locked(*this);
  const uint32_t marker_limit = std::max(entries_ / 2, 1U);
  if (!harvest_locked(Reach::kFirstEmptyPoll) || queue.marker_outstanding ||
      markers_outstanding_ >= marker_limit || markers_outstanding_ + flushes >= entries_) {
    return std::nullopt;
  }
  queue.marker_outstanding = true;
  ++markers_outstanding_;
  return Token{queue.identity | Token::kMarkerBit, queue.ledger.device_end()}.wr_id();
}

void CompletionQueue::withdraw_marker(WorkQueue& queue) {
  const Locked locked(*this);
  end_marker(queue);
}

void CompletionQueue::end_marker(WorkQueue& queue) {
  if (std::exchange(queue.marker_outstanding, false)) --markers_outstanding_;
}

}  // namespace tailrace::flush
