// What comes back to an RC requester. After a gap it goes back, and sends all from there again.

#include "lab/nic/core/keys.h"
#include "lab/nic/core/requester.h"
#include "lab/nic/roce/transport.h"

namespace tailrace::nic::roce {
namespace {

/// Every packet behind a gap tells of it, but one retransmission is enough.
void note_gap(RoceTransport& home, Qp& qp) {
  Path& path = Path::of(qp);
  if (path.sending.went_back_to == path.sending.acked) return;
  home.peers->note_loss(path.claim, true);
  go_back(qp);
}

void complete_if_whole(Qp& qp, const Send& send) {
  Sending& sending = Path::of(qp).sending;
  if (sending.acked - sending.oldest != packets_in(send.length, qp.requester.terms.mtu_bytes()))
    return;
  sending.oldest = sending.acked;
  complete_send(qp, IBV_WC_SUCCESS);
}

/// Takes all before `end` as executed. False if it stops at a request whose data has not come.
bool acknowledge(Qp& qp, Psn end) {
  Sending& sending = Path::of(qp).sending;
  while (is_before(sending.acked, end)) {
    const Send& send = qp.requester.queue[qp.requester.queue.done];
    if (has_response(send.opcode)) return false;
    const Psn its_end = sending.oldest + packets_in(send.length, qp.requester.terms.mtu_bytes());
    sending.acked = is_before(end, its_end) ? end : its_end;
    complete_if_whole(qp, send);
  }
  return true;
}

/// For the packet that answers the first unanswered PSN.
Answer take_data(Qp& qp, const wire::Packet& packet) {
  Sending& sending = Path::of(qp).sending;
  Send& send = qp.requester.queue[qp.requester.queue.done];
  const uint32_t mtu = qp.requester.terms.mtu_bytes();
  const uint32_t index = sending.acked - sending.oldest;
  const uint32_t bytes = std::min<uint64_t>(mtu, send.length - index * mtu);
  const bool atomic = packet.is(wire::kAtomicAckEth);
  if (atomic ? !is_atomic(send.opcode)
             : send.opcode != IBV_WR_RDMA_READ || packet.payload.size() != bytes) {
    return kBadResponse;
  }
  const void* from = atomic ? static_cast<const void*>(&packet.original) : packet.payload.data();
  const iovec data{const_cast<void*>(from), bytes};
  Buffers buffers;
  if (!locate_data(qp, send, index * mtu, bytes, buffers) ||
      copy(buffers.parts(), {&data, 1}) != Copied::kDone) {
    return kRequesterFault;
  }
  ++sending.acked;
  if (!sending.piece_ends.empty() && sending.piece_ends.front() == sending.acked)
    sending.piece_ends.erase(sending.piece_ends.begin());
  complete_if_whole(qp, send);
  return kDone;
}

/// Brings the rest into line, after `acked` has moved on.
void note_progress(RoceTransport& home, Qp& qp, Psn acked_before) {
  Requester& requester = qp.requester;
  Sending& sending = Path::of(qp).sending;
  std::optional<Duration> round_trip;
  if (sending.timed_at != Time{} && is_before(sending.timed, sending.acked))
    round_trip = Clock::now() - std::exchange(sending.timed_at, {});
  home.peers->note_answer(Path::of(qp).claim, sending.acked - acked_before,
                          requester.cursor.in_flight(), round_trip);
  sending.went_back_to.reset();
  sending.patience = {};
  requester.retries.renew();
  if (is_before(sending.acked, sending.next)) {
    requester.cursor.note_answered(sending.acked - acked_before);
    return await_response(home, qp);
  }
  // The answer may be to packets from before it went back.
  home.abandon_sends(qp);
  requester.cursor.resume_from(requester.queue.done,
                               (sending.acked - sending.oldest) * requester.terms.mtu_bytes());
}

/// kOutOfOrder asks for the rest again.
Answer answer_for(uint8_t nak) {
  if (nak / 32 == wire::kRnrNak / 32) return static_cast<Answer>(kNotReady + nak % 32);
  switch (nak) {
    case wire::kSequenceNak:
      return kOutOfOrder;
    case wire::kInvalidRequestNak:
      return kInvalidRequest;
    case wire::kAccessNak:
      return kAccessDenied;
    case wire::kOperationNak:
      return kOperationFailed;
    default:
      return kBadResponse;
  }
}

/// Under the fault that loses acknowledgements: the first PSN whose answer would complete a request
/// that must not complete.
Psn first_unheard(const Qp& qp) {
  const Requester& requester = qp.requester;
  const Sending& sending = Path::of(qp).sending;
  Psn start = sending.oldest;
  for (uint32_t at = requester.queue.done; at != requester.queue.posted; ++at) {
    const Send& send = requester.queue[at];
    const uint32_t packets = packets_in(send.length, requester.terms.mtu_bytes());
    if (at == requester.deaf_from) return has_response(send.opcode) ? start : start + packets - 1;
    start += packets;
  }
  return sending.end;
}

/// Whether a READ response at this PSN acknowledges an atomic write or a FLUSH.
bool answers_placement(Qp& qp, Psn psn) {
  return acknowledge(qp, psn) && is_placement(qp.requester.queue[qp.requester.queue.done].opcode);
}

}  // namespace

void take_response(RoceTransport& home, Qp& qp, const wire::Packet& packet) {
  Sending& sending = Path::of(qp).sending;
  const Psn before = sending.acked;
  Psn psn = unwrap(packet.psn, before);
  if ((qp.current_state() != IBV_QPS_RTS && qp.current_state() != IBV_QPS_SQD) ||
      psn - before >= sending.end - before) {
    return;
  }
  // Only the part of an answer that is about earlier packets gets through.
  const Psn unheard = qp.requester.deaf_from ? first_unheard(qp) : sending.end;
  const bool is_cut_short = !is_before(psn, unheard);
  if (is_cut_short) psn = unheard - 1;
  const bool refused = !is_cut_short && packet.is(wire::kAeth) && packet.syndrome > wire::kAck;
  const bool has_data = !is_cut_short && !refused && packet.operation != wire::kAcknowledge &&
                        !answers_placement(qp, psn);
  const Answer answer = !acknowledge(qp, refused || has_data ? psn : psn + 1) ? kOutOfOrder
                        : refused  ? answer_for(packet.syndrome)
                        : has_data ? take_data(qp, packet)
                                   : kDone;
  if (sending.acked != before) note_progress(home, qp, before);
  if (answer == kOutOfOrder) return note_gap(home, qp);
  // A duplicate RNR NAK is not counted.
  if (answer == kDone || (answer >= kNotReady && qp.requester.state.is_waiting())) return;
  home.peers->note_answer(Path::of(qp).claim, 0, qp.requester.cursor.in_flight(), std::nullopt);
  sending.patience = {};
  take_refusal(qp, answer);
}

}  // namespace tailrace::nic::roce
