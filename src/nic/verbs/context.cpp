// Opening and closing the device, protection domains and asynchronous events.

#include <fcntl.h>

#include "base/thread.h"
#include "nic/core/device.h"
#include "nic/verbs/handles.h"

namespace tailrace::nic {
namespace {

constinit Quota pd_quota;
constinit std::atomic<uint32_t> last_pd_handle = 0;

ibv_context* open_device(ibv_device* device) {
  auto context = std::make_unique<Context>();
  if (const int error = context->events.open()) return fail_with<ibv_context*>(error);
  context->command.reset(Descriptor(open("/", O_PATH | O_CLOEXEC)));
  if (context->command.number() < 0) return nullptr;
  const auto shared = Nic::of(device).open();
  if (!shared) return fail_with<ibv_context*>(shared.error());
  context->device = *shared;
  context->sz = sizeof(verbs_context);
  context->context = {.device = device,
                      .cmd_fd = context->command.number(),
                      .async_fd = context->events.fd(),
                      .num_comp_vectors = kCompletionVectors,
                      .abi_compat = __VERBS_ABI_IS_EXTENDED};
  for (const auto add : {add_query_ops, add_window_ops, add_cq_ops, add_cq_ex_ops, add_srq_ops,
                         add_qp_ops, add_post_ops}) {
    add(*context);
  }
  return &context.release()->context;
}

int close_device(ibv_context* handle) {
  const ErrnoKeeper keeper;
  const NoCancel no_cancel;
  Context* context = &Context::of(handle);
  Device* device = context->device;
  if (device->inherited) {
    context->events.part_from_parent();
  } else {
    device->release(handle);
    context->nic().close();
  }
  delete context;
  return 0;
}

ibv_pd* alloc_pd(ibv_context* context) {
  auto pd = std::make_unique<Pd>();
  if (!pd_quota.take()) return fail_with<ibv_pd*>(ENOMEM);
  pd->context = context;
  pd->handle = ++last_pd_handle;
  return pd.release();
}

int dealloc_pd(ibv_pd* pd) {
  if (Pd::of(pd).users != 0) return fail_with<int>(EBUSY);
  delete &Pd::of(pd);
  pd_quota.give_back();
  return 0;
}

int get_async_event(ibv_context* handle, ibv_async_event* event) {
  Context& context = Context::of(handle);
  if (const auto device = context.current_device(); !device) {
    errno = device.error();
    return -1;
  }
  return context.events.take(*event) ? 0 : -1;
}

void ack_async_event(ibv_async_event* event) {
  switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
      return acknowledge(*event->element.cq, event->element.cq->async_events_completed, 1);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return acknowledge(*event->element.srq, event->element.srq->events_completed, 1);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return acknowledge(*event->element.qp, event->element.qp->events_completed, 1);
    default:
      return;
  }
}

}  // namespace

Result<Device*> Context::current_device() {
  Device* known = device;
  if (!known->inherited) return known;
  static constinit std::mutex parting;
  const std::lock_guard lock(parting);
  if (known = device; !known->inherited) return known;
  return nic().open().map([this](Device* own) {
    events.part_from_parent();
    return device = own;
  });
}

bool Quota::take() {
  if (++count_ <= kMaxObjects) return true;
  --count_;
  return false;
}

void add_context_verbs(Verbs& verbs) {
  verbs.open_device = open_device;
  verbs.close_device = close_device;
  verbs.alloc_pd = alloc_pd;
  verbs.dealloc_pd = dealloc_pd;
  verbs.get_async_event = get_async_event;
  verbs.ack_async_event = ack_async_event;
}

}  // namespace tailrace::nic
