#include "check/requests.h"

#include <fmt/format.h>

#include "check/lifetimes.h"
#include "check/memory.h"
#include "check/queues.h"
#include "flush/generated.h"
#include "interpose/tap.h"

namespace tailrace::check {
namespace {

Request request_of(const BatchedSend& send) {
  return {send.wr_id, send.opcode, (send.flags & IBV_SEND_SIGNALED) != 0, send.sges};
}
Request request_of(const ibv_send_wr& send) {
  const int buffers = (send.send_flags & IBV_SEND_INLINE) != 0 ? 0 : std::max(send.num_sge, 0);
  return request_of(
      {send.wr_id, send.opcode, send.send_flags, {send.sg_list, send.sg_list + buffers}});
}
Request request_of(const ibv_recv_wr& receive) {
  return {.wr_id = receive.wr_id,
          .buffers = {receive.sg_list, receive.sg_list + std::max(receive.num_sge, 0)}};
}

/// Where a post goes. The queue is null for objects that a vendor's library made.
struct Destination {
  WorkQueue* queue = nullptr;
  Qp* sender = nullptr;
  ibv_cq* cq = nullptr;
};

Destination destination_of(ibv_qp* real, const ibv_send_wr*) {
  Qp* qp = lookup(model().qps, real);
  return qp != nullptr ? Destination{&qp->sends, qp, qp->send_cq} : Destination{};
}
Destination destination_of(ibv_qp* real, const ibv_recv_wr*) {
  Qp* qp = lookup(model().qps, real);
  return qp != nullptr ? Destination{&qp->receives, nullptr, qp->recv_cq} : Destination{};
}
Destination destination_of(ibv_srq* real, const ibv_recv_wr*) {
  return {lookup(model().srqs, real)};
}

const char* verb_of(ibv_qp*, const ibv_send_wr*) { return "ibv_post_send"; }
const char* verb_of(ibv_qp*, const ibv_recv_wr*) { return "ibv_post_recv"; }
const char* verb_of(ibv_srq*, const ibv_recv_wr*) { return "ibv_post_srq_recv"; }

void check_keys(ibv_device* device, const Request& request) {
  for (const ibv_sge& buffer : request.buffers) {
    const Stack* deregistered = lookup(model().dead_keys, {device, buffer.lkey});
    if (deregistered == nullptr || buffer.length == 0) continue;
    report({Kind::kUseAfterDestroy,
            "a request is posted with the key of a deregistered memory region", request.posted,
            "deregistered", *deregistered});
  }
}

/// Filling the queue is no mistake in a program that has no more to send.
void check_room(const Qp& qp, const Stack& here) {
  if (qp.has_failed() || qp.sends.requests().empty() || !qp.sends.full_of_unsignaled()) return;
  report({Kind::kUnsignaledFull,
          fmt::format("the {} queue is full of unsignaled requests, so no completion will ever "
                      "make room for this one",
                      qp.sends.name()),
          here, "the oldest was posted", qp.sends.requests().front().posted});
}

/// Enters the requests before they are posted, since another thread may poll them at once. `post`
/// returns its error and how many were accepted.
template <class Queue, class Tag, class Post>
int record_and_post(Queue* real, const Tag* tag, std::vector<Request> requests, Post post) {
  const Stack here = Stack::here();
  uint64_t last = 0;
  if (const Locked locked; WorkQueue* queue = destination_of(real, tag).queue) {
    const Destination to = destination_of(real, tag);
    if (Cq* cq = lookup(locked->cqs, to.cq)) cq->last_post = here;
    for (Request& request : requests) {
      request.posted = here;
      request.signaled |= to.sender != nullptr && to.sender->signals_all;
      check_keys(real->context->device, request);
      if (to.sender != nullptr) check_room(*to.sender, here);
      last = queue->add(std::move(request));
    }
  }
  const auto [error, accepted] = post();

  if (const Locked locked; error != 0 && last != 0) {
    WorkQueue* queue = destination_of(real, tag).queue;
    if (queue != nullptr) queue->withdraw(last + 1 - requests.size() + accepted, last);
  }
  return error;
}

/// An error completion has no opcode, so where both queues share the CQ its id must tell.
WorkQueue* queue_of(Qp& qp, const ibv_cq* cq, const ibv_wc& completion) {
  WorkQueue* receives = qp.srq != nullptr ? lookup(model().srqs, qp.srq) : &qp.receives;
  if (receives == nullptr || cq != qp.recv_cq) return &qp.sends;
  if (cq != qp.send_cq) return receives;
  if (completion.status == IBV_WC_SUCCESS)
    return (completion.opcode & IBV_WC_RECV) != 0 ? receives : &qp.sends;
  if (qp.sends.is_next(completion.wr_id)) return &qp.sends;
  return receives->holds(completion.wr_id) ? receives : &qp.sends;
}

struct Requests : QueueHooks {
  static int refusal(const char* verb, std::initializer_list<const void*> objects) {
    for (const void* object : objects) {
      if (is_used_after_destroy(object, verb)) return EINVAL;
    }
    return 0;
  }

