#pragma once

// What a requester asks of a responder, in whatever form a transport carries it.

#include <infiniband/verbs.h>

#include <atomic>
#include "nic/memory/copy.h"
#include "nic/model/identity.h"
#include "nic/model/limits.h"

namespace tailrace::nic {

/// A responder's answer. An RNR NAK is kNotReady plus the responder's timer.
enum Verdict : uint8_t {
  kDone,
  kAbsent,      ///< On a wire there would be no answer at all.
  kOutOfOrder,  ///< An earlier packet was refused.
  kCannotPull,
  kLoanRecalled,
  kInvalidRequest,
  kAccessDenied,
  kOperationFailed,
  kRequesterFault,  ///< The requester's own buffer is gone.
  kLost,            ///< The link broke; the request may or may not have run.
  kDeferred,        ///< Never sent: the responder will look at the packet again.
  kBadResponse,     ///< The answer came in packets too long for the requester.
  kNotReady = 32,
};

/// What the two ends of a connection must agree on: the first PSN, and the path MTU.
struct PathTerms {
  bool operator==(const PathTerms&) const = default;
  uint32_t mtu_bytes() const { return 128U << (mtu & 7); }

  uint32_t psn : 24;
  uint32_t mtu : 8;  ///< An ibv_mtu.
};

/// A message, or a run of its bytes. Each transport cuts messages as it needs.
struct Segment {
  enum Flags : uint8_t {
    kSolicited = 1,
    kRestart = 2,  ///< Nothing of this QP is in flight before it.
    kGlobal = 4,   ///< The data starts with a GRH.
    kMulticast = 8,
    kUc = 16,
    kUd = 32,
  };

  bool has(Flags flag) const { return (flags & flag) != 0; }
  bool is_last() const { return offset + bytes == length; }

  uint8_t opcode;
  uint8_t flags;
  uint16_t source_lid;
  PathTerms terms;
  PortId source_port;
  uint32_t source_qp_num;
  uint32_t target_qp_num;
  uint32_t immediate;
  uint64_t address;  ///< Or the service level of a datagram.
  uint32_t key;
  uint32_t length;  ///< Of the whole message. For a SEND that goes on, any lower bound will do.
  uint32_t offset;
  uint32_t bytes;
};

/// Buffers in the requester's process.
class Loan {
 public:
  /// False if the requester has recalled it.
  virtual bool take() = 0;
  virtual Copied pull(Parts to) = 0;
  virtual Copied push(Parts from) = 0;

 protected:
  ~Loan() = default;
};

/// A store that is made before the segment's completion can be polled. On a wire the
/// acknowledgement leaves first, so no reply overtakes it.
struct Acknowledgement {
  std::atomic<uint32_t>* word = nullptr;
  uint32_t value = 0;
};

/// A segment's data: read for a SEND or WRITE, filled for a READ, and both for an atomic.
struct Payload {
  Parts parts;
  Loan* loan = nullptr;  ///< Stands in for `parts`.
  Acknowledgement acknowledgement;
};

/// A scatter list as addresses of this process, with room for a GRH.
class Buffers {
 public:
  static constexpr size_t kMaxParts = kMaxSge + 1;

  Buffers() {}  // NOLINT(modernize-use-equals-default): the array stays uninitialised.
  void add(void* address, size_t bytes) { parts_[count_++] = {address, bytes}; }
  Parts parts() const { return {parts_, count_}; }

 private:
  size_t count_ = 0;
  iovec parts_[kMaxParts];
};

inline bool is_atomic(uint8_t opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/// Whether data flows back to the requester.
inline bool has_response(uint8_t opcode) { return opcode == IBV_WR_RDMA_READ || is_atomic(opcode); }

inline bool is_send(uint8_t opcode) {
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_SEND_WITH_INV;
}

}  // namespace tailrace::nic
