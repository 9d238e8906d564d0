// Creating, changing and destroying CQs and QPs.

#include <cstdlib>

#include "base/fork.h"
#include "base/log.h"
#include "base/thread.h"
#include "guard/context.h"
#include "guard/hooks.h"
#include "interpose/nesting.h"

namespace tailrace::guard {
namespace {

constexpr uint64_t kGuardableWcFlags = IBV_WC_STANDARD_FLAGS | Cq::kExtraFields;

using Creating = Nesting<Context>;

void warn_of_unguarded(const ibv_qp& qp, const char* reason) {
  static std::atomic<bool> warned = false;
  if (warned.exchange(true)) return;
  log("QP {} on {} works as the device has it, unguarded, because {}; others like it will too",
      qp.qp_num, qp.context->device->name, reason);
}

template <class Real, class Guarded>
Real* leave_unguarded(Registry<Real, Guarded>& registry, Real* real) {
  const std::lock_guard lock(objects_mutex);
  if (real != nullptr) registry.add(real, nullptr);
  return real;
}

/// Destroys an object that async events can name.
template <class Real, class Destroy>
int destroy_element(Real* real, Destroy destroy) {
  Context* context = contexts.find(real->context);
  if (context == nullptr) return destroy(real);
  const NoCancel no_cancel;
  return context->events().destroy(real, [&] { return destroy(real); });
}

int destroy_cq(ibv_cq* real) {
  Cq* cq = cqs.find(real);
  if (cq != nullptr && cq->in_use()) return fail_with<int>(EBUSY);
  return destroy_element(real, [cq](ibv_cq* doomed) {
    Context* context = contexts.find(doomed->context);
    // The field is left alone where the channel is the program's: a last acknowledgement reads it.
    const bool hidden = cq != nullptr && cq->hides_channel();
    if (hidden) doomed->channel = cq->channel()->real();
    Channel* channel = doomed->channel != nullptr ? channels.find(doomed->channel) : nullptr;
    const auto destroy = [doomed] { return below.destroy_cq(doomed); };
    const int error = channel != nullptr ? channel->unsubscribe(doomed, destroy) : destroy();
    if (error != 0 && hidden) doomed->channel = nullptr;
    if (error == 0 && cq != nullptr) context->remove(*cq);
    return error;
  });
}

// A program may promise the provider that one thread alone uses some objects, and the provider
// then takes no lock on them. Where the worker has to read CQs, the promise is not passed on. A
// trusted driver gets it, and the worker keeps away.

bool keeps_promises(const Context& context) { return context.scheduler().policy().trusted; }

ibv_pd* alloc_parent_domain(ibv_context* device, ibv_parent_domain_init_attr* init) {
  Context& context = *contexts.find(device);
  ibv_td* const domain = init->td;
  if (!keeps_promises(context)) init->td = nullptr;
  if (init->td != nullptr) context.has_thread_domain = true;
  ibv_pd* made = context.provider().extended.alloc_parent_domain(device, init);
  init->td = domain;
  return made;
}

bool is_single_threaded(const ibv_cq_init_attr_ex& init) {
  return (init.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 &&
         (init.flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0;
}

bool takes_no_lock(const Context& context, const ibv_cq_init_attr_ex* init) {
  const char* all = getenv("MLX5_SINGLE_THREADED");
  if (all != nullptr && all == std::string_view("1") && context.driver().name == "mlx5")
    return true;
  return init != nullptr && keeps_promises(context) &&
         (is_single_threaded(*init) ||
          ((init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0 && context.has_thread_domain));
}

/// `init` is null for a CQ that is not extended.
ibv_cq* guard_cq(Context& context, ibv_cq* real, const ibv_cq_init_attr_ex* init) {
  if (real == nullptr) return nullptr;
  const int error = c_boundary([&] {
    auto cq = std::make_unique<Cq>(context, real);
    if (takes_no_lock(context, init)) cq->engine().confine();
    if (init != nullptr) cq->extend(init->wc_flags);
    const bool hides_channel = cq->hides_channel();
    context.add(std::move(cq));
    if (hides_channel) real->channel = nullptr;  // Programs destroy what they find there.
    return 0;
  });
  if (error == 0) return real;
  destroy_cq(leave_unguarded(cqs, real));
  return fail_with<ibv_cq*>(error);
}

ibv_cq* create_cq(ibv_context* device, int entries, void* cq_context, ibv_comp_channel* channel,
                  int vector) {
  Context* context = contexts.find(device);
  if (context != nullptr) channel = context->channel_for_cq(channel);
  ibv_cq* real = Creating::around(
      [&] { return below.create_cq(device, entries, cq_context, channel, vector); });
  return context != nullptr ? guard_cq(*context, real, nullptr) : real;
}

ibv_cq_ex* create_cq_ex(ibv_context* device, ibv_cq_init_attr_ex* init) {
  const NoFork no_fork;  // An inline verb does not pass through the shim.
  Context& context = *contexts.find(device);
  if (Creating::inside()) return context.provider().extended.create_cq_ex(device, init);
  const bool guardable = (init->wc_flags & ~kGuardableWcFlags) == 0;
  const uint64_t asked = init->wc_flags;
  ibv_comp_channel* const chosen = init->channel;
  if (guardable) init->channel = context.channel_for_cq(chosen);
  // Completions are matched by QP number. Without extra fields ibv_poll_cq fetches it anyway.
  if (guardable && (asked & Cq::kExtraFields) != 0) init->wc_flags |= IBV_WC_EX_WITH_QP_NUM;
  const bool withheld = is_single_threaded(*init) && !keeps_promises(context);
  if (withheld) init->flags &= ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
  ibv_cq* real = ibv_cq_ex_to_cq(context.provider().extended.create_cq_ex(device, init));
  if (withheld) init->flags |= IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
  init->wc_flags = asked;
  init->channel = chosen;
  return reinterpret_cast<ibv_cq_ex*>(c_boundary(
      [&] { return guardable ? guard_cq(context, real, init) : leave_unguarded(cqs, real); }));
}

int resize_cq(ibv_cq* real, int entries) {
  Cq* cq = cqs.find(real);
  return cq != nullptr ? cq->resize(entries) : below.resize_cq(real, entries);
}

ibv_qp* guard_qp(Context& context, ibv_qp* real, const ibv_qp_init_attr_ex& init) {
  if (real == nullptr) return nullptr;
  if (const char* obstacle = Qp::obstacle(init)) {
    warn_of_unguarded(*real, obstacle);
    return leave_unguarded(qps, real);
  }
  const int error = c_boundary([&] {
    if (const int no_worker = context.ensure_worker(); no_worker != 0) return no_worker;
    context.add(std::make_unique<Qp>(context, real, init));
    return 0;
  });
  if (error == 0) return real;
  below.destroy_qp(real);
  return fail_with<ibv_qp*>(error);
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* init) {
  ibv_qp* real = Creating::around([&] { return below.create_qp(pd, init); });
  Context* context = contexts.find(pd->context);
  return context != nullptr ? guard_qp(*context, real, widen(*init, pd)) : real;
}

ibv_qp* create_qp_ex(ibv_context* device, ibv_qp_init_attr_ex* init) {
  const NoFork no_fork;
  Context& context = *contexts.find(device);
  ibv_qp* real = context.provider().extended.create_qp_ex(device, init);
  return Creating::inside() ? real : guard_qp(context, real, *init);
}

int modify_qp(ibv_qp* real, ibv_qp_attr* attr, int mask) {
  if (Qp* qp = qps.find(real)) return qp->modify(attr, mask);
  if (contexts.find(real->context) != nullptr)
    warn_of_unguarded(*real, "a vendor's library made it");
  return below.modify_qp(real, attr, mask);
}

int query_qp(ibv_qp* real, ibv_qp_attr* attr, int mask, ibv_qp_init_attr* init) {
  Qp* qp = qps.find(real);
  return qp != nullptr ? qp->query(attr, mask, init) : below.query_qp(real, attr, mask, init);
}

int destroy_qp(ibv_qp* real) {
  Qp* qp = qps.find(real);
  if (qp == nullptr) return destroy_element(real, below.destroy_qp);
  return destroy_element(real, [qp](ibv_qp* /*real*/) {
    const int error = qp->destroy();
    if (error == 0) qp->context().remove(*qp);
    return error;
  });
}

int destroy_wq(ibv_wq* wq) {
  return c_boundary([wq] {
    return destroy_element(wq, contexts.find(wq->context)->provider().extended.destroy_wq);
  });
}

}  // namespace

void hook_object_verbs(Verbs& verbs) {
  patch(verbs.create_cq, create_cq);
  patch(verbs.resize_cq, resize_cq);
  patch(verbs.destroy_cq, destroy_cq);
  patch(verbs.create_qp, create_qp);
  patch(verbs.modify_qp, modify_qp);
  patch(verbs.query_qp, query_qp);
  patch(verbs.destroy_qp, destroy_qp);
  patch(verbs.destroy_srq, [](ibv_srq* srq) { return destroy_element(srq, below.destroy_srq); });
}

void hook_extended_creation(ibv_context& real, Context& context) {
  ContextSlots& provider = context.provider();
  provider.patch_extended(real, &verbs_context::create_cq_ex, create_cq_ex);
  provider.patch_extended(real, &verbs_context::create_qp_ex, create_qp_ex);
  provider.patch_extended(real, &verbs_context::destroy_wq, destroy_wq);
  provider.patch_extended(real, &verbs_context::alloc_parent_domain, alloc_parent_domain);
}

}  // namespace tailrace::guard
