#pragma once

#include <boost/circular_buffer.hpp>
#include <boost/container/static_vector.hpp>
#include <optional>

#include "lab/nic/core/qp.h"
#include "lab/nic/roce/peers.h"
#include "lab/wire/socket.h"

namespace tailrace::nic::roce {

/// A PSN that goes on counting past its 24 bits.
using Psn = uint32_t;

inline bool is_before(Psn one, Psn other) { return static_cast<int32_t>(one - other) < 0; }
inline Psn unwrap(uint32_t psn, Psn near) { return near + wire::psn_distance(psn, near); }

inline uint32_t packets_in(uint64_t bytes, uint32_t mtu) {
  return std::max<uint64_t>(1, (bytes + mtu - 1) / mtu);
}

/// How a requester waits for an answer. Any answer that makes progress starts it afresh.
struct Patience {
  enum Pace : uint8_t {
    kWindow,
    kProbe,        ///< One packet is in flight at most.
    kProbeAtOnce,  ///< Likewise, and the next does not wait for a turn.
    kProbeIsOut,   ///< That packet is in flight.
  };

  Pace pace = kWindow;
  Time deadline{};        ///< When the ACK timeout ends. It is zero while nothing is waited for.
  bool has_sent = false;  ///< Within this timeout. Otherwise the QP has only waited for its turn.
  Time resend_at = Time::max();  ///< It sends again sooner, and spends no retry on that.
  Time yield_at = Time::max();   ///< It leaves its part of the window to other QPs.
  uint8_t resends = 0;
  uint8_t misses = 0;  ///< How often it got no answer, though its packets had their turn.
  uint8_t postponements = 0;
  uint8_t excuses = 0;
};

/// The requester's side. `oldest <= acked <= next <= end`, and `current <= next`.
struct Sending {
  Psn oldest = 0;   ///< Where the oldest request starts.
  Psn acked = 0;    ///< The first that has not been answered.
  Psn current = 0;  ///< Where the request being transmitted starts.
  Psn next = 0;
  Psn end = 0;  ///< The first that has never been sent.

  /// The PSN after the response to each READ or atomic request that has not been answered. A long
  /// READ is requested in pieces that fit the window, and a repeated request must lie within an
  /// earlier piece.
  boost::container::static_vector<Psn, kMaxReadsAndAtomics> piece_ends;

  std::optional<Psn> went_back_to;
  Psn timed = 0;
  Time timed_at{};  ///< Zero while no packet is being timed.
  Patience patience;
};

/// The responder's side.
struct Receiving {
  /// The SEND or WRITE that has come in part, unless `offset` is 0.
  struct Message {
    uint32_t offset = 0;
    bool writes = false;
    uint64_t address = 0;
    uint32_t key = 0;
    uint32_t length = 0;
  };

  Psn expected = 0;
  uint32_t executed = 0;  ///< How many PSNs before that have been used, up to half of all.
  uint32_t msn = 0;
  bool has_naked = false;
  std::optional<Psn> ack_owed;
  Message message;
  uint64_t atomics = 0;
  size_t unacknowledged_bytes = 0;
  std::optional<std::pair<Psn, uint8_t>> nak_owed;  ///< With its syndrome.
};

/// The rest of a READ's response, or the answer to a later request, which must not overtake it.
struct OwedAnswer {
  Psn psn;
  Psn end;
  Segment read;       ///< Its opcode tells which it is.
  uint64_t original;  ///< What an atomic found.
};

/// Kept so that a duplicate is answered without running again.
struct AtomicResult {
  Psn psn;
  uint64_t original;
};

/// All of it is under the QP's requester lock, which a thread also holds while it handles the QP's
/// packets. So an acknowledgement always leaves before a reply that the program posts.
struct Path final : Transport::QpState {
  static Path& of(const Qp& qp) { return static_cast<Path&>(*qp.transport_state); }

  wire::Destination peer;
  bool peer_is_software = false;
  uint32_t last_peer_number = 0;  ///< It outlasts the QP, for receipts.
  Claim claim;
  Sending sending;
  Receiving receiving;
  Storage<AtomicResult> atomics;            ///< The last kMaxReadsAndAtomics, if the QP allows any.
  boost::circular_buffer<OwedAnswer> owed;  ///< It has room only if the QP allows READs.
};

inline wire::Destination destination_of(const Route& route) {
  return {{std::to_array(route.gid)}, route.traffic_class, route.hop_limit};
}

}  // namespace tailrace::nic::roce
