#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <optional>
#include <span>

#include "flush/policy.h"

// All that the engine knows of the world. The guard implements it with verbs; tests, with a model.

namespace tailrace::flush {

/// The fields that only an extended CQ has.
struct ExtraFields {
  uint64_t timestamp;
  uint64_t wallclock_ns;
  uint32_t flow_tag;
  uint16_t cvlan;
};

struct Completion : ibv_wc, ExtraFields {};

class CqDevice {
 public:
  /// Takes completions from the real CQ. Returns how many, or nothing if the poll failed or, unless
  /// we `insist`, would disturb the program just now.
  virtual std::optional<size_t> harvest(std::span<Completion> out, bool insist) = 0;
  /// Raises one event if the program has armed the CQ. Called with no lock of the CQ held.
  virtual void notify(Wake wake) = 0;
  virtual bool armed_for_solicited_only() const = 0;
  /// Has the next real completion call CompletionQueue::ring, if it can. Called with no lock held.
  virtual bool set_alarm() { return false; }
  /// For `tailrace status`.
  virtual void show_stashed(uint32_t /*count*/) {}

 protected:
  ~CqDevice() = default;
};

/// These may sleep. The data path calls only `query_state`, and only after a refused post.
class QpDevice {
 public:
  /// 0, or an errno.
  virtual int modify_to_error() = 0;
  virtual ibv_qp_state query_state() = 0;
  virtual int post_marker(uint64_t token) = 0;
  virtual void raise_last_wqe_reached() = 0;
  /// Acts on async events that have been raised but not yet read.
  virtual void read_events() = 0;

 protected:
  ~QpDevice() = default;
};

/// On whose thread the engine runs.
enum class Caller : uint8_t {
  kVerb,    ///< The program's, in a verb on this QP.
  kWorker,  ///< Ours. It stays off what the program has promised to one thread.
  kPoller,  ///< As the worker, but it has come to poll some CQ, so it neither sleeps nor allocates.
};

struct Counters {
  std::atomic<uint64_t> failed_qps;
  std::atomic<uint64_t> real_flushes;
  std::atomic<uint64_t> generated_flushes;
  std::atomic<uint64_t> reflushes;
  std::atomic<uint64_t> late_completions;
  std::atomic<uint64_t> late_successes;
};

class Host {
 public:
  virtual Time now() = 0;
  /// Only in a verb that may sleep.
  virtual void sleep(Duration time) = 0;
  /// Asks for a call of Scheduler::run soon. Does not sleep.
  virtual void wake_worker() = 0;
  virtual Counters& counters() = 0;
  /// The device completed a request that the program had already been told was flushed.
  virtual void warn_of_late_success(uint32_t qp_num) = 0;
  /// The QP failed but cannot be moved to ERR, so its requests stay outstanding.
  virtual void warn_of_unstoppable(uint32_t qp_num, int error) = 0;

 protected:
  ~Host() = default;
};

}  // namespace tailrace::flush
