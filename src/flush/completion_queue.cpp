// The queues of a CQ, and the flushes that they are owed. harvest.cpp has the real completions.

#include "flush/completion_queue.h"

#include "flush/generated.h"
#include "flush/queue_pair.h"
#include "interpose/newer_abi.h"

namespace tailrace::flush {
namespace {

ibv_wc_opcode completion_opcode(unsigned request_opcode) {
  switch (request_opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ:
      return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return IBV_WC_FETCH_ADD;
    case IBV_WR_LOCAL_INV:
      return IBV_WC_LOCAL_INV;
    case IBV_WR_BIND_MW:
      return IBV_WC_BIND_MW;
    case IBV_WR_TSO:
      return IBV_WC_TSO;
    case kWrFlush:
      return kWcFlush;
    case kWrAtomicWrite:
      return kWcAtomicWrite;
    default:
      return IBV_WC_SEND;
  }
}

}  // namespace

// One entry more than the real CQ, so that a harvest of a full one can go on to find it empty.
CompletionQueue::CompletionQueue(CqDevice& device, Scheduler& scheduler, uint32_t entries)
    : stash_(size_t{entries} + 1),
      device_(device),
      scheduler_(scheduler),
      host_(scheduler.host()),
      policy_(scheduler.policy()),
      entries_(entries) {}

void CompletionQueue::break_lock() {
  if (lock_.is_locked()) lock_.unlock();
}

int CompletionQueue::resize(const std::function<Result<uint32_t>()>& command) {
  const Locked locked(*this);
  const Result<uint32_t> entries = command();
  if (!entries) return entries.error();
  entries_ = *entries;
  stash_.make_room(size_t{entries_} + 1);  // Without it a last harvest only takes more steps.
  return 0;
}

void CompletionQueue::note_broken() {
  const Locked locked(*this);
  broken_ = true;
  for (const auto& [qp_num, attachment] : attachments_) {
    QueuePair& qp = (attachment.send != nullptr ? attachment.send : attachment.receive)->owner;
    qp.note_failure();
    qp.request_service();  // Also if it had failed before: its deadline is sooner now.
  }
}

bool CompletionQueue::has_backlog() {
  const Locked locked(*this);
  return !stash_.empty() || !owing_.empty();
}

/// A program that is told of a failed poll gives up, so it is told only once nothing is owed.
bool CompletionQueue::hides_poll_errors() const {
  const auto outstanding = [](const WorkQueue* queue) { return queue && !queue->ledger.empty(); };
  return broken_ && policy_.last_resort != kNever &&
         std::any_of(attachments_.begin(), attachments_.end(), [&](const auto& entry) {
           return outstanding(entry.second.send) || outstanding(entry.second.receive);
         });
}

void CompletionQueue::attach(WorkQueue& queue) {
  const Locked locked(*this);
  Attachment& attachment = attachments_[queue.owner.number()];
  // The device can reuse a number before the thread that destroyed its last QP has detached.
  for (WorkQueue** slot : {&attachment.send, &attachment.receive}) {
    if (*slot != nullptr && &(*slot)->owner != &queue.owner) *slot = nullptr;
  }
  (queue.shape.side == Side::kSend ? attachment.send : attachment.receive) = &queue;
  cache_attachment(cached_qp_num_);
}

void CompletionQueue::detach(WorkQueue& queue) {
  const Locked locked(*this);
  queue.owing_hook.unlink();
  queue.waiting_hook.unlink();
  queue.watch_hook.unlink();
  stash_.remove(queue.in_stash);
  const auto found = attachments_.find(queue.owner.number());
  if (found == attachments_.end()) return;
  Attachment& attachment = found->second;
  if (attachment.send == &queue) attachment.send = nullptr;
  if (attachment.receive == &queue) attachment.receive = nullptr;
  if (attachment.send == nullptr && attachment.receive == nullptr) attachments_.erase(found);
  cache_attachment(cached_qp_num_);
}

void CompletionQueue::cache_attachment(uint32_t qp_num) {
  const auto found = attachments_.find(qp_num);
  cached_attachment_ = found != attachments_.end() ? found->second : Attachment{};
  cached_qp_num_ = qp_num;
}

void CompletionQueue::purge(WorkQueue& queue) {
  const Locked locked(*this);
  queue.ledger.retire_before(queue.ledger.head());
  queue.stashed_slots.store(0, std::memory_order_release);
  stash_.remove(queue.in_stash);
  end_marker(queue);
  queue.given_up = queue.reported_cause = false;
  relist(queue);
}

CompletionQueue::Standing CompletionQueue::standing_of(WorkQueue& queue) {
  const Locked locked(*this);
  const Ledger& ledger = queue.ledger;
  const uint32_t end = ledger.device_end();
  const bool holds = end != ledger.tail() && queue.abandoned_end != end;
  return {.device_holds_requests = holds,
          .may_complete = holds || queue.marker_outstanding || queue.given_up,
          .ends_unsignaled = holds && !ledger[end - 1].signaled,
          .has_held = end != ledger.head(),
          .marker_outstanding = queue.marker_outstanding,
          .reported_cause = queue.reported_cause};
}

void CompletionQueue::set_deadline(WorkQueue& queue, Time deadline) {
  // Where polls stop short, a last harvest takes time for each QP, so many deadlines share one.
  constexpr Duration kPer64Qps = std::chrono::microseconds(32);
  if (policy_.polls_stop_short && attachments_.size() >= 64) {
    const Duration step = kPer64Qps * std::bit_floor<uint32_t>(attachments_.size() / 64);
    deadline += step - deadline.time_since_epoch() % step;
  }
  if (queue.waiting_hook.is_linked() && queue.deadline <= deadline) return;
  queue.waiting_hook.unlink();
  queue.deadline = deadline;
  auto later = waiting_.end();
  while (later != waiting_.begin() && std::prev(later)->deadline > deadline) --later;
  waiting_.insert(later, queue);
}

Time CompletionQueue::abandon_at(WorkQueue& queue, Time deadline) {
  const Locked locked(*this);
  set_deadline(queue, deadline);
  expire(host_.now());
  return queue.waiting_hook.is_linked() ? queue.deadline : kNoDeadline;
}

Time CompletionQueue::leave_to_poll(WorkQueue& queue, Time deadline) {
  const Locked locked(*this);
  set_deadline(queue, deadline);
  if (queue.deadline > host_.now()) return queue.deadline;
  wake(Wake::kAlways);
  return kNoDeadline;
}

/// Ends the grace periods that are over, after a last harvest that began no earlier.
void CompletionQueue::expire(Time now) {
  while (!waiting_.empty() && waiting_.front().deadline <= now) {
    if (!last_harvest_)
      last_harvest_ = {.started = now, .done_at = harvested_ + 2 * uint64_t{entries_}};
    if (!harvest_locked(Reach::kPastStops) && harvested_ < last_harvest_->done_at) return;
    while (!waiting_.empty() && waiting_.front().deadline <= last_harvest_->started) {
      WorkQueue& queue = waiting_.front();
      waiting_.pop_front();
      queue.abandoned_end = queue.ledger.device_end();
      queue.given_up = true;
      end_marker(queue);
      if (relist(queue)) wake(Wake::kAlways);
    }
    last_harvest_.reset();
  }
}

bool CompletionQueue::retire_silently(WorkQueue& queue) {
  const Locked locked(*this);
  if (!harvest_locked(Reach::kPastStops)) return false;
  const uint32_t end = queue.ledger.device_end();
  if (queue.ledger.owes_before(end)) return false;
  queue.ledger.retire_before(end);
  queue.given_up = true;
  if (relist(queue)) wake(Wake::kAlways);
  return true;
}

bool CompletionQueue::flush_into_stash(WorkQueue& queue) {
  const Locked locked(*this);
  if (!stash_.make_room(queue.ledger.size())) return false;
  queue.given_up = true;
  if (!queue.ledger.empty() && !queue.owing) wake(Wake::kAlways);
  while (!queue.ledger.empty()) {
    Completion flush{};
    generate(queue, flush);
    stash_.push(flush, &queue, 1);
    ++queue.stashed_slots;
  }
  queue.reported_cause = false;
  end_marker(queue);
  relist(queue);
  return true;
}

void CompletionQueue::forget_cause(WorkQueue& queue) {
  const Locked locked(*this);
  queue.reported_cause = false;
}

bool CompletionQueue::announce_held(WorkQueue& queue) {
  const Locked locked(*this);
  relist(queue);
  if (!queue.owing) harvest_locked(Reach::kFirstEmptyPoll);
  // An empty ledger: another thread has polled them already.
  const bool flushed = queue.owing || queue.ledger.empty();
  if (flushed) wake(Wake::kAlways);
  return flushed;
}

void CompletionQueue::take_back(WorkQueue& queue, uint32_t requests) {
  const Locked locked(*this);
  queue.ledger.move_head(queue.ledger.head() - std::min(requests, queue.ledger.size()));
}

/// A device that accepted more than it can hold has finished with the oldest. That one's completion
/// is in the real CQ, or it was an unsignaled success.
void CompletionQueue::free_a_slot(WorkQueue& queue) {
  const Locked locked(*this);
  Ledger& ledger = queue.ledger;
  if (!harvest_locked(Reach::kPastStops)) return;
  const uint32_t accepted = ledger.device_end() - ledger.tail();
  if (accepted < Ledger::capacity_for(queue.shape.depth, policy_) || queue.abandoned_end) return;
  if (!ledger.owes_before(ledger.tail() + 1)) ledger.retire_before(ledger.tail() + 1);
}

/// Brings the queue's place on the lists up to date. Returns whether it has just begun to owe.
bool CompletionQueue::relist(WorkQueue& queue) {
  const Ledger& ledger = queue.ledger;
  if (queue.abandoned_end && !ledger.contains(*queue.abandoned_end - 1)) {
    queue.abandoned_end.reset();
  }
  const bool next_is_held = !ledger.empty() && ledger[ledger.tail()].held;
  if (next_is_held || ledger.empty()) queue.waiting_hook.unlink();

  const bool owed = std::exchange(queue.owing, next_is_held || queue.abandoned_end.has_value());
  if (!queue.owing || queue.stashed_slots != 0) {
    queue.owing_hook.unlink();
  } else if (!queue.owing_hook.is_linked()) {
    owing_.push_back(queue);
  }
  if (queue.owing != owed) ledger.show_owing(queue.owing);
  check_invariants(queue);
  return queue.owing && !owed;
}

void CompletionQueue::check_invariants(const WorkQueue& queue) const {
  if constexpr (!kChecksInvariants) return;
  invariant(queue.ledger.size() <= queue.ledger.capacity(), "a ledger holds its requests");
  invariant(!queue.owing || !queue.ledger.empty(), "a queue that owes a flush has a request");
  invariant(queue.owing_hook.is_linked() == (queue.owing && queue.stashed_slots == 0),
            "a queue is on the error list just when a flush is its next completion");
  invariant(!queue.waiting_hook.is_linked() || queue.closed(), "an open queue has no deadline");
  invariant(!queue.marker_outstanding || markers_outstanding_ != 0, "each marker is counted");
  invariant(!queue.shape.shared || queue.ledger.empty(), "an SRQ's requests are in no ledger");
}

void CompletionQueue::generate(WorkQueue& queue, ibv_wc& out) {
  Ledger& ledger = queue.ledger;
  const RequestRecord& request = ledger[ledger.tail()];
  out.wr_id = request.wr_id;
  out.status = IBV_WC_WR_FLUSH_ERR;
  out.vendor_err = kGeneratedVendorError;
  out.opcode = queue.shape.side == Side::kSend ? completion_opcode(request.opcode) : IBV_WC_RECV;
  out.qp_num = queue.owner.number();
  ledger.retire_before(ledger.tail() + 1);
  ++generated_flushes_;
  eventful_ = true;
  // To the back of the list, so that a queue fed with late posts does not starve the others.
  queue.owing_hook.unlink();
  relist(queue);
}

void CompletionQueue::wake(Wake wake) {
  wake_ = std::max(wake_, wake);
  eventful_ = true;
}

void CompletionQueue::unlock_and_tell() {
  const Wake wake = std::exchange(wake_, Wake::kNone);
  const uint32_t real = std::exchange(real_flushes_, 0);
  const uint32_t generated = std::exchange(generated_flushes_, 0);
  eventful_ = false;

  lock_.unlock();
  if (real != 0) host_.counters().real_flushes += real;
  if (generated != 0) host_.counters().generated_flushes += generated;
  if (wake != Wake::kNone) device_.notify(wake);
}

}  // namespace tailrace::flush
