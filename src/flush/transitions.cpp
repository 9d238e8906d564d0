// The verbs by which a program changes a QP's state.

#include "flush/queue_pair.h"

namespace tailrace::flush {

int QueuePair::modify(ibv_qp_state target, const Command& command) {
  const std::lock_guard control(control_);
  // On the way to RTS a queue may open again, and mlx5 unhooks its posting function for a moment.
  const auto no_sends = target == IBV_QPS_RTS ? wait_out_batch() : std::unique_lock<SpinLock>();
  if (destroying_) return command();
  if (target == IBV_QPS_ERR) return fail(command);
  if (target == IBV_QPS_RESET) return reset(command);
  if (target == IBV_QPS_SQD && iwarp_) return disconnect(command);
  const int error = target == IBV_QPS_RTS && type_ != IBV_QPT_RC ? resume(command) : command();
  if (error == 0 && target != IBV_QPS_UNKNOWN && !failed()) record_.state = target;
  return error;
}

/// An open batch may be the caller's own, and nothing tells, so the wait has a limit.
std::unique_lock<SpinLock> QueuePair::wait_out_batch() {
  constexpr Duration kNap = std::chrono::microseconds(50);
  Host& host = scheduler_.host();
  for (const Time limit = host.now() + std::chrono::milliseconds(100);; host.sleep(kNap)) {
    std::unique_lock no_sends = send_.pause();
    if (no_sends || host.now() >= limit) return no_sends;
  }
}

int QueuePair::query(const ibv_qp_state& answer, const Command& command) {
  const Life life = lifecycle_.life();
  const int error = command();
  if (error == 0 && answer == IBV_QPS_ERR) note_failure(life);
  return error;
}

int QueuePair::fail(const Command& command) {
  if (!failed() && policy().marker == Marker::kFirst) post_marker_first();
  const auto head = [](WorkQueue& queue) {
    const std::unique_lock no_posts = queue.pause();
    return no_posts ? std::optional(queue.ledger.head()) : std::nullopt;
  };
  const auto heads = [&] { return std::pair(head(send_), head(receive_)); };
  const auto before = policy().reflush ? heads() : decltype(heads()){};
  save_completions();
  if (const int error = command(); error != 0) return error;

  if (!progress_.stopped_at) progress_.stopped_at = scheduler_.host().now();
  apply_failure(lifecycle_.life());
  // A post that raced the command may have reached the device after it.
  if (policy().reflush && (!before.first || heads() != before)) progress_.reflush_due = true;
  advance_and_schedule();
  return 0;
}

void QueuePair::save_completions() {
  if (!policy().error_discards_completions) return;
  for (WorkQueue* queue : {&send_, &receive_}) {
    if (queue->shape.shared || !queue->ledger.empty())
      queue->cq.harvest_all(Reach::kFirstEmptyPoll);
  }
}

/// On a live QP a marker executes, so it goes first only when its evidence will be needed.
void QueuePair::post_marker_first() {
  if (type_ == IBV_QPT_UD || send_.ledger.empty()) return;
  send_.cq.harvest();
  if (const std::unique_lock no_posts = send_.try_pause();
      send_.closed() || !no_posts || !send_.cq.standing_of(send_).ends_unsignaled) {
    return;
  }
  const bool shares_cq = &send_.cq == &receive_.cq;
  post_marker(send_.ledger.size() + (shares_cq ? receive_.ledger.size() : 0));
}

/// The request fails if the peer has already left. Either way the connection is over, and it gets
/// a grace period to close in order before it is cut.
int QueuePair::disconnect(const Command& command) {
  const int error = command();
  if (error != 0 && record_.state == IBV_QPS_RESET) return error;
  if (!failed()) {
    const Duration closing = std::min({policy().grace, policy().last_resort, Policy{}.last_resort});
    progress_.next_command_at = scheduler_.host().now() + closing;
  }
  apply_failure(lifecycle_.life());
  advance_and_schedule();
  return error;
}

/// Going back from SQE to RTS: every send from before is flushed, ahead of any new one.
int QueuePair::resume(const Command& command) {
  if (!policy().trusted && !failed() && (query_due_.exchange(false) || !send_.ledger.empty())) {
    examine();
    if (failed()) request_service();
  }
  const bool halted = state() == State::kSendError;
  if (halted) send_.cq.harvest_all(Reach::kPastStops);
  const int error = command();
  if (error != 0 && halted) request_service();
  if (error != 0 || !halted) return error;

  if (!send_.cq.flush_into_stash(send_)) return ENOMEM;
  apply(Event::kResume);
  return 0;
}

int QueuePair::reset(const Command& command) {
  if (const int error = command(); error != 0) return error;
  // Whatever speaks of the old failure is taken in before it is forgotten.
  device_.read_events();
  forget_requests(policy().trusted);
  progress_ = {};
  query_due_ = false;
  draining_ = false;
  apply(Event::kReset);
  record_.state = IBV_QPS_RESET;
  return 0;
}

int QueuePair::destroy(const Command& command) {
  // A request can complete before its post has returned.
  send_.pause();
  receive_.pause();
  const bool would_dangle = receive_.shape.shared && policy().srq_completions_dangle;
  std::unique_lock control(control_);
  if (would_dangle) empty_cq_before_destroy();
  // The command waits for the program to acknowledge events, and that thread may use the QP first.
  destroying_ = true;
  control.unlock();
  const int error = command();
  control.lock();
  destroying_ = false;
  if (error != 0) {
    request_service();
    return error;
  }
  apply(Event::kDestroy);
  forget_requests(policy().trusted || would_dangle);
  return 0;
}

/// Stops the QP, and takes its last completions while there is a QP for them to point to. Only a
/// UD QP's destroy can be refused, so that one is left running.
void QueuePair::empty_cq_before_destroy() {
  Host& host = scheduler_.host();
  if (type_ != IBV_QPT_UD && !lifecycle_.last_wqe_reached() && record_.state >= IBV_QPS_RTR) {
    if (!progress_.stopped_at && device_.modify_to_error() == 0) progress_.stopped_at = host.now();
    const Duration grace = std::min(policy().grace, Policy{}.last_resort);
    if (progress_.stopped_at) host.sleep(*progress_.stopped_at + grace - host.now());
  }
  receive_.cq.harvest_all(Reach::kPastStops);
}

/// Not every device removes a QP's completions from its CQs. A CQ on which none can be is left
/// alone, since the program may be reading its ring directly.
void QueuePair::forget_requests(bool device_has_cleaned) {
  for (WorkQueue* queue : {&send_, &receive_}) {
    if (device_has_cleaned) break;
    if (queue->shape.shared || queue->cq.standing_of(*queue).may_complete) {
      // The one provider whose polls stop short cleans its CQs at a destroy.
      queue->cq.harvest_all(state() == State::kDestroyed ? Reach::kFirstEmptyPoll
                                                         : Reach::kPastStops);
    }
  }
  send_.cq.purge(send_);
  receive_.cq.purge(receive_);
}

int QueuePair::begin_drain() {
  const std::lock_guard control(control_);
  draining_ = true;
  if (!progress_.stopped_at && !scheduler_.device_dead()) {
    const int error = fail([this] { return device_.modify_to_error(); });
    if (error == 0) return 0;
    device_.read_events();
    if (!scheduler_.device_dead() && device_.query_state() != IBV_QPS_ERR) {
      draining_ = false;
      // There is no way from RESET to ERR, and nothing to wait for there.
      return record_.state == IBV_QPS_RESET && idle() ? 0 : error;
    }
  }
  apply(Event::kFailure);
  advance_and_schedule();
  return 0;
}

bool QueuePair::drained(Side side) {
  const std::lock_guard control(control_);
  if (!draining_) return true;  // The drain never began, or a RESET has ended it.
  advance_and_schedule();
  WorkQueue& queue = side == Side::kSend ? send_ : receive_;
  if (queue.shape.shared) return lifecycle_.last_wqe_reached();
  return !queue.cq.standing_of(queue).device_holds_requests;
}

}  // namespace tailrace::flush
