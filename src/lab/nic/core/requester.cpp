#include "lab/nic/core/requester.h"

#include <tuple>
#include "lab/nic/core/device.h"
#include "lab/nic/core/failure.h"
#include "lab/nic/core/keys.h"

namespace tailrace::nic {
namespace {

constexpr uint8_t kRetryForever = 7;
constexpr std::chrono::milliseconds kNoticeableStall{100};

ibv_wc_opcode completion_opcode(uint8_t opcode) {
  constexpr ibv_wc_opcode kOpcodes[] = {
      IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,      IBV_WC_SEND,    IBV_WC_RDMA_READ,
      IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD,  IBV_WC_LOCAL_INV, IBV_WC_BIND_MW, IBV_WC_SEND};
  if (is_placement(opcode)) return opcode == kWrFlush ? kWcFlush : kWcAtomicWrite;
  return kOpcodes[opcode];
}

/// Decodes min_rnr_timer. The codes from 1 on mean 10, 20, 30, 40, 60, 80 µs and so on, growing
/// alternately by 3/2 and 4/3. Code 0 is the longest, 655 ms.
Duration rnr_delay(uint32_t timer) {
  if (timer == 0) timer = 32;
  const uint32_t units = timer == 1 ? 1 : (2 + timer % 2) << (timer / 2 - 1);
  return std::chrono::microseconds(10 * units);
}

Duration timeout_in(const ibv_qp_attr& attr) {
  return std::chrono::nanoseconds(4096LL << attr.timeout);
}

Step fail(Qp& qp, ibv_wc_status status) {
  fail_as_requester(qp, status);
  return Step::kWait;
}

Step wait(Qp& qp, RequesterState::Phase reason, Time until) {
  qp.requester.state.wait(reason, until);
  qp.device->timers.schedule(qp, until);
  return Step::kWait;
}

/// Handles a WR that will get no answer. The requester waits for one ACK timeout and then retries.
/// If no retry is left, or `may_retry` is false because a retry could execute the WR twice, it
/// waits as long as its remaining tries would take, and then fails the WR. A `timeout` attribute of
/// 0 means waiting for ever.
Step time_out(Qp& qp, bool may_retry) {
  const ibv_qp_attr& attr = qp.context->attr;
  if (attr.timeout == 0) return wait(qp, RequesterState::kTimingOut, Time::max());
  const uint32_t left =
      attr.retry_cnt - std::min<uint32_t>(attr.retry_cnt, qp.requester.retries.timeouts());
  if (spend_retry(qp) && may_retry)
    return wait(qp, RequesterState::kTimingOut, Clock::now() + ack_timeout(qp));
  return wait(qp, RequesterState::kDoomed, Clock::now() + ack_timeout(qp) * (left + 1));
}

/// Returns when to retry after an RNR NAK if rnr_retry is 7. Such retries are not counted, so the
/// default NIC need not wait for the responder's RNR timer, which can be 655 ms. The delay starts
/// at 64 µs and doubles with each NAK, up to the RNR timer or 16 ms, whichever is less.
///
/// When many QPs are waiting, their retries could fill a core. So the cap rises to 50 µs for each
/// QP that has a timer, and long waits end on a common 4 ms grid, where one wake-up serves many.
Time time_of_endless_retry(Qp& qp, uint32_t timer, uint32_t earlier_naks) {
  using namespace std::chrono_literals;
  constexpr Duration kLongestAlone = 16ms;
  constexpr Duration kPerWaiter = 50us;
  constexpr Duration kTogether = 4ms;
  const uint32_t tries = std::min(earlier_naks, 16U) + 1;
  const Duration alone = std::min(rnr_delay(timer), kLongestAlone);
  const Duration in_crowd = kPerWaiter * qp.device->timers.size();
  const Duration delay = std::min<Duration>(32us * (1 << tries), std::max(alone, in_crowd));
  const Time due = Clock::now() + delay;
  return delay > kLongestAlone ? due - due.time_since_epoch() % kTogether : due;
}

Step wait_for_receive(Qp& qp, uint32_t timer) {
  const uint8_t allowed = qp.context->attr.rnr_retry;
  const uint32_t earlier_naks = qp.requester.retries.count_rnr_nak();
  qp.requester.retries.renew();
  const Time timer_ends = Clock::now() + rnr_delay(timer);
  if (allowed != kRetryForever) {
    return earlier_naks < allowed ? wait(qp, RequesterState::kAwaitingRnrTimer, timer_ends)
                                  : fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
  }
  const Time retry = time_of_endless_retry(qp, timer, earlier_naks);
  if (qp.device->identity.strict())
    return wait(qp, RequesterState::kAwaitingRnrTimer, std::max(retry, timer_ends));
  if (earlier_naks == 0 && rnr_delay(timer) > kNoticeableStall) {
    qp.device->tell_of(Leniency::kLateReceive, qp,
                       "a message found no receive; on hardware its sender would stall for {} ms, "
                       "which is the receiver's min_rnr_timer",
                       rnr_delay(timer) / std::chrono::milliseconds(1));
  }
  return wait(qp, RequesterState::kAwaitingReceive, retry);
}

/// Handles a WR whose packets the network would all drop. An RC WR times out, and a UC or UD WR
/// completes successfully.
[[gnu::noinline]] Step lose(Qp& qp, Send& send) {
  if (!can_leave(qp, send)) return fail_next(qp, IBV_WC_LOC_PROT_ERR);
  if (qp.type != IBV_QPT_RC) return succeed(qp);
  return awaits_answers(qp) ? Step::kWait : take_refusal(qp, kAbsent);
}

[[gnu::noinline]] Step execute_locally(Qp& qp, const Send& send) {
  if (awaits_answers(qp)) return Step::kWait;
  const bool binds = send.opcode == IBV_WR_BIND_MW;
  if (!(binds ? bind_window(qp, send) : invalidate_window(qp, send.immediate, false))) {
    return fail(qp, IBV_WC_MW_BIND_ERR);
  }
  wait_for_window_users(
      *qp.device, binds ? send.binding.window : qp.device->key_space.index_of(send.immediate));
  return succeed(qp);
}

bool has_valid_length(const Qp& qp, const Send& send) {
  if (is_atomic(send.opcode) || is_placement(send.opcode)) return send.length == sizeof(uint64_t);
  const Limits& limits = qp.device->identity.limits;
  return send.length <= limits.max_msg_sz &&
         (qp.type != IBV_QPT_UD || send.length <= limits.active_mtu);
}

bool can_pass(const Qp& qp, const Send& send) {
  if (qp.type != IBV_QPT_UD) return static_cast<int64_t>(send.length) <= qp.longest_passing;
  return !qp.device->identity.has_lost_gid(send.route, qp.device->restarts);
}

void report(Qp& qp, uint32_t position, ibv_wc_status status) {
  Requester& requester = qp.requester;
  const Send& send = requester.queue[position];
  if (status == IBV_WC_SUCCESS &&
      ((send.flags & IBV_SEND_SIGNALED) == 0 || requester.overtaking.withholds(position)))
    return;
  const bool solicited = status != IBV_WC_SUCCESS && (status != IBV_WC_WR_FLUSH_ERR ||
                                                      !qp.device->defects.flush_is_unsolicited);
  requester.cq->push(solicited, [&](Completion& entry) {
    entry.begin(send.wr_id, completion_opcode(send.opcode), qp.number);
    entry.wc.status = status;
    if (status == IBV_WC_SUCCESS) entry.wc.byte_len = send.length;
    entry.freed = &requester.queue.freed;
    entry.shared = false;
    entry.slots = position + 1 - std::exchange(requester.reported, position + 1);
  });
}

Step start(Qp& qp, Send& send) {
  if (send.opcode == IBV_WR_BIND_MW || send.opcode == IBV_WR_LOCAL_INV) [[unlikely]] {
    return execute_locally(qp, send);
  }
  if (!has_valid_length(qp, send)) return fail_next(qp, IBV_WC_LOC_LEN_ERR);
  if (!can_pass(qp, send)) [[unlikely]] {
    return lose(qp, send);
  }
  // Check all of the lkeys before any data leaves. A WR with one SGE needs no check here, because
  // the transport checks that SGE as it reads it.
  if (send.parts > 1 && qp.requester.cursor.offset() == 0 && !can_leave(qp, send)) [[unlikely]] {
    return fail_next(qp, IBV_WC_LOC_PROT_ERR);
  }
  return qp.device->transport->send(qp, send);
}

/// Starts requests until the cursor reaches `end`, or one has to wait.
void start_until(Qp& qp, uint32_t end) {
  Requester& requester = qp.requester;
  if (requester.state.is_waiting()) return;
  while (requester.cursor.next() != end) {
    if (start(qp, requester.queue[requester.cursor.next()]) == Step::kWait) return;
  }
}

/// Takes the current overtaking as far as it can go now. Returns true if it has ended, or if there
/// was none.
bool go_on_overtaking(Qp& qp) {
  const Overtaking& overtaking = qp.requester.overtaking;
  while (overtaking.is_active()) {
    start_until(qp, overtaking.limit());
    if (!advance_overtaking(qp)) break;
  }
  return !overtaking.is_active();
}

[[gnu::noinline]] void start_in_worst_case(Qp& qp) {
  Requester& requester = qp.requester;
  release_sends_if_due(qp);
  while (go_on_overtaking(qp) && !requester.state.has_stopped()) {
    plan_overtaking(qp, requester.end_of_ready());
    if (!requester.overtaking.is_active()) return start_until(qp, requester.end_of_ready());
  }
}

[[gnu::noinline]] void drain(Qp& qp) {
  Requester& requester = qp.requester;
  if (!go_on_overtaking(qp) || requester.state.has_stopped()) return;
  start_until(qp, requester.drain.end);
  if (requester.state.has_stopped() || requester.queue.done != requester.drain.end ||
      requester.unacknowledged != 0)
    return;
  if (std::exchange(requester.drain.phase, SendDrain::kNone) == SendDrain::kAnnounced)
    qp.raise(IBV_EVENT_SQ_DRAINED);
}

[[maybe_unused]] void check_invariants(const Qp& qp) {
  const auto& [queue, cursor, state] =
      std::tie(qp.requester.queue, qp.requester.cursor, qp.requester.state);
  const ibv_qp_state qp_state = qp.current_state();
  const uint32_t outstanding = queue.posted - queue.done;
  invariant(outstanding <= queue.depth, "a send queue holds no more than its depth");
  invariant(state.has_stopped() || cursor.next() - queue.done <= outstanding,
            "the cursor is at an outstanding request, or just behind the last");
  invariant(state.phase() == RequesterState::kSending || cursor.in_flight() == 0,
            "a requester that waits or has stopped has nothing in flight");
  invariant(!state.has_stopped() || qp_state == IBV_QPS_ERR || qp_state == IBV_QPS_SQE,
            "a requester stops only in ERR or SQE");
  invariant(qp_state != IBV_QPS_SQE || state.has_stopped(), "in SQE the requester has stopped");
  invariant(qp.requester.unacknowledged == 0 || (qp.type == IBV_QPT_RC && !state.has_stopped()),
            "only an RC requester that has not stopped awaits lost acknowledgements");
  invariant(qp.type == IBV_QPT_RC || (cursor.in_flight() == 0 && !state.is_waiting()),
            "only an RC requester waits for answers");
}

}  // namespace

[[gnu::noinline]] void pump(Qp& qp) {
  if constexpr (kChecksInvariants) check_invariants(qp);
  if (qp.current_state() == IBV_QPS_RTS) [[likely]] {
    qp.device->worst_case == nullptr ? start_until(qp, qp.requester.queue.posted)
                                     : start_in_worst_case(qp);
  } else if (qp.current_state() == IBV_QPS_SQD) {
    drain(qp);
  }
  if constexpr (kChecksInvariants) check_invariants(qp);
}

[[gnu::noinline]] bool can_leave(const Qp& qp, Send& send) {
  Buffers buffers;
  return has_response(send.opcode) || locate_data(qp, send, 0, send.length, buffers);
}

bool is_plain(const Qp& qp, const Send& send) {
  return send.opcode != IBV_WR_BIND_MW && send.opcode != IBV_WR_LOCAL_INV && send.parts <= 1 &&
         has_valid_length(qp, send) && can_pass(qp, send);
}

void complete_send(Qp& qp, ibv_wc_status status) {
  qp.requester.retries = {};
  report(qp, qp.requester.queue.done++, status);
}

void report_success(Qp& qp, uint32_t position) { report(qp, position, IBV_WC_SUCCESS); }

void leave_unacknowledged(Qp& qp) {
  ++qp.requester.queue.done;
  ++qp.requester.unacknowledged;
}

void complete_unacknowledged(Qp& qp, uint32_t count) {
  Requester& requester = qp.requester;
  if (count != 0) requester.retries = {};
  for (; count != 0; --count)
    report(qp, requester.queue.done - requester.unacknowledged--, IBV_WC_SUCCESS);
}

Step succeed(Qp& qp) {
  qp.requester.cursor.advance();
  complete_send(qp, IBV_WC_SUCCESS);
  return Step::kAdvanced;
}

[[gnu::noinline]] Step fail_next(Qp& qp, ibv_wc_status status) {
  return awaits_answers(qp) ? Step::kWait : fail(qp, status);
}

void abandon_packets(Qp& qp) {
  Requester& requester = qp.requester;
  note_started(qp, requester.cursor.end_of_sent());
  qp.device->transport->abandon_sends(qp);
  requester.cursor.resume_from(requester.queue.done);
}

[[gnu::noinline]] Step take_refusal(Qp& qp, Answer answer) {
  // The refused WR counts as started, even if the transport refused it before the cursor moved.
  note_started(qp, qp.requester.queue.done + 1);
  abandon_packets(qp);
  // A SEND that waits for a receive must not hold up the READs before it.
  if (qp.requester.overtaking.phase == Overtaking::kOvertaking) end_overtaking(qp);
  switch (answer) {
    case kAbsent:
    case kOutOfOrder:
      return time_out(qp, true);
    case kDataUnavailable:
      return Step::kAdvanced;
    case kInvalidRequest:
      return fail(qp, IBV_WC_REM_INV_REQ_ERR);
    case kAccessDenied:
      return fail(qp, IBV_WC_REM_ACCESS_ERR);
    case kOperationFailed:
      return fail(qp, IBV_WC_REM_OP_ERR);
    case kRequesterFault:
      return fail(qp, IBV_WC_LOC_PROT_ERR);
    default:
      return answer / kNotReady == 1 ? wait_for_receive(qp, answer - kNotReady)
                                     : fail(qp, IBV_WC_BAD_RESP_ERR);
  }
}

Duration ack_timeout(const Qp& qp) { return timeout_in(qp.context->attr); }

Duration retry_time(const ibv_qp_attr& attr) { return timeout_in(attr) * (attr.retry_cnt + 1); }

bool spend_retry(Qp& qp) {
  return qp.requester.retries.count_timeout() < qp.context->attr.retry_cnt;
}

Step give_up(Qp& qp) {
  abandon_packets(qp);
  return time_out(qp, false);
}

void note_started(Qp& qp, uint32_t end) {
  Requester& requester = qp.requester;
  const uint32_t oldest = requester.queue.done;
  uint32_t& known = requester.drain.end;
  // Positions wrap around, so they are compared by their distance from the oldest outstanding WR.
  // A recorded position that is not among the WRs that may have started is from an earlier retry.
  const bool is_left_behind =
      known - oldest > requester.queue.posted - requester.held.count - oldest;
  if (is_left_behind || end - oldest > known - oldest) known = end;
}

uint32_t qkey_of(const Qp& qp, const Send& send) {
  constexpr uint32_t kUseOwnQkey = 1U << 31;
  return (send.key & kUseOwnQkey) != 0 ? qp.context->attr.qkey : send.key;
}

void retry_if_due(Qp& qp) {
  RequesterState& state = qp.requester.state;
  if (state.has_stopped()) return;
  if (state.is_waiting() && Clock::now() < state.resume_at())
    return qp.device->timers.schedule(qp, state.resume_at());
  if (state.phase() == RequesterState::kDoomed) return fail_as_requester(qp, IBV_WC_RETRY_EXC_ERR);
  state.resume();
  pump(qp);
}

}  // namespace tailrace::nic