  static void opened(ibv_context*) { intercept_munmap(); }
  static int admit_cq(ibv_context* context, ibv_comp_channel* channel) {
    return refusal("ibv_create_cq", {context, channel});
  }
  static int admit_srq(ibv_context* context, ibv_pd* pd) {
    return refusal("ibv_create_srq", {context, pd});
  }
  static int admit_qp(ibv_context* context, const ibv_qp_init_attr_ex& init) {
    return refusal("ibv_create_qp", {context, init.pd, init.send_cq, init.recv_cq, init.srq});
  }

  template <class Queue, class Work, class Below>
  static int post(Queue* real, Work* list, Work** bad, Below below) {
    std::vector<Request> requests;
    int error = refusal(verb_of(real, list), {real});
    for (const Work* work = list; work != nullptr && error == 0; work = work->next) {
      requests.push_back(request_of(*work));
      if constexpr (std::is_same_v<Work, ibv_send_wr>) {
        if (real->qp_type == IBV_QPT_UD) error = refusal("ibv_post_send", {work->wr.ud.ah});
      }
    }
    if (error != 0) return *bad = list, fail_with<int>(error);
    return record_and_post(real, list, std::move(requests), [&] {
      const int result = below(list, bad);
      size_t accepted = 0;
      for (const Work* work = list;
           result != 0 && bad != nullptr && *bad != nullptr && work != nullptr && work != *bad;
           work = work->next)
        ++accepted;
      return std::pair(result, accepted);
    });
  }

  template <class Below>
  static int post_batch(ibv_qp* qp, std::span<const BatchedSend> sends, Below below) {
    std::vector<Request> requests;
    for (const BatchedSend& send : sends) requests.push_back(request_of(send));
    return record_and_post(qp, static_cast<const ibv_send_wr*>(nullptr), std::move(requests),
                           [&] { return std::pair(below(), size_t{0}); });
  }

  template <class Below>
  static int bind(ibv_qp* qp, const ibv_mw_bind& request, Below below) {
    if (const int error = refusal("ibv_bind_mw", {qp, request.bind_info.mr})) return error;
    const BatchedSend send{request.wr_id, IBV_WR_BIND_MW, request.send_flags};
    return post_batch(qp, {&send, 1}, below);
  }

  static BatchPlan plan_batch(ibv_qp* qp) { return {refusal("ibv_wr_start", {qp}) != 0, EINVAL}; }
  static int admit_poll(ibv_cq* cq) { return refusal("a poll", {cq}); }

  static int admit_arming(ibv_cq* real, bool solicited_only) {
    const Locked locked;
    if (const Cq* cq = lookup(locked->cqs, real); cq != nullptr && cq->record) {
      cq->record->arming = solicited_only ? Arming::kSolicited : Arming::kAny;
    }
    return refusal("ibv_req_notify_cq", {real});
  }

  static bool filter(ibv_cq* real, ibv_wc& completion) {
    const Locked locked;
    Cq* cq = lookup(locked->cqs, real);
    Qp** found = cq != nullptr ? lookup(cq->qps, completion.qp_num) : nullptr;
    if (found == nullptr) return true;
    Qp& qp = **found;
    WorkQueue& queue = *queue_of(qp, real, completion);
    // On the other transports a send error stops only the send queue.
    const bool fatal = qp.real->qp_type == IBV_QPT_RC ||
                       (&queue != &qp.sends && completion.status == IBV_WC_WR_FLUSH_ERR);
    if (completion.status != IBV_WC_SUCCESS && fatal && !qp.failed)
      note_state(qp, IBV_QPS_ERR, "error completion");
    const Stack posted = queue.complete(completion);
    if (is_generated(completion) && checking()) {
      report({Kind::kNeededGuard,
              fmt::format("the flush of {} {:#x} came from the guard; without it this device may "
                          "never return the request",
                          queue.name(), completion.wr_id),
              Stack::here(), "posted", posted});
    }
    return true;
  }
};

}  // namespace

Verbs follow_requests(const Verbs& below) { return follow_queues(Tap<Requests>::wrap(below)); }

}  // namespace tailrace::check
