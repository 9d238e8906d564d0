// Queue pairs.

#include "guard/interpose/slots.h"
#include "lab/nic/core/device.h"
#include "lab/nic/verbs/handles.h"

namespace tailrace::nic {
namespace {

/// A flag of ibv_qp_create_send_ops_flags is the bit of its opcode, but for the newest.
uint64_t send_ops_of(uint32_t opcodes) {
  constexpr uint32_t kNewest = 1 << kWrFlush | 1 << kWrAtomicWrite;
  return (opcodes & ~kNewest) | ((opcodes & kNewest) != 0 ? kWithFlush | kWithAtomicWrite : 0);
}

bool is_supported(const ibv_qp_init_attr_ex& init, const Identity& nic) {
  const auto has = [&](uint32_t field) { return (init.comp_mask & field) != 0; };
  const uint32_t opcodes = opcodes_of(nic, init.qp_type);
  return opcodes != 0 &&
         !has(~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) &&
         (!has(IBV_QP_INIT_ATTR_CREATE_FLAGS) || init.create_flags == 0) &&
         (!has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
          (init.send_ops_flags & ~send_ops_of(opcodes)) == 0);
}

bool is_valid(const ibv_qp_init_attr_ex& init, ibv_context* context, const Device* device) {
  const auto usable = [&](ibv_cq* cq) {
    return is_issued(cq, context) && &CqHandle::of(cq).cq.device == device &&
           !CqHandle::of(cq).cq.overrun();
  };
  const ibv_qp_cap& cap = init.cap;
  const Limits& limits = device->identity.limits;
  const bool receives_fit =
      init.srq != nullptr
          ? is_issued(init.srq, context) && SrqHandle::of(init.srq).srq.device == device
          : cap.max_recv_wr <= limits.max_qp_wr && cap.max_recv_sge <= limits.max_sge;
  return (init.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 && is_issued(init.pd, context) &&
         usable(init.send_cq) && usable(init.recv_cq) && receives_fit &&
         cap.max_send_wr <= limits.max_qp_wr && cap.max_send_sge <= limits.max_sge &&
         cap.max_inline_data <= limits.max_inline_data;
}

ibv_qp_cap granted_capacity(const ibv_qp_init_attr_ex& init) {
  ibv_qp_cap cap = init.cap;
  if (init.srq != nullptr) cap.max_recv_wr = cap.max_recv_sge = 0;
  if (process.options->worst_case) return cap;
  cap.max_send_sge = std::max(cap.max_send_sge, 1U);
  if (init.srq == nullptr) cap.max_recv_sge = std::max(cap.max_recv_sge, 1U);
  cap.max_inline_data = std::max<uint32_t>(cap.max_inline_data, cap.max_send_sge * sizeof(ibv_sge));
  cap.max_inline_data =
      std::min<uint64_t>(cap.max_inline_data, identity_of(init.pd->context).limits.max_inline_data);
  return cap;
}

std::unique_ptr<QpHandle> make_handle(const ibv_qp_init_attr_ex& init) {
  auto handle = std::make_unique<QpHandle>();
  handle->qp_base = {.context = init.pd->context,
                     .qp_context = init.qp_context,
                     .pd = init.pd,
                     .send_cq = init.send_cq,
                     .recv_cq = init.recv_cq,
                     .srq = init.srq,
                     .state = IBV_QPS_RESET,
                     .qp_type = init.qp_type};
  handle->extended = (init.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  if (handle->extended) add_builders(*handle);

  Context& owner = Context::of(init.pd->context);
  QpContext& context = handle->context;
  context.owner = init.pd->context;
  context.known_state = &handle->qp_base.state;
  context.iwarp = owner.nic().is_iwarp();
  context.attr.cap = granted_capacity(init);
  context.async_events = &owner.events;
  for (size_t i = 0; i < context.events.size(); ++i) {
    context.events[i].event = {.element = {.qp = &handle->qp_base},
                               .event_type = QpContext::kEventTypes[i]};
  }
  return handle;
}

void count_uses(const ibv_qp& qp, int change) {
  Pd::of(qp.pd).users += change;
  CqHandle::of(qp.send_cq).users += change;
  CqHandle::of(qp.recv_cq).users += change;
  if (qp.srq != nullptr) SrqHandle::of(qp.srq).users += change;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* init) {
  const auto device = Context::of(context).current_device();
  if (!device) return fail_with<ibv_qp*>(device.error());
  if (!is_supported(*init, (*device)->identity)) return fail_with<ibv_qp*>(EOPNOTSUPP);
  const auto is_forged = [](const auto* object) { return object != nullptr && !is_issued(object); };
  if (is_forged(init->send_cq) || is_forged(init->recv_cq) || is_forged(init->srq) ||
      ((init->comp_mask & IBV_QP_INIT_ATTR_PD) != 0 && is_forged(init->pd))) {
    return fail_with<ibv_qp*>(ENOENT);
  }
  if (!is_valid(*init, context, *device)) return fail_with<ibv_qp*>(EINVAL);
  auto handle = make_handle(*init);
  if (!Context::of(context).count(kQp)) return fail_with<ibv_qp*>(ENOMEM);
  handle->qp = c_boundary([&] {
    return install(**device, handle->context,
                   {.type = init->qp_type,
                    .pd = init->pd->handle,
                    .signal_all = init->sq_sig_all != 0,
                    .send_cq = &CqHandle::of(init->send_cq).cq,
                    .receive_cq = &CqHandle::of(init->recv_cq).cq,
                    .srq = init->srq != nullptr ? &SrqHandle::of(init->srq).srq : nullptr});
  });
  if (handle->qp == nullptr) {
    Context::of(context).uncount(kQp);
    return fail_with<ibv_qp*>(ENOMEM);
  }
  handle->qp_base.qp_num = handle->qp->number;
  handle->qp_base.handle = handle->qp->index;
  handle->issued.record(handle->qp_base);
  count_uses(handle->qp_base, +1);
  init->cap = handle->context.attr.cap;
  return &handle.release()->qp_base;
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* init) {
  ibv_qp_init_attr_ex extended = widen(*init, pd);
  ibv_qp* qp = create_qp_ex(pd->context, &extended);
  init->cap = extended.cap;
  return qp;
}

int destroy_qp(ibv_qp* base) {
  if (const int error = refusal_to_destroy(base)) return error;
  QpHandle& handle = QpHandle::of(base);
  Device& device = *handle.qp->device;
  if (device.inherited) {
    count_uses(*base, -1);
    Context::of(base->context).uncount(kQp);
    return 0;
  }
  if (handle.context.groups != 0) return fail_with<int>(EBUSY);
  device.transport->progress();  // Hardware would have acknowledged what has arrived.
  {
    const std::lock_guard control(device.control);
    uninstall(*handle.qp);
  }
  uint32_t delivered = 0;
  for (EventSource& source : handle.context.events) {
    delivered += Context::of(base->context).events.retire(source);
  }
  await_acks(*base, base->events_completed, delivered);
  count_uses(*base, -1);
  Context::of(base->context).uncount(kQp);
  delete &handle;
  return 0;
}

int modify_qp(ibv_qp* base, ibv_qp_attr* attr, int mask) {
  if (!is_issued(base)) return fail_with<int>(ENOENT);
  Qp& qp = qp_of(base);
  if (qp.device->inherited) return fail_with<int>(EIO);
  Share& share = *Context::of(base->context).share;
  share.notice_changes();
  if (qp.device->removed) return fail_with<int>(EIO);
  const Result<Route> route = (mask & IBV_QP_AV) != 0 ? share.find_route(attr->ah_attr) : Route{};
  if (!route) return fail_with<int>(route.error());
  if (route->multicast && qp.device->identity.on_wire) return fail_with<int>(EINVAL);
  if (const int error = modify(qp, *attr, mask, *route)) return fail_with<int>(error);
  if ((mask & IBV_QP_AV) != 0) judge_lid(base->context, attr->ah_attr);
  if ((mask & IBV_QP_TIMEOUT) != 0 && (mask & IBV_QP_RETRY_CNT) != 0) share.note_retries(*attr);
  return 0;
}

int query_qp(ibv_qp* base, ibv_qp_attr* attr, int mask, ibv_qp_init_attr* init) {
  if (!is_issued(base)) return fail_with<int>(ENOENT);
  Qp& qp = qp_of(base);
  if (qp.device->inherited || qp.device->removed) return fail_with<int>(EIO);
  qp.device->transport->progress();
  const std::lock_guard lock(qp.requester.lock);
  *attr = qp.context->attr;
  attr->qp_state = attr->cur_qp_state =
      qp.device->defects.query_answers_reset ? IBV_QPS_RESET : qp.current_state();
  attr->sq_draining = qp.is_draining();
  *init = {base->qp_context, base->send_cq, base->recv_cq,          base->srq,
           attr->cap,        qp.type,       qp.requester.signal_all};
  if ((mask & IBV_QP_STATE) != 0) std::atomic_ref(base->state) = attr->qp_state;
  return 0;
}

void lose_acknowledgements(ibv_qp* base, const std::function<void()>& done) {
  Qp& qp = qp_of(base);
  if (qp.device->inherited || qp.type != IBV_QPT_RC) return;
  {
    const std::lock_guard lock(qp.requester.lock);
    if (qp.requester.deaf_from || qp.current_state() != IBV_QPS_RTS) return;
    qp.requester.deaf_from = qp.requester.queue.posted;
  }
  done();
}

}  // namespace

void add_qp_verbs(Verbs& verbs) {
  verbs.lose_acknowledgements = lose_acknowledgements;
  verbs.create_qp = create_qp;
  verbs.modify_qp = modify_qp;
  verbs.query_qp = query_qp;
  verbs.destroy_qp = destroy_qp;
  verbs.qp_to_qp_ex = [](ibv_qp* qp) -> ibv_qp_ex* {
    return QpHandle::of(qp).extended ? &QpHandle::of(qp) : nullptr;
  };
  // Only the last byte is sure to land last.
  verbs.query_qp_data_in_order = [](ibv_qp*, ibv_wr_opcode, uint32_t) { return 0; };
}

void add_qp_ops(verbs_context& context) {
  context.create_qp_ex = [](ibv_context* self, ibv_qp_init_attr_ex* init) {
    return c_boundary([=] { return create_qp_ex(self, init); });
  };
}

}  // namespace tailrace::nic
