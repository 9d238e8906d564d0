// How a QP's failure becomes known.

#include "flush/queue_pair.h"

namespace tailrace::flush {

QueuePair::QueuePair(QpDevice& device, Scheduler& scheduler, QpRecord& record,
                     const Description& description, CompletionQueue& send_cq,
                     CompletionQueue& receive_cq)
    : send_(*this, lifecycle_, send_cq, Ledger(record.send, record.send_requests()),
            {.side = Side::kSend,
             .depth = description.cap.max_send_wr,
             .max_sge = description.cap.max_send_sge,
             .signal_all = description.signal_all}),
      receive_(*this, lifecycle_, receive_cq, Ledger(record.receive, record.receive_requests()),
               {.side = Side::kReceive,
                .depth = description.has_srq ? 0 : description.cap.max_recv_wr,
                .max_sge = description.cap.max_recv_sge,
                .signal_all = true,
                .shared = description.has_srq}),
      device_(device),
      scheduler_(scheduler),
      record_(record),
      number_(record.qp_num),
      type_(description.type),
      iwarp_(description.iwarp) {
  send_cq.attach(send_);
  try {
    receive_cq.attach(receive_);
  } catch (...) {
    send_cq.detach(send_);
    scheduler_.forget(*this);
    throw;
  }
  if (!needs_watch()) return;
  scheduler_.add_watched();
  if (&send_cq == &receive_cq) return;
  send_.resume_watch_at_next_post();
  receive_.resume_watch_at_next_post();
}

QueuePair::~QueuePair() {
  // Detached first, so that no completion puts the QP back on the scheduler.
  send_.cq.detach(send_);
  receive_.cq.detach(receive_);
  scheduler_.forget(*this);
  if (needs_watch()) scheduler_.remove_watched();
}

bool QueuePair::apply(Event event, Life life) {
  const auto [from, to] = lifecycle_.apply(event, life);
  if (from == to) return false;
  if (to == State::kSendError) record_.state = IBV_QPS_SQE;
  if (has_failed(to) && !has_failed(from) && to != State::kDestroyed) {
    ++scheduler_.host().counters().failed_qps;
    record_.state = IBV_QPS_ERR;
  }
  return true;
}

bool QueuePair::apply_failure(Life life) {
  return apply(left_to_device() ? Event::kTrustedFailure : Event::kFailure, life);
}

void QueuePair::note_failure(Life life) {
  if (apply_failure(life) && state() == State::kStopping) request_service();
}

void QueuePair::note_failure_event() {
  const Life life = lifecycle_.life();
  // Hardware can raise an event well after the RESET that has made it obsolete.
  const bool may_be_obsolete = life != 0 && !failed();
  const ibv_qp_state answer = may_be_obsolete ? device_.query_state() : IBV_QPS_UNKNOWN;
  if (answer == IBV_QPS_ERR || answer == IBV_QPS_UNKNOWN) note_failure(life);
}

bool QueuePair::note_last_wqe_reached() {
  const Life life = lifecycle_.life();
  note_failure_event();
  return lifecycle_.note_last_wqe(life);
}

void QueuePair::note_error_completion(const WorkQueue& queue, bool flushed) {
  // On UC and UD a send error may mean only SQE, and a receive error nothing at all.
  const bool proves_failure = type_ == IBV_QPT_RC || (flushed && &queue == &receive_);
  if (failed() || proves_failure) {
    if (!failed()) note_failure();
    if (!flushed && queue.closed()) request_service();
  } else if (!policy().trusted && !query_due_.exchange(true)) {
    request_service();
  }
}

void QueuePair::ask_after_refusal() {
  const Life life = lifecycle_.life();
  const ibv_qp_state answer = device_.query_state();
  if (answer == IBV_QPS_UNKNOWN) device_.read_events();
  // A device that refuses late posts is not to be trusted with them.
  if (answer == IBV_QPS_ERR || failed()) {
    if (apply(Event::kFailure, life)) request_service();
  } else if (answer == IBV_QPS_SQE && !policy().trusted && apply(Event::kSendError, life)) {
    request_service();
  }
}

void QueuePair::examine() {
  const bool had_cause = send_.cq.standing_of(send_).reported_cause;
  const ibv_qp_state answer = device_.query_state();
  if (answer == IBV_QPS_ERR) {
    apply_failure(lifecycle_.life());
  } else if (answer == IBV_QPS_SQE) {
    apply(Event::kSendError);
  } else if (had_cause) {
    send_.cq.forget_cause(send_);
  }
}

void QueuePair::break_locks() {
  send_.break_lock();
  receive_.break_lock();
  if (servers != 0) servers = 0;
  if (control_.try_lock()) return control_.unlock();
  new (&control_) std::mutex;
}

}  // namespace tailrace::flush
