#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>

#include "flush/scheduler.h"
#include "flush/stash.h"
#include "flush/work_queue.h"

namespace tailrace::flush {

/// What the program polls: the real CQ's completions with their own ids restored, and after those
/// of each queue the flushes that it is owed. Generated flushes are made from the ledger as they
/// are polled, so they need no memory and no room in the real CQ. Any thread may call any method.
class CompletionQueue final : private Task {
 public:
  CompletionQueue(CqDevice& device, Scheduler& scheduler, uint32_t entries);
  ~CompletionQueue() { scheduler_.forget(*this); }

  /// Before it is used. Throws std::bad_alloc.
  void keep_extra_fields() { stash_.keep_extra_fields(); }

  /// As ibv_poll_cq, which `device_poll` is. Out is ibv_wc or Completion.
  template <class Out, class DevicePoll>
  int poll(Out* out, int capacity, DevicePoll&& device_poll);

  /// Runs `command`, which resizes the real CQ and returns its new size, while nobody harvests it.
  /// Returns 0 or an errno.
  int resize(const std::function<Result<uint32_t>()>& command);

  /// The provider takes no lock for something that a poll touches, on the program's promise. From
  /// now on only the program's own calls read the real CQ.
  void confine() { confined_ = true; }
  bool open_to(Caller caller) const { return caller == Caller::kVerb || !confined_; }

  void note_armed();
  /// The device's alarm has gone off, or can no longer be relied on.
  void ring() { scheduler_.schedule_watch(*this); }
  /// The CQ overran, or its device died: it will complete nothing more.
  void note_broken();
  bool broken() const { return broken_; }
  /// Whether completions wait here that the real CQ does not have.
  bool has_backlog();
  /// In a forked child, whose other threads are gone.
  void break_lock();

  // The rest is for QueuePair and WorkQueue.

  /// What a closed queue still waits for.
  struct Standing {
    bool device_holds_requests;
    bool may_complete;     ///< The real CQ may have, or get, a token of this queue.
    bool ends_unsignaled;  ///< The device's last request completes only if it fails.
    bool has_held;
    bool marker_outstanding;
    bool reported_cause;
  };

  uint32_t new_identity() { return Token::identity_of_queue(++queues_made_); }
  bool sleeps_through_flushes() const;

  // Each of these takes the lock.
  void attach(WorkQueue& queue);
  void detach(WorkQueue& queue);
  /// Has the worker look for errors that nobody polls, until the queue can have none.
  void watch(WorkQueue& queue);
  /// Forgets the queue's requests and completions, once the device has.
  void purge(WorkQueue& queue);
  Standing standing_of(WorkQueue& queue);
  /// Takes what the real CQ readily gives.
  /// False if a poll failed, and so showed nothing.
  bool harvest();
  /// Where polls stop short, the way past every stop costs a few polls for each QP of the CQ.
  enum class Reach : bool { kFirstEmptyPoll, kPastStops };
  /// Takes all that the real CQ had, unless its polls keep failing. May allocate and wait.
  void harvest_all(Reach reach);
  /// Gives up on the device at `deadline`, unless an earlier one is set. Returns the deadline if it
  /// still has to be acted on.
  Time abandon_at(WorkQueue& queue, Time deadline);
  /// Likewise, but at the deadline it only wakes the program, whose poll does the rest.
  Time leave_to_poll(WorkQueue& queue, Time deadline);
  /// Takes trailing unsignaled sends for successes. False while any request is owed a completion.
  bool retire_silently(WorkQueue& queue);
  /// Turns what the queue owes into stashed completions, so that it can open again.
  bool flush_into_stash(WorkQueue& queue);
  void forget_cause(WorkQueue& queue);
  /// The token for a marker, if the CQ has room for it and for `flushes` more completions.
  std::optional<uint64_t> admit_marker(WorkQueue& queue, uint32_t flushes);
  void withdraw_marker(WorkQueue& queue);
  /// Wakes the program for newly held requests. False if they wait behind the device's.
  bool announce_held(WorkQueue& queue);
  void take_back(WorkQueue& queue, uint32_t requests);
  void free_a_slot(WorkQueue& queue);

