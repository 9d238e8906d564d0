#pragma once

// Where a QP's requester is in its send queue, and what it is doing. The fields are private, so
// that a transport changes them only through the events below. All of it is under the requester's
// lock.

#include <cstdint>

#include "base/clock.h"
#include "base/invariant.h"

namespace tailrace::nic {

/// How far the send queue has been transmitted.
class SendCursor {
 public:
  /// The position of the request to transmit next.
  uint32_t next() const { return next_; }
  /// How many bytes of that request have gone.
  uint32_t offset() const { return offset_; }
  /// The position after the last request that has been transmitted, in whole or in part.
  uint32_t end_of_sent() const { return next_ + (offset_ != 0 ? 1 : 0); }
  /// How many packets have not been answered.
  uint32_t in_flight() const { return in_flight_; }

  /// Records that `bytes` more of the request at the cursor have been sent, in `packets` packets
  /// that the responder will answer.
  void note_sent(uint32_t bytes, uint32_t packets = 0) {
    offset_ += bytes;
    in_flight_ += packets;
  }
  /// Moves on to the following request, once the present one has been sent in full.
  void advance() {
    ++next_;
    offset_ = 0;
  }
  void note_answered(uint32_t packets) {
    invariant(packets <= in_flight_, "only a packet in flight is answered");
    in_flight_ -= packets;
  }
  /// Nothing is in flight any more, and transmission goes on from this place.
  void resume_from(uint32_t request, uint32_t offset = 0) {
    next_ = request;
    offset_ = offset;
    in_flight_ = 0;
  }

 private:
  uint32_t next_ = 0;
  uint32_t offset_ = 0;
  uint32_t in_flight_ = 0;
};

class RequesterState {
 public:
  /// A requester leaves kSending to wait or to stop. A wait ends in kSending or kStopped. Only
  /// RESET, or the return from SQE to RTS, starts a stopped requester again.
  enum Phase : uint8_t {
    kSending,
    /// The oldest request got no answer. It is sent again when its ACK timeout ends.
    kTimingOut,
    /// The oldest request got no answer and will not be sent again. It fails with
    /// IBV_WC_RETRY_EXC_ERR when the wait ends.
    kDoomed,
    /// The oldest request got an RNR NAK. It is sent again when the responder's RNR timer ends.
    kAwaitingRnrTimer,
    /// The oldest request got an RNR NAK, and rnr_retry is 7 on the default NIC. Retries are then
    /// not counted, so the next one may come before the RNR timer ends.
    kAwaitingReceive,
    /// The QP is in ERR or SQE, and its send queue's flush has begun.
    kStopped,
    /// As kStopped, after Defects::disconnect_jams_queues has refused one send. Later sends are
    /// accepted and never complete.
    kJammed,
  };

  Phase phase() const { return phase_; }
  bool has_stopped() const { return phase_ >= kStopped; }
  bool is_waiting() const { return phase_ != kSending && !has_stopped(); }
  /// When the wait ends.
  Time resume_at() const { return resume_at_; }

  void wait(Phase reason, Time until) {
    invariant(phase_ == kSending, "only a requester that is sending begins to wait");
    phase_ = reason;
    resume_at_ = until;
  }
  void resume() {
    invariant(!has_stopped(), "a stopped requester does not resume");
    phase_ = kSending;
  }
  void stop() {
    invariant(!has_stopped(), "a requester stops once");
    phase_ = kStopped;
  }
  void jam() {
    invariant(phase_ == kStopped, "only a stopped requester jams");
    phase_ = kJammed;
  }

 private:
  Phase phase_ = kSending;
  Time resume_at_{};
};

/// The retries that the oldest request has used.
class Retries {
 public:
  /// Each counts one more, and returns how many there were before it.
  uint32_t count_timeout() { return timeouts_++; }
  uint32_t count_rnr_nak() { return rnr_naks_++; }
  uint32_t timeouts() const { return timeouts_; }
  /// The responder has shown that it is there, so the timeouts count from zero again.
  void renew() { timeouts_ = 0; }

 private:
  uint32_t timeouts_ = 0;
  uint32_t rnr_naks_ = 0;
};

/// In SQD a requester finishes the requests that it has started, and starts no others.
struct SendDrain {
  enum Phase : uint8_t {
    kNone,
    kSilent,
    kAnnounced,  ///< The drain ends with IBV_EVENT_SQ_DRAINED.
  };

  Phase phase = kNone;
  /// In SQD, the position of the first request that has not started. In RTS it is updated only when
  /// the cursor goes back to retransmit, so it may point at a request that has long since
  /// completed.
  uint32_t end = 0;
};

}  // namespace tailrace::nic
