// ibv_modify_qp and ibv_query_qp.

#include "nic/address.h"
#include "nic/device.h"
#include "nic/failure.h"
#include "nic/requester.h"
#include "nic/transitions.h"

namespace tailrace::nic {
namespace {

/// Lets the peer's process copy directly under the QP's present access rights.
void renew_grant(Qp& qp) {
  withdraw_grant(qp);
  Link* link = qp.requester.link;
  if (qp.type != IBV_QPT_RC || link == nullptr || !link->peer.attached()) return;
  const ErrnoKeeper keeper;
  qp.grant = qp.device->node->queue_grant(qp.index);
  if (qp.grant == nullptr) return;
  qp.granted_to = link;
  qp.grant->publish(to_words(qp.peer_number, link->peer.token(), qp.pd, qp.responder.access),
                    qp.device->node->identity().token);
}

void apply_attributes(Qp& qp, const ibv_qp_attr& changes, int mask) {
  ibv_qp_attr& attr = qp.handle->attr;
  copy_attributes(attr, changes, mask);
  qp.peer_number = attr.dest_qp_num;
  qp.peer_reachable = route_of(attr.ah_attr).reachable;
  // With no responder resources, a QP can answer neither READs nor atomics.
  qp.responder.access =
      attr.qp_access_flags &
      (attr.max_dest_rd_atomic != 0 ? kRemoteAccess : uint32_t{IBV_ACCESS_REMOTE_WRITE});
}

/// On iWARP a bare request for SQD is how librdmacm disconnects.
bool disconnects(const Qp& qp, ibv_qp_state to, int mask) {
  return to == IBV_QPS_SQD && mask == IBV_QP_STATE && qp.type == IBV_QPT_RC && qp.handle->iwarp;
}

int disconnect(Qp& qp) {
  if (qp.current_state() == IBV_QPS_RESET) return EINVAL;
  fail_by_request(qp);
  qp.disconnected = qp.device->defects.disconnect_jams_queues;
  return 0;
}

void start_draining(Qp& qp, bool announce) {
  Requester& requester = qp.requester;
  requester.draining = true;
  requester.announce_drained = announce;
  requester.drain_end = requester.next + (requester.offset != 0 ? 1 : 0);
}

int transition(Qp& qp, const ibv_qp_attr& attr, int mask, Link* link) {
  const ibv_qp_state from = qp.current_state();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attr.qp_state : from;
  if (disconnects(qp, to, mask)) return disconnect(qp);
  if (!is_allowed(qp.type, from, to, mask) ||
      ((mask & IBV_QP_CUR_STATE) != 0 && attr.cur_qp_state != from)) {
    return EINVAL;
  }
  if ((mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)) != 0) return EOPNOTSUPP;
  if (to == IBV_QPS_RESET) {
    reset(qp);
  } else if (to == IBV_QPS_ERR) {
    fail_by_request(qp);
  } else {
    apply_attributes(qp, attr, mask);
    if (to == IBV_QPS_RTR) qp.requester.link = link;
    if (to == IBV_QPS_RTR || (mask & (IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC)) != 0) {
      renew_grant(qp);
    }
    if (from == IBV_QPS_SQE) resume_after_send_error(qp);
    if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
      start_draining(qp, (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 && attr.en_sqd_async_notify != 0);
    }
    qp.state.store(to, std::memory_order_relaxed);
  }
  return 0;
}

int modify_qp(ibv_qp* base, ibv_qp_attr* attr, int mask) {
  Qp& qp = Qp::of(base);
  Device& device = *qp.device;
  if (device.inherited) return fail_with<int>(EIO);
  if (!has_valid_values(*attr, mask)) return fail_with<int>(EINVAL);
  device.progress();  // What arrived before the transition is judged by the old state.
  Result<Link*> link = nullptr;
  if ((mask & IBV_QP_DEST_QPN) != 0) link = device.links.connect(attr->dest_qp_num >> kQpIndexBits);
  if (!link) return fail_with<int>(link.error());

  const std::lock_guard control(device.control);
  const std::lock_guard sends(qp.requester.lock);
  {
    const std::lock_guard receives(qp.responder.lock);
    if (const int error = transition(qp, *attr, mask, *link)) return fail_with<int>(error);
  }
  if ((mask & IBV_QP_STATE) != 0) std::atomic_ref(base->state) = attr->qp_state;
  pump(qp);
  return 0;
}

int query_qp(ibv_qp* base, ibv_qp_attr* attr, int mask, ibv_qp_init_attr* init) {
  Qp& qp = Qp::of(base);
  if (qp.device->inherited) return fail_with<int>(EIO);
  qp.device->progress();
  const std::lock_guard lock(qp.requester.lock);
  *attr = qp.handle->attr;
  attr->qp_state = attr->cur_qp_state =
      qp.device->defects.query_answers_reset ? IBV_QPS_RESET : qp.current_state();
  attr->sq_draining = attr->qp_state == IBV_QPS_SQD && qp.requester.draining;
  *init = {base->qp_context, base->send_cq, base->recv_cq,          base->srq,
           attr->cap,        qp.type,       qp.requester.signal_all};
  if ((mask & IBV_QP_STATE) != 0) std::atomic_ref(base->state) = attr->qp_state;
  return 0;
}

template <class Entry>
void empty(WorkQueue<Entry>& queue) {
  queue.done = queue.flush_end = queue.posted;
  queue.freed.store(queue.posted, std::memory_order_release);
}

}  // namespace

void withdraw_grant(Qp& qp) {
  if (qp.grant == nullptr) return;
  std::exchange(qp.grant, nullptr)->withdraw();
  qp.device->copier.wait_out(qp.granted_to->peer);
}

void reset(Qp& qp) {
  Requester& requester = qp.requester;
  Responder& responder = qp.responder;
  qp.state.store(IBV_QPS_RESET, std::memory_order_relaxed);
  withdraw_grant(qp);
  abandon_packets(qp);
  if (requester.queue.used() != 0) requester.cq->purge(qp.number);
  if (responder.queue.used() != 0) responder.cq->purge(qp.number);
  if (responder.srq != nullptr && !responder.queue.empty()) ++responder.srq->queue.freed;
  empty(requester.queue);
  empty(responder.queue);
  resume_after_send_error(qp);
  requester.reported = requester.queue.posted;
  requester.jammed = requester.draining = qp.disconnected = qp.flush_withheld = false;
  requester.link = nullptr;
  responder.in_order = responder.established = responder.flushed = false;
  responder.received = 0;
  responder.hold_until = responder.stop_at = {};
  qp.handle->attr = {.cap = qp.handle->attr.cap};
}

void add_qp_state_verbs(Verbs& verbs) {
  verbs.modify_qp = modify_qp;
  verbs.query_qp = query_qp;
}

}  // namespace tailrace::nic
