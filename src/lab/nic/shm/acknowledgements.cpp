// The way back from a responder. Rings and direct copies never lose an answer, so the requester
// decides here whether the network has lost it.
//
// A request whose acknowledgement is lost stays incomplete, and later requests go on. When the ACK
// timeout ends, hardware sends the request again, and the responder recognises the duplicate and
// only acknowledges it. Here an empty packet stands for that duplicate, so nothing can be executed
// twice.

#include "lab/common/random.h"
#include "lab/nic/core/failure.h"
#include "lab/nic/core/requester.h"
#include "lab/nic/shm/arrival.h"
#include "lab/nic/shm/transport.h"

namespace tailrace::nic::shm {
namespace {

ShmTransport& home_of(const Qp& qp) { return static_cast<ShmTransport&>(*qp.device->transport); }

fabric::Slot slot_of_peer(const Qp& qp) {
  const Link* link = Path::of(qp).link;
  return link != nullptr ? link->peer.slot() : home_of(qp).slot();
}

fabric::Passage way_back(const Qp& qp) {
  return home_of(qp).network.passage(slot_of_peer(qp), home_of(qp).slot());
}

bool is_deaf_to(const Qp& qp, uint32_t position) {
  const std::optional<uint32_t>& first = qp.requester.deaf_from;
  return first && static_cast<int32_t>(position - *first) >= 0;
}

bool survives(Qp& qp, const fabric::Passage& passage) {
  return passage.open && (passage.loss == 0 || as_fraction(next_random(qp.random)) >= passage.loss);
}

bool answer_arrives(Qp& qp, uint32_t position) {
  return can_be_answered(qp, position) && survives(qp, way_back(qp));
}

void start_ack_timeout(Qp& qp) {
  constexpr std::chrono::milliseconds kWithNoTimeout{10};
  Path& path = Path::of(qp);
  path.ack_due = Clock::now() + (qp.context->attr.timeout != 0 ? ack_timeout(qp) : kWithNoTimeout);
  qp.device->timers.schedule(qp, path.ack_due);
}

void take_late_acknowledgement(Qp& qp, uint32_t count) {
  complete_unacknowledged(qp, count);
  Path::of(qp).stalled = false;
}

void send_duplicate(Qp& qp) {
  Path& path = Path::of(qp);
  ShmTransport& home = home_of(qp);
  if (qp.longest_passing < 0 || !survives(qp, home.network.passage(home.slot(), slot_of_peer(qp))))
    return start_ack_timeout(qp);
  const Packet packet{.segment = {.opcode = kDuplicate,
                                  .source_qp_num = qp.number,
                                  .target_qp_num = qp.peer_number}};
  // No timer runs until the answer, because a peer that is merely slow is waited for.
  path.ack_due = Time::max();
  if (path.link == nullptr)
    return take_answer_to_duplicate(qp, arrive(*qp.device, packet, {qp.device->port}, Parts()));
  if (path.link->transmit(qp, packet, {}, {.qp = &qp, .is_duplicate = true}).frame == nullptr)
    start_ack_timeout(qp);
}

}  // namespace

bool can_be_answered(const Qp& qp, uint32_t position) {
  const fabric::Passage passage = way_back(qp);
  return !is_deaf_to(qp, position) && passage.open && !outlasts_retries(qp, passage.delay);
}

bool waits_for_acknowledgement(const Qp& qp, const Send& next) {
  const Requester& requester = qp.requester;
  if (!awaits_answers(qp)) return false;
  const Send& oldest = requester.queue[requester.queue.done - requester.unacknowledged];
  const uint32_t reads = next.reads_before - oldest.reads_before;
  return (requester.unacknowledged != 0 && Path::of(qp).stalled) ||
         (reads != 0 && ((next.flags & IBV_SEND_FENCE) != 0 ||
                         (has_response(next.opcode) && reads >= qp.context->attr.max_rd_atomic)));
}

[[gnu::noinline]] void judge_acknowledgement(Qp& qp) {
  Requester& requester = qp.requester;
  if (answer_arrives(qp, requester.queue.done)) {
    take_late_acknowledgement(qp, requester.unacknowledged);
    return complete_send(qp, IBV_WC_SUCCESS);
  }
  if (requester.unacknowledged == 0) start_ack_timeout(qp);
  leave_unacknowledged(qp);
}

[[gnu::noinline]] Step judge_refusal(Qp& qp, Answer answer) {
  Requester& requester = qp.requester;
  if (answer == kDataUnavailable) return take_refusal(qp, answer);  // No network would carry it.
  const bool is_silence = answer == kAbsent || answer == kOutOfOrder;
  if (answer == kRequesterFault || (!is_silence && answer_arrives(qp, requester.queue.done))) {
    take_late_acknowledgement(qp, requester.unacknowledged);
    return take_refusal(qp, answer);
  }
  if (requester.unacknowledged == 0) return take_refusal(qp, kAbsent);
  note_started(qp, requester.queue.done + 1);
  abandon_packets(qp);
  Path::of(qp).stalled = true;
  return Step::kWait;
}

void take_answer_to_duplicate(Qp& qp, Answer answer) {
  Requester& requester = qp.requester;
  if (requester.unacknowledged == 0 || Path::of(qp).ack_due != Time::max()) return;
  const uint32_t oldest = requester.queue.done - requester.unacknowledged;
  if (answer == kDone && answer_arrives(qp, oldest)) {
    const bool hears_all = !is_deaf_to(qp, requester.queue.done - 1);
    take_late_acknowledgement(qp,
                              hears_all ? requester.unacknowledged : *requester.deaf_from - oldest);
  }
  if (requester.unacknowledged != 0) start_ack_timeout(qp);
}

void check_ack_timeout(Qp& qp) {
  Path& path = Path::of(qp);
  if (qp.requester.unacknowledged == 0 || qp.requester.state.is_waiting()) return;
  if (Clock::now() < path.ack_due) return qp.device->timers.schedule(qp, path.ack_due);
  if (qp.context->attr.timeout != 0 && !spend_retry(qp))
    return fail_as_requester(qp, IBV_WC_RETRY_EXC_ERR);
  path.stalled = false;
  send_duplicate(qp);
}

}  // namespace tailrace::nic::shm
