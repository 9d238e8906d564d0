// The worker's look for errors that nobody polls. A QP that cannot have one is not looked at, nor
// a resting CQ whose device will tell of its next completion.

#include "flush/queue_pair.h"

namespace tailrace::flush {

/// Elsewhere a program that waits for this QP polls, or is woken by, the error itself.
bool QueuePair::needs_watch() const {
  return !policy().trusted &&
         (&send_.cq != &receive_.cq || policy().wake_for_real_flush != Wake::kNone);
}

bool QueuePair::could_fail_unseen(const WorkQueue& queue) const {
  const auto busy = [](const WorkQueue& one) { return one.shape.shared || !one.ledger.empty(); };
  if (failed() || !busy(queue)) return false;
  const WorkQueue& other = &queue == &send_ ? receive_ : send_;
  return (&other.cq != &queue.cq && busy(other)) || queue.cq.sleeps_through_flushes();
}

void QueuePair::resume_watch() {
  for (WorkQueue* queue : {&send_, &receive_}) queue->cq.watch(*queue);
}

bool QueuePair::suspend_watch(const WorkQueue& queue) {
  // With the control lock, so that a marker's post does not find the queue paused.
  const std::unique_lock control(control_, std::try_to_lock);
  if (!control) return false;
  const std::unique_lock no_sends = send_.try_pause();
  const std::unique_lock no_receives = receive_.try_pause();
  if (!no_sends || !no_receives || could_fail_unseen(queue)) return false;
  send_.resume_watch_at_next_post();
  receive_.resume_watch_at_next_post();
  return true;
}

void WorkQueue::resume_watch() {
  if (std::exchange(unwatched_, false)) owner.resume_watch();
}

bool CompletionQueue::sleeps_through_flushes() const {
  return policy_.wake_for_real_flush != Wake::kNone && device_.armed_for_solicited_only();
}

void CompletionQueue::note_armed() {
  if (sleeps_through_flushes()) scheduler_.schedule_watch(*this);
}

void CompletionQueue::watch(WorkQueue& queue) {
  const Locked locked(*this);
  if (queue.watch_hook.is_linked()) return;
  watched_.push_back(queue);
  scheduler_.schedule_watch(*this);
}

Time CompletionQueue::serve(Caller caller) {
  const auto at_risk = [](const WorkQueue* queue) {
    return queue != nullptr && queue->owner.could_fail_unseen(*queue);
  };
  // Before the harvest, which takes what came too early to ring it.
  const bool has_alarm = resting_ && device_.set_alarm();
  const Locked locked(*this);
  auto next = watched_.begin();
  while (next != watched_.end() && !at_risk(&*next))
    next = next->owner.suspend_watch(*next) ? watched_.erase(next) : std::next(next);
  const bool asleep = sleeps_through_flushes();
  const bool needed =
      next != watched_.end() ||
      (asleep && std::any_of(attachments_.begin(), attachments_.end(), [&](const auto& entry) {
         return at_risk(entry.second.send) || at_risk(entry.second.receive);
       }));
  const bool seen_all = needed && open_to(caller) && harvest_locked(Reach::kPastStops);
  resting_ = false;
  if (seen_all && !asleep) {
    const uint32_t oldest = next->ledger.tail();
    resting_ = std::exchange(oldest_watched_, oldest) == oldest;
  }
  if (has_alarm && resting_) return kNoDeadline;
  if (asleep || !watched_.empty()) scheduler_.schedule_watch(*this);
  return kNoDeadline;
}

}  // namespace tailrace::flush
