#include "rig/search/queues.h"

#include <fcntl.h>
#include <poll.h>
#include <tailrace/tailrace.h>

#include <algorithm>
#include <cstring>

#include "rig/search/calls.h"
#include "rig/search/features.h"
#include "rig/search/finding.h"
#include "rig/search/scheduler.h"

namespace tailrace::search {
namespace {

constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
constexpr int kCqDepth = 120;
constexpr int kSrqDepth = 15;
constexpr int kLongestList = 3;
constexpr uint32_t kKeyDamage = 0x5500;

void succeeds(int error, const char* verb) {
  if (error != 0) fail(fmt::format("transparent: {} fails", verb), strerror(std::abs(error)));
}

template <class Object>
Object* made(Object* object, const char* verb) {
  if (object == nullptr) succeeds(errno != 0 ? errno : EINVAL, verb);
  return object;
}

void check_post(int error, const Life* life) {
  if (error == 0) return;
  fail(life != nullptr && (life->failed || life->told_to_stop)
           ? "late-post: a post is refused"
           : "transparent: a post to a healthy queue is refused",
       strerror(std::abs(error)));
}

/// Opens a batch with the requests of a list.
ibv_qp_ex* build_batch(ibv_qp* qp, const ibv_send_wr* list) {
  ibv_qp_ex* batch = ibv_qp_to_qp_ex(qp);
  ibv_wr_start(batch);
  for (const ibv_send_wr* request = list; request != nullptr; request = request->next) {
    batch->wr_id = request->wr_id;
    batch->wr_flags = request->send_flags;
    const auto& [address, rkey] = request->wr.rdma;
    if (request->opcode == IBV_WR_SEND) ibv_wr_send(batch);
    if (request->opcode == IBV_WR_RDMA_WRITE) ibv_wr_rdma_write(batch, rkey, address);
    if (request->opcode == IBV_WR_RDMA_READ) ibv_wr_rdma_read(batch, rkey, address);
    ibv_wr_set_sge(batch, request->sg_list->lkey, request->sg_list->addr, request->sg_list->length);
    scheduler().step();
  }
  return batch;
}

[[noreturn]] void fail_poll(int cq, int error) {
  fail("transparent: a poll fails", fmt::format("CQ {} gives {}.", cq, error));
}

}  // namespace

Queues::Queues(ibv_device* device, const Program& program, Oracle& oracle)
    : program_(program), oracle_(oracle), qps_(program.qps.size()) {
  const InVerb verb(Verb::kCreate, nullptr);
  context_ = made(ibv_open_device(device), "ibv_open_device");
  fcntl(context_->async_fd, F_SETFL, O_NONBLOCK);
  pd_ = made(ibv_alloc_pd(context_), "ibv_alloc_pd");
  mr_ = made(ibv_reg_mr(pd_, &oracle.memory(), sizeof oracle.memory(), kAccess), "ibv_reg_mr");
  succeeds(ibv_query_gid(context_, 1, 0, &gid_), "ibv_query_gid");
  for (int i = 0; i < program.channels; ++i) {
    channels_.push_back(made(ibv_create_comp_channel(context_), "ibv_create_comp_channel"));
    fcntl(channels_.back()->fd, F_SETFL, O_NONBLOCK);
  }
  for (const CqPlan& plan : program.cqs) create_cq(plan);
  if (std::ranges::any_of(program.qps, &QpPlan::on_srq)) {
    ibv_srq_init_attr init{.attr = {.max_wr = kSrqDepth + 1, .max_sge = 1}};
    srq_ = made(ibv_create_srq(pd_, &init), "ibv_create_srq");
    srq_room_ = kSrqDepth;
  }
}

Queues::~Queues() {
  if (srq_ != nullptr) {
    const InVerb verb(Verb::kDestroy, srq_);
    succeeds(ibv_destroy_srq(srq_), "ibv_destroy_srq");
  }
  for (ibv_cq* cq : cqs_) {
    const InVerb verb(Verb::kDestroy, cq);
    succeeds(ibv_destroy_cq(cq), "ibv_destroy_cq");
  }
  for (ibv_comp_channel* channel : channels_) {
    succeeds(ibv_destroy_comp_channel(channel), "ibv_destroy_comp_channel");
  }
  succeeds(ibv_dereg_mr(mr_), "ibv_dereg_mr");
  succeeds(ibv_dealloc_pd(pd_), "ibv_dealloc_pd");
  succeeds(ibv_close_device(context_), "ibv_close_device");
}

void Queues::create_cq(const CqPlan& plan) {
  ibv_comp_channel* channel = plan.channel >= 0 ? channels_[plan.channel] : nullptr;
  if (!plan.extended) {
    cqs_.push_back(made(ibv_create_cq(context_, kCqDepth, nullptr, channel, 0), "ibv_create_cq"));
    return;
  }
  ibv_cq_init_attr_ex init{.cqe = kCqDepth,
                           .channel = channel,
                           .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM};
  if (plan.timestamps) init.wc_flags |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  cqs_.push_back(ibv_cq_ex_to_cq(made(ibv_create_cq_ex(context_, &init), "ibv_create_cq_ex")));
}

void Queues::create(int qp) {
  const QpPlan& plan = program_.qps[qp];
  const uint32_t depth = program_.queue_depth;
  ibv_qp_init_attr_ex init{.send_cq = cqs_[plan.send_cq],
                           .recv_cq = cqs_[plan.receive_cq],
                           .srq = plan.on_srq ? srq_ : nullptr,
                           .cap = {depth, plan.on_srq ? 0 : depth, 1, plan.on_srq ? 0U : 1U},
                           .qp_type = IBV_QPT_RC,
                           .sq_sig_all = plan.signal_all,
                           .comp_mask = IBV_QP_INIT_ATTR_PD,
                           .pd = pd_};
  if (plan.batches) {
    init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags =
        IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
  }
  const InVerb verb(Verb::kCreate, nullptr);
  ibv_qp* created = made(ibv_create_qp_ex(context_, &init), "ibv_create_qp");
  qps_[qp] = {.verbs = created};
}

void Queues::modify(int qp, ibv_qp_attr attr, int mask) {
  const InVerb verb(Verb::kModify, qps_[qp].verbs);
  succeeds(ibv_modify_qp(qps_[qp].verbs, &attr, IBV_QP_STATE | mask), "ibv_modify_qp");
}

/// A send to a peer that has gone fails after about 35 ms. One that finds no receive is tried again
/// every 41 ms, for ever.
void Queues::connect(int qp) {
  const QpPlan& plan = program_.qps[qp];
  Qp& own = qps_[qp];
  own.life = &oracle_.begin_life({qp, own.verbs->qp_num, plan.send_cq, plan.receive_cq});
  own.lives.push_back(own.life);
  ibv_qp_attr attr{.path_mtu = IBV_MTU_1024,
                   .dest_qp_num = qps_[plan.peer].verbs->qp_num,
                   .qp_access_flags = kAccess,
                   .ah_attr = {.grh = {.dgid = gid_}, .dlid = 1, .is_global = 1, .port_num = 1},
                   .max_rd_atomic = 1,
                   .max_dest_rd_atomic = 1,
                   .min_rnr_timer = 24,
                   .port_num = 1,
                   .timeout = 12,
                   .retry_cnt = 1,
                   .rnr_retry = 7};
  const std::pair<ibv_qp_state, int> steps[] = {
      {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
      {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
      {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC}};
  for (const auto& [state, mask] : steps) {
    attr.qp_state = state;
    modify(qp, attr, mask);
  }
}

void Queues::move_to_error(int qp) {
  qps_[qp].life->told_to_stop = true;
  modify(qp, {.qp_state = IBV_QPS_ERR}, 0);
}

void Queues::drain(int qp) {
  constexpr int kPatienceMs = 10'000;
  const Qp& own = qps_[qp];
  own.life->told_to_stop = true;
  const Moment began = oracle_.now();
  const InVerb verb(Verb::kDrain, own.verbs);
  succeeds(tailrace_drain_qp(own.verbs, kPatienceMs), "tailrace_drain_qp");
  oracle_.check_drained(*own.life, began);
}

void Queues::query(int qp) {
  const Qp& own = qps_[qp];
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  const InVerb verb(Verb::kQuery, own.verbs);
  succeeds(ibv_query_qp(own.verbs, &attr, IBV_QP_STATE, &init), "ibv_query_qp");
  if (attr.qp_state != IBV_QPS_RTS && !own.life->failed && !own.life->told_to_stop) {
    fail("transparent: a query says that a healthy QP is not in RTS");
  }
}

void Queues::end_life(Qp& qp, const std::function<void()>& verb) {
  Life* life = std::exchange(qp.life, nullptr);
  if (life != nullptr) life->told_to_stop = life->ending = true;
  verb();
  if (life != nullptr) life->ended = oracle_.now();
}

void Queues::reset(int qp) {
  end_life(qps_[qp], [&] { modify(qp, {.qp_state = IBV_QPS_RESET}, 0); });
}

void Queues::destroy(int qp) {
  Qp& own = qps_[qp];
  const InVerb verb(Verb::kDestroy, own.verbs);
  end_life(own, [&] { succeeds(ibv_destroy_qp(own.verbs), "ibv_destroy_qp"); });
  own = {};
}

ibv_sge Queues::sge_of(const Request& request, bool bad_key) const {
  return {request.id(), sizeof request.buffer, mr_->lkey ^ (bad_key ? kKeyDamage : 0)};
}

void Queues::post_receives(int qp, int count, BadKey bad_key) {
  const Qp& own = qps_[qp];
  const bool shared = program_.qps[qp].on_srq;
  const int room =
      shared ? srq_room_ : program_.queue_depth - oracle_.outstanding(*own.life, false);
  count = std::min({count, room, oracle_.room()});
  if (count == 0) return;
  if (shared) srq_room_ -= count;
  std::array<Request*, kLongestList> requests{};
  std::array<ibv_sge, kLongestList> sges{};
  std::array<ibv_recv_wr, kLongestList> list{};
  for (int i = 0; i < count; ++i) {
    const bool last = i == count - 1;
    requests[i] = &oracle_.add({.life = shared ? nullptr : own.life, .on_srq = shared});
    sges[i] = sge_of(*requests[i], last && bad_key == BadKey::kLocal);
    list[i] = {requests[i]->id(), last ? nullptr : &list[i + 1], &sges[i], 1};
    if (replaying) trace("posts {}", oracle_.name_of(*requests[i]));
  }
  ibv_recv_wr* refused = nullptr;
  if (shared) {
    const InVerb verb(Verb::kPostToSrq, srq_);
    check_post(ibv_post_srq_recv(srq_, list.data(), &refused), nullptr);
  } else {
    const InVerb verb(Verb::kPostReceive, own.verbs);
    check_post(ibv_post_recv(own.verbs, list.data(), &refused), own.life);
  }
  for (int i = 0; i < count; ++i) requests[i]->posted = oracle_.now();
}

void Queues::post_sends(int qp, int count, BadKey bad_key, bool only_messages, Random& random) {
  constexpr std::pair<ibv_wr_opcode, ibv_wc_opcode> kOpcodes[] = {
      {IBV_WR_SEND, IBV_WC_SEND},
      {IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE},
      {IBV_WR_RDMA_READ, IBV_WC_RDMA_READ}};
  const Qp& own = qps_[qp];
  const QpPlan& plan = program_.qps[qp];
  const int room = program_.queue_depth - oracle_.outstanding(*own.life, true);
  count = std::min({count, room, oracle_.room()});
  if (count == 0) return;
  std::array<Request*, kLongestList> requests{};
  std::array<ibv_sge, kLongestList> sges{};
  std::array<ibv_send_wr, kLongestList> list{};
  for (int i = 0; i < count; ++i) {
    const bool last = i == count - 1;
    const bool bad_rkey = last && bad_key == BadKey::kRemote;
    const auto [opcode, completes_as] =
        kOpcodes[bad_rkey ? random.between(1, 2) : random.below(only_messages ? 1 : 3)];
    const bool signaled = !random.one_in(3);
    const bool solicited = opcode == IBV_WR_SEND && random.one_in(4);
    requests[i] = &oracle_.add({.life = own.life,
                                .is_send = true,
                                .signaled = signaled || plan.signal_all,
                                .opcode = completes_as});
    sges[i] = sge_of(*requests[i], last && bad_key == BadKey::kLocal);
    list[i] = {requests[i]->id(), last ? nullptr : &list[i + 1], &sges[i], 1, opcode};
    if (signaled) list[i].send_flags |= IBV_SEND_SIGNALED;
    if (solicited) list[i].send_flags |= IBV_SEND_SOLICITED;
    list[i].wr.rdma = {requests[i]->id(), mr_->rkey ^ (bad_rkey ? kKeyDamage : 0)};
    if (replaying) trace("posts {}, with opcode {}", oracle_.name_of(*requests[i]), +opcode);
  }
  if (!plan.batches || random.one_in(4) || (count > 1 && (program_.features & kLongBatches) == 0)) {
    const InVerb verb(Verb::kPostSend, own.verbs);
    ibv_send_wr* refused = nullptr;
    check_post(ibv_post_send(own.verbs, list.data(), &refused), own.life);
  } else if (random.one_in(8) && (program_.features & kAborts) != 0) {
    const InVerb verb(Verb::kBatch, own.verbs);
    ibv_wr_abort(build_batch(own.verbs, list.data()));
    trace("has aborted the batch");
    for (int i = 0; i < count; ++i) Oracle::withdraw(*requests[i]);
  } else {
    const InVerb verb(Verb::kBatch, own.verbs);
    check_post(ibv_wr_complete(build_batch(own.verbs, list.data())), own.life);
  }
  for (int i = 0; i < count; ++i) requests[i]->posted = oracle_.now();
}

int Queues::poll(int cq, int count) {
  const InVerb verb(Verb::kPoll, cqs_[cq]);
  if (program_.cqs[cq].extended) return poll_extended(cq, count);
  std::vector<ibv_wc> completions(count);
  const Moment began = oracle_.now();
  const int found = ibv_poll_cq(cqs_[cq], count, completions.data());
  if (found < 0) fail_poll(cq, found);
  for (int i = 0; i < found; ++i) oracle_.check_completion(completions[i], cq, began);
  return found;
}

int Queues::poll_extended(int cq, int count) {
  auto* extended = reinterpret_cast<ibv_cq_ex*>(cqs_[cq]);
  ibv_poll_cq_attr attr{};
  const Moment began = oracle_.now();
  int found = 0;
  int error = ibv_start_poll(extended, &attr);
  while (error == 0) {
    ibv_wc completion{.wr_id = extended->wr_id, .status = extended->status};
    completion.qp_num = ibv_wc_read_qp_num(extended);
    if (completion.status == IBV_WC_SUCCESS) {
      completion.opcode = ibv_wc_read_opcode(extended);
      completion.byte_len = ibv_wc_read_byte_len(extended);
      completion.wc_flags = ibv_wc_read_wc_flags(extended);
    }
    oracle_.check_completion(completion, cq, began);
    if (++found == count) break;
    error = ibv_next_poll(extended);
  }
  if (error != 0 && error != ENOENT) fail_poll(cq, error);
  if (found > 0) ibv_end_poll(extended);
  return found;
}

void Queues::arm(int cq, bool solicited_only) {
  trace("arms CQ {}{}", cq, solicited_only ? " for solicited events" : "");
  const InVerb verb(Verb::kArm, cqs_[cq]);
  succeeds(ibv_req_notify_cq(cqs_[cq], solicited_only), "ibv_req_notify_cq");
}

void Queues::resize(int cq) {
  const InVerb verb(Verb::kResize, cqs_[cq]);
  succeeds(ibv_resize_cq(cqs_[cq], cqs_[cq]->cqe + kCqDepth), "ibv_resize_cq");
}

bool Queues::await_event(int cq, int milliseconds) {
  const InVerb verb(Verb::kGetEvent, nullptr);
  ibv_comp_channel* channel = channels_[program_.cqs[cq].channel];
  pollfd descriptor{.fd = channel->fd, .events = POLLIN};
  while (::poll(&descriptor, 1, milliseconds) == 1) {
    ibv_cq* woken = nullptr;
    void* cq_context = nullptr;
    if (ibv_get_cq_event(channel, &woken, &cq_context) != 0) {
      succeeds(errno == EAGAIN ? 0 : errno, "ibv_get_cq_event");
      continue;
    }
    ibv_ack_cq_events(woken, 1);
    trace("gets an event for CQ {}", std::ranges::find(cqs_, woken) - cqs_.begin());
    if (woken == cqs_[cq]) return true;
  }
  return false;
}

void Queues::read_async_events() {
  const InVerb verb(Verb::kGetEvent, nullptr);
  for (ibv_async_event event{}; ibv_get_async_event(context_, &event) == 0;) {
    check_async_event(event);
    ibv_ack_async_event(&event);
  }
}

/// An event may be read after a RESET, so it is held against all the lives of its QP.
void Queues::check_async_event(const ibv_async_event& event) {
  const char* name = ibv_event_type_str(event.event_type);
  const auto qp = std::ranges::find(qps_, event.element.qp, &Qp::verbs);
  trace("gets the event '{}' for QP {}", name, qp - qps_.begin());
  const auto failures = qp == qps_.end() ? 0 : std::ranges::count_if(qp->lives, &Life::failed);
  if (failures == 0) fail("transparent: an async event names no QP that has failed", name);
  if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED && ++qp->last_wqe_events > failures) {
    fail("srq: Last WQE Reached is raised twice");
  }
}

}  // namespace tailrace::search
