#pragma once

#include "base/clock.h"
#include "base/options.h"

namespace tailrace::flush {

/// When a hidden, signaled, zero-length WRITE follows trailing unsignaled sends to learn their
/// fate.
enum class Marker : uint8_t { kNone, kFirst, kAfter };

/// Which armed CQs get an event from the guard.
enum class Wake : uint8_t { kNone, kIfSolicitedOnly, kAlways };

/// What may be expected of a driver. The defaults expect the least.
struct Policy {
  /// How long the device gets to stop and to flush by itself after modify-to-ERR.
  Duration grace = std::chrono::milliseconds(100);
  /// The same, where a driver with no grace period cannot answer: its CQ broke, or no marker fits.
  Duration last_resort = std::chrono::milliseconds(100);
  /// Keeps the whole contract, so the engine only keeps the ledger until a drain or a CQ error.
  bool trusted = false;
  /// Flushes every send that it was given, even after ERR: sends need no timer.
  bool flushes_sends = false;
  /// Flushes only what it held at the last modify-to-ERR.
  bool reflush = false;
  Marker marker = Marker::kNone;
  /// Holds no more requests in a queue than it says.
  bool reports_depth = false;
  /// Frees a queue slot when its request completes, not when the completion is polled.
  bool frees_slots_early = false;
  /// The armed CQs that its own flush fails to wake.
  Wake wake_for_real_flush = Wake::kNone;
  /// A send refused with no `bad_wr` is in the ring all the same: only the doorbell failed.
  bool queues_unblamed_sends = false;
  /// Such a refusal is the only sign of a failed QP, because queries do not tell the state.
  bool unblamed_means_failed = false;
  /// Arming raises an event for completions that are already in the CQ.
  bool arming_sees_backlog = false;
  /// Modify-to-ERR turns the completions that have not been polled into flushes.
  bool error_discards_completions = false;
  /// A poll stops short at the flush of a queue that was empty, though more may lie behind it.
  bool polls_stop_short = false;
  /// Destroy cleans the CQ of all but SRQ completions, and polling those reads the freed QP.
  bool srq_completions_dangle = false;
};

inline constexpr Time kNoDeadline = Time::max();

constexpr Time after(Time start, Duration wait) {
  return wait == kNever ? kNoDeadline : start + wait;
}

}  // namespace tailrace::flush
