// From a known failure to the last flush: stopping the device, and gathering the evidence that it
// is done with each request. docs/contract.md ranks that evidence.

#include "flush/queue_pair.h"

namespace tailrace::flush {
namespace {

using namespace std::chrono_literals;

/// For a step that another thread, or a full CQ, keeps from being taken now.
constexpr Duration kRetry = 1ms;
constexpr Duration kCommandRetry = 10ms;
constexpr uint8_t kMaxRefusedCommands = 3;
constexpr Duration kDeadDeviceGrace = 20ms;

}  // namespace

Time QueuePair::serve(Caller caller) {
  // A verb of the program's can hold the lock for long, and other QPs must not wait for it.
  const std::unique_lock control(control_, std::try_to_lock);
  return control ? advance(caller) : scheduler_.host().now() + kRetry;
}

Time QueuePair::advance(Caller caller) {
  if (destroying_) return kNoDeadline;
  if (query_due_ && caller == Caller::kPoller) {
    scheduler_.request_worker(*this);
  } else if (query_due_.exchange(false) && !failed()) {
    examine();
  }

  Time next = kNoDeadline;
  switch (state()) {
    case State::kHealthy:
    case State::kFlushing:
    case State::kDestroyed:
      break;
    case State::kSendError:
      send_.pause();
      next = settle(send_, caller);
      break;
    case State::kStopping:
    case State::kStopped:
    case State::kUnstoppable:
      // From here on each post is held, so one command covers all that the device was given.
      send_.pause();
      receive_.pause();
      next = stop_device(caller);
      next = std::min({next, settle(send_, caller), settle(receive_, caller), settle_last_wqe()});
      break;
  }
  check_invariants();
  return next;
}

void QueuePair::check_invariants() const {
  if constexpr (!kChecksInvariants) return;
  const State now = state();
  invariant(now != State::kStopped || progress_.stopped_at, "a stopped QP has a time of stopping");
  invariant(!progress_.stopped_at || has_failed(now), "only a failed QP is stopped");
  invariant(now != State::kUnstoppable || progress_.refused_commands == kMaxRefusedCommands,
            "a QP is given up on only after every try");
  invariant(now != State::kSendError || type_ != IBV_QPT_RC, "RC has no SQE");
  invariant(now != State::kFlushing || policy().trusted, "only a trusted device flushes unaided");
  invariant(!draining_ || now >= State::kStopping, "a QP that drains is closed");
}

Time QueuePair::stop_device(Caller caller) {
  Host& host = scheduler_.host();
  if (scheduler_.device_dead() && !progress_.stopped_at) progress_.stopped_at = host.now();
  if (progress_.stopped_at) apply(Event::kStop);
  const bool needed = !progress_.stopped_at || progress_.reflush_due;
  if (!needed || scheduler_.device_dead() || progress_.refused_commands == kMaxRefusedCommands)
    return kNoDeadline;
  if (host.now() < progress_.next_command_at) return progress_.next_command_at;
  if (caller == Caller::kPoller) return scheduler_.request_worker(*this), kNoDeadline;

  // hns and ionic take the send queue's lock in the command, and an open batch holds it.
  if (!send_.pause()) return host.now() + kRetry;
  save_completions();
  const int error = device_.modify_to_error();
  if (error == 0) ++host.counters().reflushes;
  if (error == 0 || device_.query_state() == IBV_QPS_ERR) {
    progress_.reflush_due = false;
    if (!progress_.stopped_at) progress_.stopped_at = host.now();
    apply(Event::kStop);
    return kNoDeadline;
  }
  if (++progress_.refused_commands < kMaxRefusedCommands) {
    return progress_.next_command_at = host.now() + kCommandRetry;
  }
  apply(Event::kRefusal);
  if (!idle()) host.warn_of_unstoppable(number_, error);
  return kNoDeadline;
}

/// When the device is taken to have stopped without flushing.
Time QueuePair::give_up_time(const WorkQueue& queue) const {
  if (!progress_.stopped_at) return kNoDeadline;
  Duration grace = &queue == &send_ && policy().flushes_sends ? kNever : policy().grace;
  if (broken()) grace = std::min(policy().grace, policy().last_resort);
  if (scheduler_.device_dead()) grace = std::min(grace, kDeadDeviceGrace);
  return after(*progress_.stopped_at, grace);
}

Time QueuePair::settle(WorkQueue& queue, Caller caller) {
  CompletionQueue& cq = queue.cq;
  CompletionQueue::Standing standing = cq.standing_of(queue);
  // An SRQ's completions are in no ledger, but they too can lie behind a poll that stops short.
  const bool may_hide = queue.shape.shared && policy().polls_stop_short;
  if (!standing.device_holds_requests && !may_hide) return kNoDeadline;

  Time deadline = give_up_time(queue);
  if (!cq.open_to(caller))
    return deadline == kNoDeadline ? deadline : cq.leave_to_poll(queue, deadline);
  const bool awaited = standing.has_held || draining_;
  // Unless someone waits for them or a timer would flush them, they can just stay silent.
  const bool trailing_sends_matter =
      standing.ends_unsignaled && (awaited || deadline != kNoDeadline);
  bool poll_failed = false;
  if (awaited || trailing_sends_matter || policy().wake_for_real_flush != Wake::kNone) {
    if (draining_ && caller != Caller::kPoller) {
      cq.harvest_all(Reach::kFirstEmptyPoll);
    } else {
      poll_failed = !cq.harvest();
    }
    standing = cq.standing_of(queue);
    if (!standing.device_holds_requests && !may_hide) return kNoDeadline;
  }

  const Time now = scheduler_.host().now();
  Time next = kNoDeadline;
  // An RC queue stops at its first error. Any other may have gone on since, unless it is in SQE.
  const bool stopped_by_error =
      standing.reported_cause && (type_ == IBV_QPT_RC || state() == State::kSendError);
  if (stopped_by_error && !policy().trusted) {
    deadline = std::min(deadline, now);
  } else if (trailing_sends_matter && !standing.marker_outstanding && progress_.stopped_at) {
    next = settle_trailing_sends(caller);
  }
  if (poll_failed) next = std::min(next, now + kCommandRetry);
  if (deadline == kNoDeadline) return next;
  const Time pending = cq.abandon_at(queue, deadline);
  return std::min(next, pending > now ? pending : now + kRetry);
}

/// A dependable flush passes over unsignaled sends that succeeded. A marker shows when it has.
Time QueuePair::settle_trailing_sends(Caller caller) {
  if (policy().marker != Marker::kAfter || broken()) return kNoDeadline;
  const Time now = scheduler_.host().now();
  // On UD a marker would need an address handle. On the trusted mlx5, the QPs of a thread domain
  // share a doorbell without a lock, so only the program's verbs may post.
  const bool possible = type_ != IBV_QPT_UD && (caller == Caller::kVerb || !policy().trusted);
  const MarkerPost posted = possible ? post_marker(0) : MarkerPost::kRefused;
  if (posted == MarkerPost::kLater) return now + kRetry;
  if (posted == MarkerPost::kPosted) {
    progress_.reflush_due = policy().reflush;
    return stop_device(caller);
  }

  // With no marker, a driver that has no timer gets one last resort.
  if (give_up_time(send_) != kNoDeadline) return kNoDeadline;
  if (!progress_.markerless_since) progress_.markerless_since = now;
  const Time passed_over = after(*progress_.markerless_since, policy().last_resort);
  if (now < passed_over) return passed_over;
  return send_.cq.retire_silently(send_) ? kNoDeadline : now + kCommandRetry;
}

QueuePair::MarkerPost QueuePair::post_marker(uint32_t flushes) {
  const std::unique_lock no_posts = send_.try_pause();
  const std::optional<uint64_t> token =
      no_posts ? send_.cq.admit_marker(send_, flushes) : std::nullopt;
  if (!token) return MarkerPost::kLater;
  if (device_.post_marker(*token) == 0) return MarkerPost::kPosted;
  send_.cq.withdraw_marker(send_);
  return MarkerPost::kRefused;
}

Time QueuePair::settle_last_wqe() {
  if (!receive_.shape.shared || lifecycle_.last_wqe_reached()) return kNoDeadline;
  const Time deadline = give_up_time(receive_);
  if (scheduler_.host().now() < deadline) return deadline;
  if (lifecycle_.note_last_wqe(lifecycle_.life())) device_.raise_last_wqe_reached();
  return kNoDeadline;
}

}  // namespace tailrace::flush
