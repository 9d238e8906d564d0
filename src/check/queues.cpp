#include "check/queues.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "check/lifetimes.h"
#include "interpose/iwarp.h"
#include "interpose/names.h"
#include "trace/trace.h"

namespace tailrace::check {
namespace {

Verbs followed;

void publish(Qp& qp, const ibv_qp_cap& depth) {
  const Cq* send_cq = lookup(model().cqs, qp.send_cq);
  const Cq* recv_cq = lookup(model().cqs, qp.recv_cq);
  if (send_cq == nullptr || recv_cq == nullptr) return;
  qp.record = publish_qp(qp.real->context->device->name, std::bit_ceil(depth.max_send_wr + 1),
                         std::bit_ceil(depth.max_recv_wr + 1));
  QpRecord& record = *qp.record;
  record.qp_num = qp.real->qp_num;
  record.send_cq = send_cq->record->id;
  record.receive_cq = recv_cq->record->id;
  record.type = qp.real->qp_type;
  record.has_srq = qp.srq != nullptr;
  qp.sends.mirror_to(record.send, record.send_requests());
  qp.receives.mirror_to(record.receive, record.receive_requests());
}

void abandon_requests(Qp& qp, const char* deed) {
  const size_t sends = qp.sends.requests().size();
  const size_t receives = qp.receives.requests().size();
  if (sends + receives > 0) {
    report({Kind::kAbandonedRequests,
            fmt::format("QP {} is {} with requests outstanding (sends: {}, receives: {})",
                        qp.real->qp_num, deed, sends, receives),
            Stack::here(), "the oldest was posted",
            (sends > 0 ? qp.sends : qp.receives).requests().front().posted});
  }
  qp.sends.abandon();
  qp.receives.abandon();
}

int modify_qp(ibv_qp* real, ibv_qp_attr* attr, int mask) {
  if ((mask & IBV_QP_DEST_QPN) != 0) {  // First, since the peer may be sending already.
    const Stack here = Stack::here();
    if (const Locked locked; Qp* qp = lookup(locked->qps, real)) qp->connected = here;
  }
  if (const int error = followed.modify_qp(real, attr, mask)) return error;
  const Locked locked;
  Qp* qp = lookup(locked->qps, real);
  if (qp == nullptr || (mask & IBV_QP_STATE) == 0) return 0;
  if (attr->qp_state == IBV_QPS_RESET) abandon_requests(*qp, "reset");
  const bool disconnects = attr->qp_state == IBV_QPS_SQD && qp->iwarp;
  note_state(*qp, disconnects ? IBV_QPS_ERR : attr->qp_state, "ibv_modify_qp");
  return 0;
}

int destroy_qp(ibv_qp* real) {
  if (const Locked locked; Qp* qp = lookup(locked->qps, real)) {
    abandon_requests(*qp, "destroyed");
    trace::instant("state", fmt::format("QP {} destroyed", real->qp_num));
    for (ibv_cq* attached : {qp->send_cq, qp->recv_cq}) {
      if (Cq* cq = lookup(locked->cqs, attached)) cq->qps.erase(real->qp_num);
    }
    locked->qps.erase(real);
  }
  return followed.destroy_qp(real);
}

int destroy_cq(ibv_cq* real) {
  if (const Locked locked; const Cq* cq = lookup(locked->cqs, real)) {
    if (cq->qps.empty()) locked->cqs.erase(real);
  }
  return followed.destroy_cq(real);
}

int destroy_srq(ibv_srq* real) {
  if (const Locked locked; WorkQueue* queue = lookup(locked->srqs, real)) {
    if (std::none_of(locked->qps.begin(), locked->qps.end(),
                     [=](const auto& qp) { return qp.second.srq == real; })) {
      queue->abandon();
      locked->srqs.erase(real);
    }
  }
  return followed.destroy_srq(real);
}

}  // namespace

void note_state(Qp& qp, ibv_qp_state state, const char* cause) {
  qp.failed = state == IBV_QPS_ERR;
  if (qp.record) qp.record->state = state;
  if (!trace::enabled()) return;
  trace::instant("state",
                 fmt::format("QP {} {}", qp.real->qp_num, names::word(names::kStates, state)),
                 fmt::format(R"("cause":"{}")", cause));
}

void QueueHooks::created_cq(ibv_cq* real) {
  note_created(real, "CQ");
  const Locked locked;
  Cq& cq = locked->cqs[real] = {};
  if (locked->publishes) cq.record = publish_cq(real->cqe, real->channel != nullptr);
}

void QueueHooks::created_srq(ibv_srq* real) {
  note_created(real, "SRQ");
  ibv_srq_attr attr{.max_wr = UINT16_MAX};
  followed.query_srq(real, &attr);
  const Locked locked;
  static unsigned made = 0;
  locked->srqs.insert_or_assign(
      real, WorkQueue(fmt::format("SRQ {} receive", ++made), false, attr.max_wr));
}

void QueueHooks::created_qp(ibv_qp* real, const ibv_qp_init_attr_ex& init) {
  note_created(real, "QP");
  const Locked locked;
  Qp fresh{real,
           init.send_cq,
           init.recv_cq,
           init.srq,
           init.sq_sig_all != 0,
           {fmt::format("QP {} send", real->qp_num), true, init.cap.max_send_wr},
           {fmt::format("QP {} receive", real->qp_num), false, init.cap.max_recv_wr},
           is_iwarp(*real->context->device)};
  Qp& qp = locked->qps.insert_or_assign(real, std::move(fresh)).first->second;
  for (ibv_cq* attached : {init.send_cq, init.recv_cq}) {
    if (Cq* cq = lookup(locked->cqs, attached)) cq->qps[real->qp_num] = &qp;
  }
  if (locked->publishes) publish(qp, init.cap);
}

void QueueHooks::closing(ibv_context* context) {
  const Locked locked;
  const auto is_its = [=](const auto& entry) { return entry.first->context == context; };
  std::erase_if(locked->qps, is_its);
  std::erase_if(locked->cqs, is_its);
  std::erase_if(locked->srqs, is_its);
}

Verbs follow_queues(const Verbs& below) {
  Verbs verbs = followed = below;
  verbs.modify_qp = modify_qp;
  verbs.destroy_qp = destroy_qp;
  verbs.destroy_cq = destroy_cq;
  verbs.destroy_srq = destroy_srq;
  return verbs;
}

}  // namespace tailrace::check
