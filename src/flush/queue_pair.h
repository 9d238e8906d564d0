#pragma once

#include <functional>
#include <mutex>

#include "flush/completion_queue.h"
#include "flush/scheduler.h"

namespace tailrace::flush {

/// Follows one QP from its failure to the last of its flushes, through the states of lifecycle.h.
///
/// The `note_` methods never sleep: they change the state and leave the rest to the scheduler. The
/// methods that command the device take the control lock.
class QueuePair final : private Task {
 public:
  struct Description {
    ibv_qp_type type;
    ibv_qp_cap cap;
    bool signal_all;
    bool has_srq;
    bool iwarp;  ///< Where a request for SQD is a disconnect.
  };

  /// A verb that the program asked for: returns 0, or what the program is to be told.
  using Command = std::function<int()>;

  /// `record` has its QP number and the capacities of both ledgers. Throws std::bad_alloc.
  QueuePair(QpDevice& device, Scheduler& scheduler, QpRecord& record,
            const Description& description, CompletionQueue& send_cq, CompletionQueue& receive_cq);
  QueuePair(const QueuePair&) = delete;
  ~QueuePair();

  WorkQueue& send_queue() { return send_; }
  WorkQueue& receive_queue() { return receive_; }
  uint32_t number() const { return number_; }
  const Policy& policy() const { return scheduler_.policy(); }
  State state() const { return lifecycle_.state(); }
  bool failed() const { return has_failed(state()); }
  /// Whether a failure needs nothing of the engine.
  bool left_to_device() const { return policy().trusted && !broken() && !draining_; }

  // queue_pair.cpp: learning of failures.

  /// The QP is in ERR, or is to be moved there.
  void note_failure() { note_failure(lifecycle_.life()); }
  /// For an async event that means failure. May query the device.
  void note_failure_event();
  /// Likewise. Returns whether the program gets the event, which it does once for each failure.
  bool note_last_wqe_reached();
  void note_error_completion(const WorkQueue& queue, bool flushed);
  /// The device has refused a post, and not for want of room. Queries it.
  void ask_after_refusal();
  void request_service() { scheduler_.request(*this); }

  // watch.cpp: errors that nobody polls.

  /// Whether an error completion on `queue` might go unseen by a program that waits for this QP.
  bool could_fail_unseen(const WorkQueue& queue) const;
  /// If that cannot be until the next post, has that post call `resume_watch`. Waits for no lock.
  bool suspend_watch(const WorkQueue& queue);
  void resume_watch();

  // transitions.cpp: the program's verbs.

  /// `target` is the state asked for, or IBV_QPS_UNKNOWN.
  int modify(ibv_qp_state target, const Command& command);
  int query(const ibv_qp_state& answer, const Command& command);
  /// After a success the QP delivers nothing more, and is only to be deleted.
  int destroy(const Command& command);
  /// Fails the QP. Returns 0, or the errno of a transition that the device refused.
  int begin_drain();
  /// Does what can be done now, then tells whether the queue's completions are all ready to poll.
  bool drained(Side side);
  /// Harvests what a modify-to-ERR would discard.
  void save_completions();

  /// In a forked child, whose other threads are gone.
  void break_locks();

 private:
  using Life = Lifecycle::Life;
  using Reach = CompletionQueue::Reach;

  /// What has been done about the failure so far. RESET starts it afresh.
  struct Progress {
    std::optional<Time> stopped_at;
    std::optional<Time> markerless_since;
    Time next_command_at;
    uint8_t refused_commands = 0;
    bool reflush_due = false;
  };

  bool broken() const { return send_.cq.broken() || receive_.cq.broken(); }
  bool idle() const { return send_.ledger.empty() && receive_.ledger.empty(); }
  bool needs_watch() const;
  /// Returns whether the state has changed.
  bool apply(Event event, Life life);
  bool apply(Event event) { return apply(event, lifecycle_.life()); }
  bool apply_failure(Life life);
  void note_failure(Life life);
  void examine();

  int fail(const Command& command);
  int disconnect(const Command& command);
  int resume(const Command& command);
  int reset(const Command& command);
  std::unique_lock<SpinLock> wait_out_batch();
  void post_marker_first();
  void empty_cq_before_destroy();
  void forget_requests(bool device_has_cleaned);

  // settle.cpp: from the failure to the flushes. Each returns when it is to be called again.
  Time serve(Caller caller) override;
  void advance_and_schedule() { scheduler_.schedule(*this, advance(Caller::kVerb)); }
  Time advance(Caller caller);
  Time stop_device(Caller caller);
  Time settle(WorkQueue& queue, Caller caller);
  Time settle_trailing_sends(Caller caller);
  Time settle_last_wqe();
  Time give_up_time(const WorkQueue& queue) const;
  enum class MarkerPost { kPosted, kLater, kRefused };
  MarkerPost post_marker(uint32_t flushes);
  void check_invariants() const;

  Lifecycle lifecycle_;
  WorkQueue send_;
  WorkQueue receive_;
  QpDevice& device_;
  Scheduler& scheduler_;
  QpRecord& record_;
  const uint32_t number_;
  const ibv_qp_type type_;
  const bool iwarp_;

  /// An error completion on UC or UD has left the state in doubt.
  std::atomic<bool> query_due_ = false;
  std::atomic<bool> draining_ = false;

  std::mutex control_;
  Progress progress_;
  /// The device is destroying the QP, which it may yet refuse to do.
  bool destroying_ = false;
};

}  // namespace tailrace::flush
