// Cuts requests into packets.

#include "lab/nic/core/requester.h"

#include <endian.h>

#include "lab/nic/core/keys.h"
#include "lab/nic/roce/transport.h"

namespace tailrace::nic::roce {
namespace {

using wire::Operation;

Operation operation_for(const Qp& qp, uint8_t opcode, bool first, bool last) {
  if (opcode == kWrAtomicWrite) return wire::kAtomicWrite;
  const bool immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  // UC has no opcode for it.
  if (opcode == IBV_WR_SEND_WITH_INV && last && qp.type == IBV_QPT_RC)
    return first ? wire::kSendOnlyWithInvalidate : wire::kSendLastWithInvalidate;
  const int send = !last ? (first ? wire::kSendFirst : wire::kSendMiddle)
                         : (first ? wire::kSendOnly : wire::kSendLast) + immediate;
  return static_cast<Operation>(is_send(opcode) ? send : send + wire::kWriteFirst);
}

/// `packet` has its service, its QP and its PSN. False if the program's buffer is bad.
bool add_data(const Qp& qp, Send& send, wire::Packet packet, uint32_t offset, uint32_t bytes,
              wire::Outbox& outbox) {
  Buffers buffers;
  if (!locate_data(qp, send, offset, bytes, buffers)) return false;
  const bool last = offset + bytes == send.length;
  packet.operation = operation_for(qp, send.opcode, offset == 0, last);
  packet.solicited =
      last && (send.flags & IBV_SEND_SOLICITED) != 0 && send.opcode != IBV_WR_RDMA_WRITE;
  packet.address = send.address;
  packet.key = send.key;
  packet.length = send.length;
  packet.immediate = packet.is(wire::kImmediate) ? be32toh(send.immediate) : send.immediate;
  const iovec payload{outbox.add(packet, bytes), bytes};
  if (copy({&payload, 1}, buffers.parts()) == Copied::kDone) return true;
  outbox.drop_last();
  return false;
}

void add_question(const Send& send, wire::Packet packet, uint32_t offset, uint32_t bytes,
                  wire::Outbox& outbox) {
  const bool swaps = send.opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
  packet.operation = swaps                             ? wire::kCompareSwap
                     : send.opcode == IBV_WR_RDMA_READ ? wire::kReadRequest
                                                       : wire::kFetchAdd;
  packet.address = send.address + offset;
  packet.key = send.key;
  packet.length = bytes;
  if (is_atomic(send.opcode)) {
    packet.swap_add = swaps ? send.atomic.swap : send.atomic.compare_add;
    packet.compare = swaps ? send.atomic.compare_add : 0;
  }
  outbox.add(packet, 0);
}

void add_flush(Send& send, wire::Packet packet, wire::Outbox& outbox) {
  FlushRequest flush;
  memcpy(&flush, send.inline_data(), sizeof flush);
  packet.operation = wire::kFlush;
  packet.address = send.address;
  packet.key = send.key;
  packet.length = flush.length;
  packet.flush_kind = flush.whole_region << 4 | flush.placement;
  outbox.add(packet, 0);
}

/// Whether a fence, or the limit of READs and atomics, holds the next packet back.
bool waits_for_reads(const Qp& qp) {
  const Sending& sending = Path::of(qp).sending;
  const Send& send = qp.requester.queue[qp.requester.cursor.next()];
  const auto& ends = sending.piece_ends;
  const size_t in_flight = std::ranges::upper_bound(ends, sending.next, is_before) - ends.begin();
  if ((send.flags & IBV_SEND_FENCE) != 0 && sending.next == sending.current) return in_flight != 0;
  return has_response(send.opcode) &&
         in_flight >= std::max<size_t>(1, qp.context->attr.max_rd_atomic);
}

/// Where the next piece of a READ ends, if it is to have no more than `most` packets.
Psn plan_piece(Sending& sending, uint32_t most) {
  auto& ends = sending.piece_ends;
  const auto earlier = std::ranges::upper_bound(ends, sending.next, is_before);
  const Psn end = sending.next + most;
  if (earlier != ends.end() && (!is_before(end, *earlier) || ends.size() == ends.capacity()))
    return *earlier;
  ends.insert(earlier, end);
  return end;
}

/// Returns what the packet and its answer cost in the window, or nothing if its buffer is bad.
std::optional<size_t> add_next_packet(Qp& qp, size_t room, wire::Outbox& outbox) {
  constexpr size_t kLongestPiece = 240 << 10;
  Requester& requester = qp.requester;
  Sending& sending = Path::of(qp).sending;
  Send& send = requester.queue[requester.cursor.next()];
  const uint32_t mtu = requester.terms.mtu_bytes();
  const bool asks = has_response(send.opcode);
  const uint32_t total = packets_in(send.length, mtu);
  const uint32_t index = sending.next - sending.current;
  const size_t fitting = std::min(room, kLongestPiece) / charge_for(mtu, true);
  const uint32_t end =
      asks ? plan_piece(sending, std::clamp<size_t>(fitting, 1, total - index)) - sending.current
           : index + 1;

  const wire::Packet packet{
      .qp_num = qp.peer_number,
      .psn = sending.next,
      .route_kind = qp.route.kind,
      .read_depth = asks && Path::of(qp).peer_is_software ? send.read_depth : uint8_t{0}};
  const uint32_t offset = index * mtu;
  const uint32_t bytes = std::min<uint64_t>(uint64_t{end} * mtu, send.length) - offset;
  if (asks) {
    add_question(send, packet, offset, bytes, outbox);
  } else if (send.opcode == kWrFlush) {
    add_flush(send, packet, outbox);
  } else if (!add_data(qp, send, packet, offset, bytes, outbox)) {
    return std::nullopt;
  }
  sending.next += end - index;
  // After going back, the cursor is at the start of a request whose first packets are answered.
  requester.cursor.note_sent(offset + bytes - requester.cursor.offset(), end - index);
  if (is_before(sending.end, sending.next)) sending.end = sending.next;
  if (end == total) {
    requester.cursor.advance();
    sending.current = sending.next;
  }
  return charge_for(bytes, !asks && index != 0 && end != total) +
         (end - index - 1) * charge_for(0, true);
}

/// Whether the next packet may join the batch, since the core would have nothing to say of it.
bool goes_on(const Qp& qp) {
  const Requester& requester = qp.requester;
  if (requester.cursor.offset() != 0) return true;
  if (qp.current_state() != IBV_QPS_RTS || requester.cursor.next() == requester.end_of_ready())
    return false;
  return is_plain(qp, requester.queue[requester.cursor.next()]);
}

void ask_for_credit_if_due(RoceTransport& home, Qp& qp, size_t charge, wire::Outbox& outbox) {
  if (outbox.packets().empty()) return;
  if (const uint8_t number = home.peers->charge_for_credit(Path::of(qp).claim, charge))
    wire::request_credit(outbox.packets().back(), number);
}

Step send_datagram(RoceTransport& home, Qp& qp, Send& send) {
  Path& path = Path::of(qp);
  const wire::Destination to = destination_of(send.route);
  c_boundary([&] { home.peers->join(path.claim, to.address, send.qp_num); });
  if (path.claim.peer == nullptr) return succeed(qp);
  if (home.peers->room_for(path.claim) == 0) return Step::kWait;
  const wire::Packet packet{.service = wire::Service::kUd,
                            .qp_num = send.qp_num,
                            .psn = path.sending.next++,
                            .route_kind = send.route.kind,
                            .qkey = qkey_of(qp, send),
                            .source_qp_num = qp.number};
  bool sent = false;
  {
    const RoceTransport::Batch batch(home, qp.index, to);
    sent = add_data(qp, send, packet, 0, send.length, batch.outbox());
    ask_for_credit_if_due(home, qp, charge_for_unreliable(send.length), batch.outbox());
  }
  return sent ? succeed(qp) : fail_next(qp, IBV_WC_LOC_PROT_ERR);
}

/// How much an RC QP may send now.
size_t room_for(RoceTransport& home, Qp& qp) {
  Path& path = Path::of(qp);
  Patience::Pace& pace = path.sending.patience.pace;
  if (pace == Patience::kWindow) return home.peers->room_for(path.claim);
  if (qp.requester.cursor.in_flight() != 0) return 0;
  if (pace == Patience::kProbeAtOnce) {
    pace = Patience::kProbeIsOut;
    return 1;
  }
  pace = Patience::kProbe;
  return std::min<size_t>(home.peers->room_for(path.claim, true), 1);
}

}  // namespace

Step send_reliably(RoceTransport& home, Qp& qp) {
  if (waits_for_reads(qp)) return Step::kWait;
  const size_t room = room_for(home, qp);
  if (room == 0) {
    await_turn(qp);
    return Step::kWait;
  }
  Path& path = Path::of(qp);
  Sending& sending = path.sending;
  const Psn first = sending.next;
  const uint32_t mtu = qp.requester.terms.mtu_bytes();
  size_t charged = 0;
  std::optional<size_t> charge;
  {
    const RoceTransport::Batch batch(home, qp.index, path.peer);
    wire::Outbox& outbox = batch.outbox();
    do {
      charge = add_next_packet(qp, room - charged, outbox);
      charged += charge.value_or(0);
    } while (charge && charged + charge_for(mtu, false) <= room &&
             batch.has_room(*path.claim.peer->lane, mtu) && goes_on(qp) && !waits_for_reads(qp));
    if (!outbox.packets().empty()) wire::request_ack(outbox.packets().back());
    if (sending.patience.pace != Patience::kProbeIsOut) home.peers->charge(path.claim, charged);
  }
  if (sending.next != first && sending.timed_at == Time{} &&
      sending.went_back_to != sending.acked) {
    sending.timed = first;
    sending.timed_at = Clock::now();
  }
  if (sending.next != first && first == sending.acked) await_response(home, qp);
  return charge ? Step::kAdvanced : fail_next(qp, IBV_WC_LOC_PROT_ERR);
}

/// A request completes once its data has left the buffers, whatever becomes of it.
Step send_unreliably(RoceTransport& home, Qp& qp, Send& send) {
  if (qp.type == IBV_QPT_UD) return send_datagram(home, qp, send);
  Path& path = Path::of(qp);
  const size_t room = std::min(home.peers->room_for(path.claim), kTurnBytes);
  if (room == 0) return Step::kWait;
  const uint32_t mtu = qp.requester.terms.mtu_bytes();
  uint32_t offset = qp.requester.cursor.offset();
  bool good = true;
  {
    const RoceTransport::Batch batch(home, qp.index, path.peer);
    size_t charged = 0;
    do {
      const uint32_t bytes = std::min<uint64_t>(mtu, send.length - offset);
      const wire::Packet packet{.service = wire::Service::kUc,
                                .qp_num = qp.peer_number,
                                .psn = path.sending.next++,
                                .route_kind = qp.route.kind};
      good = add_data(qp, send, packet, offset, bytes, batch.outbox());
      charged += charge_for_unreliable(bytes);
      offset += bytes;
    } while (good && offset != send.length && charged < room &&
             batch.has_room(*path.claim.peer->lane, mtu));
    ask_for_credit_if_due(home, qp, charged, batch.outbox());
  }
  if (!good) return fail_next(qp, IBV_WC_LOC_PROT_ERR);
  qp.requester.cursor.note_sent(offset - qp.requester.cursor.offset());
  return offset == send.length ? succeed(qp) : Step::kAdvanced;
}

}  // namespace tailrace::nic::roce