 private:
  /// Holds the lock, and wakes the program after releasing it if there is news.
  class Locked {
   public:
    explicit Locked(CompletionQueue& cq) : cq_(cq) { cq_.lock_.lock(); }
    Locked(CompletionQueue& cq, std::adopt_lock_t /*held*/) : cq_(cq) {}
    Locked(const Locked&) = delete;
    ~Locked() {
      if (cq_.had_local_work_ || !cq_.stash_.empty()) cq_.device_.show_stashed(cq_.stash_.size());
      cq_.had_local_work_ = cq_.has_local_work();
      if (cq_.eventful_) [[unlikely]] {
        cq_.unlock_and_tell();
      } else {
        cq_.lock_.unlock();
      }
    }

   private:
    CompletionQueue& cq_;
  };

  struct Attachment {
    WorkQueue* send;
    WorkQueue* receive;
  };

  struct Resolution {
    bool deliver;
    WorkQueue* queue;
    uint32_t slots;
    bool freed_flushes;  ///< The queue owes generated flushes that waited behind this completion.
  };

  /// A last harvest that a full stash or a failed poll has interrupted.
  struct LastHarvest {
    Time started;
    uint64_t done_at;  ///< By this value of `harvested_`, even a CQ that never empties is through.
  };

  /// The watch.
  Time serve(Caller caller) override;

  // The rest is called with the lock held.
  void unlock_and_tell();
  void wake(Wake wake);
  /// Both of its queues are null for a QP that is not guarded.
  const Attachment& attachment_of(uint32_t qp_num);
  void cache_attachment(uint32_t qp_num);
  bool resolve_success(ibv_wc& wc);
  template <class Out>
  int resolve_successes(std::span<Out> polled);
  template <class Out>
  int resolve_flushes(std::span<Out> polled);
  bool resolve_polled(ibv_wc& wc);
  Resolution resolve(ibv_wc& wc);
  Resolution resolve_request(WorkQueue& queue, uint32_t sequence, ibv_wc& wc);
  bool resolve_marker(WorkQueue& queue, uint32_t end);
  void count_late(const ibv_wc& wc);
  void note_error(WorkQueue& queue, ibv_wc_status status);
  /// Returns whether all that the real CQ held has been seen.
  bool harvest_locked(Reach reach, bool at_any_cost = false);
  void stash(Completion& completion);
  void set_deadline(WorkQueue& queue, Time deadline);
  void expire(Time now);
  void end_marker(WorkQueue& queue);
  bool relist(WorkQueue& queue);
  void check_invariants(const WorkQueue& queue) const;
  void generate(WorkQueue& queue, ibv_wc& out);
  bool has_local_work() const { return !owing_.empty() || !stash_.empty() || !waiting_.empty(); }
  template <class Out, class DevicePoll>
  int poll_rest(Out* out, int capacity, DevicePoll device_poll, int count,
                std::optional<int> polled);
  template <class Out>
  int take_flushes(Out* out, int capacity);
  template <class Out>
  int take_stashed(Out* out, int capacity);
  template <class Out>
  int keep_polled(Out* polled, int count);
  bool hides_poll_errors() const;

  SpinLock lock_;
  bool had_local_work_ = false;  ///< At the last unlock. It spares a plain poll three tests.
  bool eventful_ = false;        ///< There is a wake-up or a count to pass on.
  bool real_go_first_ = false;   ///< Generated flushes filled the last poll.
  uint32_t cached_qp_num_ = 0;
  Attachment cached_attachment_{};

  Stash stash_;
  /// The error list: queues whose next completion is a generated flush.
  List<WorkQueue, &WorkQueue::owing_hook> owing_;
  /// Queues in their grace period, by deadline.
  List<WorkQueue, &WorkQueue::waiting_hook> waiting_;
  /// Queues of QPs with two CQs, from a post until the watch finds them idle.
  List<WorkQueue, &WorkQueue::watch_hook> watched_;
  std::unordered_map<uint32_t, Attachment> attachments_;
  CqDevice& device_;
  Scheduler& scheduler_;
  Host& host_;
  const Policy& policy_;
  uint32_t entries_;
  uint32_t markers_outstanding_ = 0;
  uint32_t real_flushes_ = 0;
  uint32_t generated_flushes_ = 0;
  Wake wake_ = Wake::kNone;
  std::atomic<bool> confined_ = false;
  std::atomic<bool> broken_ = false;
  // The watch's own.
  bool resting_ = false;  ///< Its last two looks found the same request outstanding.
  std::optional<uint32_t> oldest_watched_;
  std::atomic<uint32_t> queues_made_ = 0;
  uint64_t harvested_ = 0;
  std::optional<LastHarvest> last_harvest_;
};

}  // namespace tailrace::flush

#include "flush/polling.h"
