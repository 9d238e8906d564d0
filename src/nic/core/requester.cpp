#include "nic/core/requester.h"

#include "nic/core/device.h"
#include "nic/core/failure.h"
#include "nic/core/keys.h"
#include "nic/core/responder.h"

namespace tailrace::nic {
namespace {

constexpr uint8_t kRetryForever = 7;

ibv_wc_opcode completion_opcode(uint8_t opcode) {
  constexpr ibv_wc_opcode kOpcodes[] = {
      IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,      IBV_WC_SEND,    IBV_WC_RDMA_READ,
      IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD,  IBV_WC_LOCAL_INV, IBV_WC_BIND_MW, IBV_WC_SEND};
  return kOpcodes[opcode];
}

/// The table in ibv_modify_qp(3): from 10 µs, alternately times 1.5 and 4/3; 0 is the longest.
Duration rnr_delay(uint32_t timer) {
  if (timer == 0) timer = 32;
  const uint32_t units = timer == 1 ? 1 : (2 + timer % 2) << (timer / 2 - 1);
  return std::chrono::microseconds(10 * units);
}

Step fail(Qp& qp, ibv_wc_status status) {
  fail_as_requester(qp, status);
  return Step::kWait;
}

Step wait_until(Qp& qp, Time time) {
  qp.requester.resume_at = time;
  qp.requester.awaits_receive = false;
  qp.device->timers.schedule(qp, time);
  return Step::kWait;
}

/// No answer comes. After the last retry, or when a retry could repeat the request, it is doomed.
Step time_out(Qp& qp, bool may_retry) {
  Requester& requester = qp.requester;
  const ibv_qp_attr& attr = qp.context->attr;
  if (attr.timeout == 0) return wait_until(qp, Time::max());
  const int left = std::max(attr.retry_cnt - requester.timeouts, 0);
  requester.doomed = !spend_retry(qp) || !may_retry;
  return wait_until(qp, Clock::now() + ack_timeout(qp) * (requester.doomed ? left + 1 : 1));
}

/// Retries that are not counted come early at first, which saves up to 655 ms. Those of a crowd
/// that has waited long come late, and together, so that they take little of a core.
Time time_of_endless_retry(Qp& qp, uint32_t timer) {
  using namespace std::chrono_literals;
  constexpr Duration kLongestAlone = 16ms;
  constexpr Duration kPerWaiter = 50us;
  constexpr Duration kTogether = 4ms;
  const uint8_t tries = qp.requester.rnr_retries = std::min(qp.requester.rnr_retries + 1, 17);
  const Duration alone = std::min(rnr_delay(timer), kLongestAlone);
  const Duration in_crowd = kPerWaiter * qp.device->timers.size();
  const Duration delay = std::min<Duration>(32us * (1 << tries), std::max(alone, in_crowd));
  const Time due = Clock::now() + delay;
  return delay > kLongestAlone ? due - due.time_since_epoch() % kTogether : due;
}

Step wait_for_receive(Qp& qp, uint32_t timer) {
  const uint8_t allowed = qp.context->attr.rnr_retry;
  if (allowed != kRetryForever && qp.requester.rnr_retries++ >= allowed) {
    return fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
  }
  qp.requester.timeouts = 0;
  if (allowed != kRetryForever) return wait_until(qp, Clock::now() + rnr_delay(timer));
  const Time due = time_of_endless_retry(qp, timer);
  // An invitation can overtake the NAK.
  const Step step = wait_until(qp, qp.requester.invited.exchange(false) ? Clock::now() : due);
  qp.requester.awaits_receive = true;
  return step;
}

[[gnu::noinline]] Step execute_locally(Qp& qp, const Send& send) {
  if (qp.requester.in_flight != 0) return Step::kWait;
  const bool binds = send.opcode == IBV_WR_BIND_MW;
  if (!(binds ? bind_window(qp, send) : invalidate_window(qp, send.immediate, false))) {
    return fail(qp, IBV_WC_MW_BIND_ERR);
  }
  wait_for_window_users(*qp.device, binds ? send.binding.window : index_of_key(send.immediate));
  return succeed(qp);
}

/// A NIC reads its own data before anything leaves, but finds room for an answer only when it
/// comes.
[[gnu::noinline]] bool can_leave(const Qp& qp, Send& send) {
  Buffers buffers;
  return has_response(send.opcode) || locate_data(qp, send, 0, send.length, buffers);
}

/// For a request that brings data back. A bad buffer shows only if the responder has no objection.
[[gnu::noinline]] Verdict fetch_from_self(Qp& qp, Send& send, Segment segment) {
  Buffers buffers;
  const bool has_room = locate_data(qp, send, 0, send.length, buffers);
  Send::Atomic operands = send.atomic;
  const iovec both{&operands, sizeof operands};
  const iovec result{&operands, sizeof(uint64_t)};
  const bool atomic = is_atomic(send.opcode);
  if (!atomic && !has_room) segment.bytes = 0;
  const Parts parts = atomic ? Parts(&both, 1) : has_room ? buffers.parts() : Parts();
  if (const Verdict bad = respond(*qp.device, segment, {parts}, false)) return bad;
  return has_room && (!atomic || copy(buffers.parts(), {&result, 1}) == Copied::kDone)
             ? kDone
             : kRequesterFault;
}

Step start(Qp& qp, Send& send) {
  if (send.opcode == IBV_WR_BIND_MW || send.opcode == IBV_WR_LOCAL_INV) [[unlikely]] {
    return execute_locally(qp, send);
  }
  const bool fits = is_atomic(send.opcode)
                        ? send.length == sizeof(uint64_t)
                        : send.length <= (qp.type == IBV_QPT_UD ? kMtuBytes : kMaxMessageBytes);
  if (!fits) return fail_next(qp, IBV_WC_LOC_LEN_ERR);
  // The transport checks a single part as it reads it.
  if (send.parts > 1 && qp.requester.offset == 0 && !can_leave(qp, send)) [[unlikely]] {
    return fail_next(qp, IBV_WC_LOC_PROT_ERR);
  }
  return qp.device->transport->send(qp, send);
}

[[gnu::noinline]] void drain(Qp& qp) {
  Requester& requester = qp.requester;
  while (requester.next != requester.drain_end && requester.resume_at == Time{} &&
         start(qp, requester.queue[requester.next]) == Step::kAdvanced) {
  }
  if (requester.stopped || requester.queue.done != requester.drain_end) return;
  if (std::exchange(requester.draining, false) && requester.announce_drained) {
    qp.raise(IBV_EVENT_SQ_DRAINED);
  }
}

}  // namespace

[[gnu::noinline]] void pump(Qp& qp) {
  Requester& requester = qp.requester;
  if (qp.current_state() != IBV_QPS_RTS) [[unlikely]] {
    if (qp.current_state() == IBV_QPS_SQD) drain(qp);
    return;
  }
  if (requester.resume_at != Time{}) return;
  while (requester.next != requester.queue.posted) {
    if (start(qp, requester.queue[requester.next]) == Step::kWait) return;
  }
}

void complete_send(Qp& qp, ibv_wc_status status) {
  Requester& requester = qp.requester;
  const Send& send = requester.queue[requester.queue.done++];
  requester.timeouts = requester.rnr_retries = 0;
  if (status == IBV_WC_SUCCESS && (send.flags & IBV_SEND_SIGNALED) == 0) return;
  const bool solicited = status != IBV_WC_SUCCESS && (status != IBV_WC_WR_FLUSH_ERR ||
                                                      !qp.device->defects.flush_is_unsolicited);
  requester.cq->push(solicited, [&](Completion& entry) {
    entry.begin(send.wr_id, completion_opcode(send.opcode), qp.number);
    entry.wc.status = status;
    if (status == IBV_WC_SUCCESS) entry.wc.byte_len = send.length;
    entry.freed = &requester.queue.freed;
    entry.shared = false;
    entry.slots = requester.queue.done - std::exchange(requester.reported, requester.queue.done);
  });
}

Step succeed(Qp& qp) {
  advance(qp.requester);
  complete_send(qp, IBV_WC_SUCCESS);
  return Step::kAdvanced;
}

[[gnu::noinline]] Step fail_next(Qp& qp, ibv_wc_status status) {
  return qp.requester.in_flight != 0 ? Step::kWait : fail(qp, status);
}

void abandon_packets(Qp& qp) {
  Requester& requester = qp.requester;
  qp.device->transport->abandon_sends(qp);
  ++requester.epoch;
  requester.in_flight = requester.offset = 0;
  requester.next = requester.queue.done;
}

[[gnu::noinline]] Step take_refusal(Qp& qp, Verdict verdict) {
  abandon_packets(qp);
  switch (verdict) {
    case kAbsent:
    case kOutOfOrder:
      return time_out(qp, true);
    case kCannotPull:
    case kLoanRecalled:
      return Step::kAdvanced;
    case kInvalidRequest:
      return fail(qp, IBV_WC_REM_INV_REQ_ERR);
    case kAccessDenied:
      return fail(qp, IBV_WC_REM_ACCESS_ERR);
    case kOperationFailed:
      return fail(qp, IBV_WC_REM_OP_ERR);
    case kRequesterFault:
      return fail(qp, IBV_WC_LOC_PROT_ERR);
    case kLost:
      return time_out(qp, false);
    default:
      return verdict / kNotReady == 1 ? wait_for_receive(qp, verdict - kNotReady)
                                      : fail(qp, IBV_WC_BAD_RESP_ERR);
  }
}

Duration ack_timeout(const Qp& qp) {
  return std::chrono::nanoseconds(4096LL << qp.context->attr.timeout);
}

bool spend_retry(Qp& qp) { return qp.requester.timeouts++ < qp.context->attr.retry_cnt; }

void advance(Requester& requester) {
  ++requester.next;
  requester.offset = 0;
}

Segment segment_for(const Qp& qp, const Send& send) {
  const uint32_t offset = qp.requester.offset;
  const uint32_t length = is_atomic(send.opcode) ? sizeof(Send::Atomic) : send.length;
  const bool restarts = qp.type == IBV_QPT_UC ? offset == 0 : qp.requester.in_flight == 0;
  const auto flags = static_cast<uint8_t>(
      ((send.flags & IBV_SEND_SOLICITED) != 0 ? Segment::kSolicited : 0) |
      (restarts ? Segment::kRestart : 0) | (qp.type == IBV_QPT_UC ? Segment::kUc : 0));
  Segment segment{.opcode = send.opcode,
                  .flags = flags,
                  .source_lid = qp.device->identity.lid,
                  .terms = qp.requester.terms,
                  .source_port = qp.device->port,
                  .source_qp_num = qp.number,
                  .target_qp_num = qp.peer_number,
                  .immediate = send.immediate,
                  .address = send.address,
                  .key = send.key,
                  .length = length,
                  .offset = offset,
                  .bytes = length - offset};
  if (qp.type != IBV_QPT_UD) [[likely]] {
    return segment;
  }

  constexpr uint32_t kUseOwnQkey = 1U << 31;
  const Route& route = send.route;
  segment.flags |= Segment::kUd | Segment::kRestart | (route.global ? Segment::kGlobal : 0) |
                   (route.multicast && send.qp_num == kMulticastQpn ? Segment::kMulticast : 0);
  segment.target_qp_num = send.qp_num;
  segment.address = route.service_level;
  if ((send.key & kUseOwnQkey) != 0) segment.key = qp.context->attr.qkey;
  segment.offset = 0;
  segment.length = segment.bytes = length + (route.global ? kGrhBytes : 0);
  return segment;
}

[[gnu::noinline]] Step send_to_nobody(Qp& qp, Send& send) {
  if (qp.requester.in_flight != 0) return Step::kWait;
  return can_leave(qp, send) ? take_refusal(qp, kAbsent) : fail(qp, IBV_WC_LOC_PROT_ERR);
}

[[gnu::noinline, gnu::flatten]] Step send_to_self(Qp& qp, Send& send) {
  // This may be a reply, which must not overtake the completion of what it answers.
  if (const Qp* peer = qp.device->qps.find(qp.peer_number % kMaxQps)) {
    for (Backoff backoff; peer->requester.delivering.load(std::memory_order_acquire);)
      backoff.pause();
  }
  const Segment segment = segment_for(qp, send);
  Buffers buffers;
  Verdict verdict = kRequesterFault;
  qp.requester.delivering.store(true, std::memory_order_relaxed);
  if (has_response(send.opcode)) {
    verdict = fetch_from_self(qp, send, segment);
  } else if (locate_data(qp, send, 0, send.length, buffers)) {
    const Parts parts = buffers.parts();
    const bool done = parts.size() == 1 && receive_short(*qp.device, segment, parts[0].iov_base);
    verdict = done ? kDone : respond(*qp.device, segment, {parts}, false);
  }
  const Step step = verdict == kDone ? succeed(qp) : take_refusal(qp, verdict);
  qp.requester.delivering.store(false, std::memory_order_release);
  return step;
}

void invite_retry(Device& device, uint32_t qp_num) {
  if (Qp* qp = device.qps.find(qp_num % kMaxQps)) {
    qp->requester.invited = true;
    device.timers.schedule(*qp, Time::min());
  }
}

void retry_if_due(Qp& qp) {
  Requester& requester = qp.requester;
  if (requester.stopped) return;
  const bool invited = requester.awaits_receive && requester.invited.exchange(false);
  if (!invited && Clock::now() < requester.resume_at) {
    return qp.device->timers.schedule(qp, requester.resume_at);
  }
  requester.resume_at = {};
  requester.awaits_receive = false;
  if (requester.doomed) return fail_as_requester(qp, IBV_WC_RETRY_EXC_ERR);
  pump(qp);
}

}  // namespace tailrace::nic
