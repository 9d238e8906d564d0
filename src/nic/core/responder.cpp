#include "nic/core/responder.h"

#include "nic/core/device.h"
#include "nic/core/failure.h"
#include "nic/core/keys.h"

namespace tailrace::nic {
namespace {

/// The longest that a datagram waits for a program that is behind with its receives.
constexpr auto kLongestDeferral = std::chrono::milliseconds(200);

template <class Describe>
void push_receive(Qp& qp, bool solicited, Describe describe) {
  Responder& responder = qp.responder;
  const uint64_t wr_id = responder.queue[responder.queue.done++].wr_id;
  auto& freed = responder.srq != nullptr ? responder.srq->queue.freed : responder.queue.freed;
  responder.received = 0;
  responder.cq->push(solicited, [&](Completion& entry) {
    entry.begin(wr_id, IBV_WC_RECV, qp.number);
    describe(entry.wc);
    entry.freed = &freed;
    entry.slots = 1;
    entry.shared = responder.srq != nullptr;
  });
}

void deliver(Qp& qp, const Segment& segment, uint32_t byte_len, Acknowledgement first) {
  if (first.word != nullptr) first.word->store(first.value, std::memory_order_release);
  push_receive(qp, segment.has(Segment::kSolicited), [&](ibv_wc& wc) {
    const uint8_t opcode = segment.opcode;
    wc.byte_len = byte_len;
    wc.src_qp = segment.source_qp_num;
    wc.slid = segment.source_lid;
    if (opcode != IBV_WR_SEND) {
      wc.imm_data = segment.immediate;
      wc.wc_flags = opcode == IBV_WR_SEND_WITH_INV ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
      if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM) wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    }
    if (segment.has(Segment::kUd)) {
      wc.sl = segment.address;
      if (segment.has(Segment::kGlobal)) wc.wc_flags |= IBV_WC_GRH;
    }
  });
}

bool has_receive(Responder& responder) {
  return !responder.queue.empty() ||
         (responder.srq != nullptr && responder.srq->lend(responder.queue));
}

/// A wire paces a sender and shared memory does not, so an unreliable segment waits a little for a
/// program that has completions still to poll.
Verdict lack_receive(Qp& qp, bool may_defer) {
  Responder& responder = qp.responder;
  if (qp.type != IBV_QPT_RC && may_defer && responder.cq->size() != 0) {
    const Time now = Clock::now();
    if (responder.defer_until == Time{}) responder.defer_until = now + kLongestDeferral;
    if (now < responder.defer_until) return kDeferred;
  }
  if (qp.type == IBV_QPT_RC) ++responder.refusals;
  return static_cast<Verdict>(kNotReady + qp.context->attr.min_rnr_timer);
}

/// An unreliable QP drops a bad request in silence.
Verdict reject(Qp& qp, Verdict verdict) {
  if (qp.type == IBV_QPT_RC) {
    fail_as_responder(qp,
                      verdict == kAccessDenied ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  }
  return verdict;
}

Verdict reject_receive(Qp& qp, ibv_wc_status status, Verdict verdict) {
  fail_receive(qp, status);
  return verdict;
}

/// `ours` is what the copy says when the responder's own memory is bad: that is kAccessDenied.
Verdict verdict_of(Copied copied, Copied ours) {
  if (copied == Copied::kDone) return kDone;
  if (copied == Copied::kRefused) return kCannotPull;
  if (copied == Copied::kRecalled) return kLoanRecalled;
  return copied == ours ? kAccessDenied : kRequesterFault;
}

Verdict take_data(Parts to, const Payload& payload) {
  const Copied copied = payload.loan == nullptr ? copy(to, payload.parts) : payload.loan->pull(to);
  return verdict_of(copied, Copied::kBadTarget);
}

Verdict receive(Qp& qp, const Segment& segment, const Payload& payload, bool may_defer) {
  Responder& responder = qp.responder;
  if (segment.offset != 0 && segment.offset != responder.received) return kOutOfOrder;
  if (!has_receive(responder)) return lack_receive(qp, may_defer);
  responder.defer_until = {};

  const auto scatter = responder.queue[responder.queue.done].scatter();
  uint64_t room = 0;
  for (const ibv_sge& part : scatter) room += part.length;
  const uint64_t skipped =
      segment.has(Segment::kUd) && !segment.has(Segment::kGlobal) ? kGrhBytes : 0;
  if (skipped + segment.length > room)
    return reject_receive(qp, IBV_WC_LOC_LEN_ERR, kInvalidRequest);

  Buffers buffers;
  const Verdict verdict = locate_local(qp, responder.pd, scatter, skipped + segment.offset,
                                       segment.bytes, IBV_ACCESS_LOCAL_WRITE, buffers)
                              ? take_data(buffers.parts(), payload)
                              : kAccessDenied;
  if (verdict == kAccessDenied) return reject_receive(qp, IBV_WC_LOC_PROT_ERR, kOperationFailed);
  if (verdict != kDone) return verdict;

  responder.received = segment.offset + segment.bytes;
  if (!segment.is_last()) return kDone;
  if (segment.opcode == IBV_WR_SEND_WITH_INV && !invalidate_window(qp, segment.immediate, true)) {
    return reject_receive(qp, IBV_WC_MW_BIND_ERR, kAccessDenied);
  }
  deliver(qp, segment, skipped + segment.length, payload.acknowledgement);
  return kDone;
}

/// A WRITE with immediate data has taken a receive by then, which reports the error.
Verdict deny_access(Qp& qp, const Segment& segment) {
  const bool consumes = segment.opcode == IBV_WR_RDMA_WRITE_WITH_IMM && qp.type == IBV_QPT_RC;
  return consumes && has_receive(qp.responder)
             ? reject_receive(qp, IBV_WC_LOC_ACCESS_ERR, kAccessDenied)
             : reject(qp, kAccessDenied);
}

/// Checks the whole message with each segment, so that none of a bad one is executed.
Verdict locate(Qp& qp, const Segment& segment, uint32_t rights, iovec& part) {
  if ((qp.responder.access & rights) == 0) return reject(qp, kInvalidRequest);
  if (segment.length == 0) return kDone;  // It needs no key.
  char* start = locate_remote(qp, segment.key, segment.address, segment.length, rights);
  if (start == nullptr) return deny_access(qp, segment);
  part = {start + segment.offset, segment.bytes};
  return kDone;
}

Verdict execute_write(Qp& qp, const Segment& segment, const Payload& payload, bool may_defer) {
  const bool notifies = segment.opcode == IBV_WR_RDMA_WRITE_WITH_IMM && segment.is_last();
  // Only a message's last packet says that it needs a receive, and its first has the key.
  const bool one_packet = segment.length <= qp.responder.terms.mtu_bytes();
  if (notifies && one_packet && !has_receive(qp.responder)) return lack_receive(qp, may_defer);
  iovec target{};
  if (const Verdict bad = locate(qp, segment, IBV_ACCESS_REMOTE_WRITE, target)) return bad;
  if (notifies && !has_receive(qp.responder)) return lack_receive(qp, may_defer);
  const Verdict verdict = take_data({&target, 1}, payload);
  if (verdict == kAccessDenied) return deny_access(qp, segment);
  if (verdict == kDone && notifies) {
    qp.responder.defer_until = {};
    deliver(qp, segment, segment.length, payload.acknowledgement);
  }
  return verdict;
}

Verdict execute_read(Qp& qp, const Segment& segment, const Payload& payload) {
  iovec source{};
  if (const Verdict bad = locate(qp, segment, IBV_ACCESS_REMOTE_READ, source)) return bad;
  const Copied copied = payload.loan == nullptr ? copy(payload.parts, {&source, 1})
                                                : payload.loan->push({&source, 1});
  const Verdict verdict = verdict_of(copied, Copied::kBadSource);
  return verdict == kAccessDenied ? reject(qp, verdict) : verdict;
}

Verdict execute_atomic(Qp& qp, const Segment& segment, const Payload& payload) {
  Send::Atomic operands{};
  if (segment.bytes != sizeof operands || segment.address % sizeof(uint64_t) != 0) {
    return reject(qp, kInvalidRequest);
  }
  const Segment word{.address = segment.address, .key = segment.key, .length = sizeof(uint64_t)};
  iovec part{};
  if (const Verdict bad = locate(qp, word, IBV_ACCESS_REMOTE_ATOMIC, part)) return bad;
  if (reinterpret_cast<uintptr_t>(part.iov_base) % sizeof(uint64_t) != 0) {
    return reject(qp, kInvalidRequest);
  }
  memcpy(&operands, payload.parts[0].iov_base, sizeof operands);
  auto* target = static_cast<uint64_t*>(part.iov_base);
  const bool done = segment.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD
                        ? fetch_add(target, operands.compare_add)
                        : compare_swap(target, operands.compare_add, operands.swap);
  memcpy(payload.parts[0].iov_base, &operands.compare_add, sizeof(uint64_t));
  return done ? kDone : reject(qp, kAccessDenied);
}

Verdict execute(Qp& qp, const Segment& segment, const Payload& payload, bool may_defer) {
  // Before any check: the request behind a recalled loan may have finished, and its key with it.
  if (payload.loan != nullptr && !payload.loan->take()) return kLoanRecalled;
  const uint8_t opcode = segment.opcode;
  if (is_send(opcode)) return receive(qp, segment, payload, may_defer);
  if (qp.type == IBV_QPT_UD) return kInvalidRequest;
  if (opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    return execute_write(qp, segment, payload, may_defer);
  }
  if (qp.type != IBV_QPT_RC || !has_response(opcode) ||
      (payload.loan != nullptr && is_atomic(opcode))) {
    return reject(qp, kInvalidRequest);
  }
  return is_atomic(opcode) ? execute_atomic(qp, segment, payload)
                           : execute_read(qp, segment, payload);
}

/// The peer's first PSN or its path MTU is not ours.
Verdict judge_terms(Qp& qp, const Segment& segment) {
  const PathTerms ours = qp.responder.terms;
  const PathTerms theirs = segment.terms;
  if (!qp.device->identity.strict()) {
    qp.responder.tolerated = theirs;
    if (qp.device->on_wrong_terms) qp.device->on_wrong_terms(qp, theirs);
    return kDone;
  }
  // UC takes its PSN from each message's first packet.
  if (qp.type == IBV_QPT_RC && theirs.psn != ours.psn) return kOutOfOrder;
  if (segment.length <= std::min(ours.mtu_bytes(), theirs.mtu_bytes())) return kDone;
  if (has_response(segment.opcode)) return ours.mtu > theirs.mtu ? kBadResponse : kDone;
  return theirs.mtu > ours.mtu ? reject(qp, kInvalidRequest) : kDone;
}

bool is_listening(const Qp& qp) {
  const ibv_qp_state state = qp.current_state();
  if (state != IBV_QPS_ERR) return state >= IBV_QPS_RTR;
  // Judged by the clock, so that a late timer cannot stretch the time.
  return !qp.responder.flushed && Clock::now() < qp.responder.stop_at;
}

bool is_for(const Qp& qp, const Segment& segment) {
  if (segment.has(Segment::kUd)) {
    return qp.type == IBV_QPT_UD && segment.key == qp.context->attr.qkey;
  }
  return qp.type == (segment.has(Segment::kUc) ? IBV_QPT_UC : IBV_QPT_RC) &&
         qp.peer_number == segment.source_qp_num && qp.peer_port == segment.source_port;
}

}  // namespace

Verdict respond(Qp& qp, const Segment& segment, const Payload& payload, bool may_defer) {
  Responder& responder = qp.responder;
  const std::lock_guard lock(responder.lock);
  if (!is_listening(qp) || !is_for(qp, segment)) return kAbsent;
  if (!responder.in_order && !segment.has(Segment::kRestart)) return kOutOfOrder;
  if (segment.terms != responder.tolerated && qp.type != IBV_QPT_UD) [[unlikely]] {
    if (const Verdict bad = judge_terms(qp, segment)) return responder.in_order = false, bad;
  }
  if (!responder.established) [[unlikely]] {
    responder.established = true;
    if (qp.current_state() == IBV_QPS_RTR && qp.type != IBV_QPT_UD) qp.raise(IBV_EVENT_COMM_EST);
  }
  const Verdict verdict = execute(qp, segment, payload, may_defer);
  if (verdict != kDeferred) responder.in_order = verdict == kDone;
  return verdict;
}

[[gnu::noinline]] Verdict respond(Device& device, const Segment& segment, const Payload& payload,
                                  bool may_defer) {
  if (segment.has(Segment::kMulticast)) [[unlikely]] {
    return device.groups.deliver(segment, payload, may_defer);
  }
  Qp* qp = device.qps.find(segment.target_qp_num % kMaxQps);
  return qp != nullptr ? respond(*qp, segment, payload, may_defer) : kAbsent;
}

bool receive_short(Device& device, const Segment& segment, const void* data,
                   Acknowledgement acknowledgement) {
  Qp* qp = device.qps.find(segment.target_qp_num % kMaxQps);
  if ((segment.flags & ~(Segment::kSolicited | Segment::kRestart)) != 0 || qp == nullptr ||
      (segment.opcode != IBV_WR_SEND && segment.opcode != IBV_WR_SEND_WITH_IMM)) {
    return false;
  }

  Responder& responder = qp->responder;
  const std::lock_guard lock(responder.lock);
  // Only a QP that has taken a segment since it was last reset is in order.
  if (!responder.in_order || qp->current_state() == IBV_QPS_ERR || !is_for(*qp, segment) ||
      segment.terms != responder.tolerated || !has_receive(responder)) {
    return false;
  }
  const auto scatter = responder.queue[responder.queue.done].scatter();
  if (scatter.empty() || segment.bytes > scatter[0].length) return false;
  char* target = locate_part(*qp, responder.pd, scatter[0], IBV_ACCESS_LOCAL_WRITE);
  if (target == nullptr || !copy_bytes(target, data, segment.bytes)) return false;
  deliver(*qp, segment, segment.bytes, acknowledgement);
  return true;
}

bool try_read(Device& device, const Segment& segment, void* to) {
  Qp* qp = device.qps.find(segment.target_qp_num % kMaxQps);
  if (qp == nullptr) return false;
  const std::lock_guard lock(qp->responder.lock);
  if (!is_listening(*qp) || !is_for(*qp, segment) || qp->type != IBV_QPT_RC ||
      (qp->responder.access & IBV_ACCESS_REMOTE_READ) == 0) {
    return false;
  }
  const char* from =
      locate_remote(*qp, segment.key, segment.address, segment.bytes, IBV_ACCESS_REMOTE_READ);
  return from != nullptr && copy_bytes(to, from, segment.bytes);
}

void complete_receive(Qp& qp, ibv_wc_status status) {
  const bool solicited = status != IBV_WC_WR_FLUSH_ERR || !qp.device->defects.flush_is_unsolicited;
  push_receive(qp, solicited, [status](ibv_wc& wc) { wc.status = status; });
}

}  // namespace tailrace::nic
