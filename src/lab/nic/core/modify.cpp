// A QP's changes of state, when the program asks for them.

#include "lab/nic/core/device.h"
#include "lab/nic/core/failure.h"
#include "lab/nic/core/requester.h"
#include "lab/nic/core/transitions.h"

namespace tailrace::nic {
namespace {

void apply_attributes(Qp& qp, const ibv_qp_attr& changes, int mask, const Route& route) {
  ibv_qp_attr& attr = qp.context->attr;
  copy_attributes(attr, changes, mask);
  qp.peer_number = attr.dest_qp_num;
  if ((mask & IBV_QP_AV) != 0) {
    const Identity& nic = qp.device->identity;
    qp.route = route;
    qp.longest_passing =
        attr.path_mtu > nic.mtu() ? static_cast<int64_t>(nic.limits.active_mtu) : kMaxMessageBytes;
    check_source_gid(qp);
  }
  qp.requester.terms = {attr.sq_psn, attr.path_mtu, qp.route.kind};
  qp.responder.terms = {attr.rq_psn, attr.path_mtu, mirrored(qp.route.kind)};
  // With no responder resources, a QP can answer neither READs nor atomics.
  qp.responder.access =
      attr.qp_access_flags & (attr.max_dest_rd_atomic != 0 ? kRemoteAccess | kFlushAccess
                                                           : uint32_t{IBV_ACCESS_REMOTE_WRITE});
}

/// On iWARP, librdmacm disconnects a QP by asking for SQD with no other attribute in the mask.
bool disconnects(const Qp& qp, ibv_qp_state to, int mask) {
  return to == IBV_QPS_SQD && mask == IBV_QP_STATE && qp.type == IBV_QPT_RC && qp.context->iwarp;
}

int disconnect(Qp& qp) {
  if (qp.current_state() == IBV_QPS_RESET) return EINVAL;
  fail_by_request(qp);
  qp.disconnected = qp.device->defects.disconnect_jams_queues;
  return 0;
}

void start_draining(Qp& qp, bool announce) {
  const Overtaking& overtaking = qp.requester.overtaking;
  note_started(qp, overtaking.is_active() ? overtaking.end : qp.requester.cursor.end_of_sent());
  qp.requester.drain.phase = announce ? SendDrain::kAnnounced : SendDrain::kSilent;
}

/// Until its drain has ended, a QP in SQD may be moved only to ERR or RESET.
bool interrupts_drain(const Qp& qp, ibv_qp_state to, int mask) {
  return qp.is_draining() && (mask & IBV_QP_STATE) != 0 && to != IBV_QPS_ERR && to != IBV_QPS_RESET;
}

bool is_sure_to_stop(const Qp& qp, ibv_qp_state to, int mask) {
  return mask == IBV_QP_STATE &&
         (to == IBV_QPS_ERR || to == IBV_QPS_RESET || disconnects(qp, to, mask));
}

int transition(Qp& qp, const ibv_qp_attr& attr, int mask, const Route& route) {
  const ibv_qp_state from = qp.current_state();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attr.qp_state : from;
  if (disconnects(qp, to, mask)) return disconnect(qp);
  if (!is_allowed(qp.type, from, to, mask) || interrupts_drain(qp, to, mask) ||
      ((mask & IBV_QP_CUR_STATE) != 0 && attr.cur_qp_state != from)) {
    return EINVAL;
  }
  if ((mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)) != 0) return EOPNOTSUPP;
  if (to == IBV_QPS_RESET) {
    reset(qp);
  } else if (to == IBV_QPS_ERR) {
    fail_by_request(qp);
  } else {
    apply_attributes(qp, attr, mask, route);
    qp.device->transport->modified(qp, to, mask);
    if (from == IBV_QPS_SQE) resume_after_send_error(qp);
    if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
      start_draining(qp, (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 && attr.en_sqd_async_notify != 0);
    }
    qp.state.store(to, std::memory_order_relaxed);
  }
  return 0;
}

template <class Entry>
void empty(WorkQueue<Entry>& queue) {
  queue.done = queue.flush_end = queue.posted;
  queue.freed.store(queue.posted, std::memory_order_release);
}

}  // namespace

int modify(Qp& qp, const ibv_qp_attr& attr, int mask, const Route& route) {
  Device& device = *qp.device;
  if (!has_valid_values(attr, mask, device.identity.limits)) return EINVAL;
  // Handle the packets that have already arrived, so that they meet the QP's old state.
  device.transport->progress();
  if ((mask & IBV_QP_DEST_QPN) != 0 && (mask & IBV_QP_AV) != 0) {
    if (const int error = device.transport->reach(attr.dest_qp_num)) return error;
  }

  const std::lock_guard control(device.control);
  if (device.removed) return EIO;
  const std::lock_guard sends(qp.requester.lock);
  if (is_sure_to_stop(qp, attr.qp_state, mask)) execute_a_prefix(qp);
  {
    const std::lock_guard receives(qp.responder.lock);
    if (const int error = transition(qp, attr, mask, route)) return error;
  }
  if ((mask & IBV_QP_STATE) != 0) std::atomic_ref(*qp.context->known_state) = attr.qp_state;
  pump(qp);
  return 0;
}

void check_source_gid(Qp& qp) {
  if (qp.route.global && qp.device->identity.has_lost_gid(qp.route, qp.device->restarts))
    qp.longest_passing = -1;
}

void reset(Qp& qp) {
  Requester& requester = qp.requester;
  Responder& responder = qp.responder;
  qp.state.store(IBV_QPS_RESET, std::memory_order_relaxed);
  qp.device->transport->modified(qp, IBV_QPS_RESET, IBV_QP_STATE);
  abandon_packets(qp);
  qp.device->land_late_bytes();
  if (requester.queue.used() != 0) requester.cq->purge(qp);
  if (responder.queue.used() != 0) responder.cq->purge(qp);
  if (responder.srq != nullptr && !responder.queue.empty()) ++responder.srq->queue.freed;
  empty(requester.queue);
  empty(responder.queue);
  resume_after_send_error(qp);
  requester.reported = requester.queue.posted;
  requester.drain = {};
  requester.unacknowledged = 0;
  requester.deaf_from.reset();
  qp.route = {};
  qp.longest_passing = kMaxMessageBytes;
  qp.disconnected = qp.flush_withheld = false;
  responder.established = responder.flushed = false;
  responder.received = 0;
  responder.on_next_receive = nullptr;
  responder.defer_until = responder.stop_at = {};
  qp.context->attr = {.cap = qp.context->attr.cap};
}

}  // namespace tailrace::nic
