#include "rig.h"

#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace tailrace::bench {
namespace {

void connect_to_itself(ibv_qp* qp) {
  ibv_qp_attr attr{.path_mtu = IBV_MTU_4096,
                   .dest_qp_num = qp->qp_num,
                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                   .ah_attr = {.dlid = 1, .port_num = 1},
                   .min_rnr_timer = 12,
                   .port_num = 1,
                   .timeout = 14,
                   .retry_cnt = 7,
                   .rnr_retry = 7};
  constexpr int kMasks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                            IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                IBV_QP_MAX_QP_RD_ATOMIC};
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    attr.qp_state = state;
    require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | kMasks[state - 1]) == 0, "ibv_modify_qp");
  }
}

}  // namespace

void require(bool succeeded, const char* what) {
  if (succeeded) return;
  fprintf(stderr, "tailrace_bench: %s failed\n", what);
  _Exit(1);
}

double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

void pin_to(int nth_allowed_cpu) {
  cpu_set_t allowed;
  cpu_set_t chosen{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && nth_allowed_cpu-- == 0) CPU_SET(cpu, &chosen);
  }
  require(sched_setaffinity(0, sizeof chosen, &chosen) == 0, "pinning to a CPU");
}

ibv_context* open_device() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  require(devices != nullptr && devices[0] != nullptr, "finding a device");
  ibv_context* context = ibv_open_device(devices[0]);
  require(context != nullptr, "ibv_open_device");
  ibv_free_device_list(devices);
  return context;
}

Rig::Rig(ibv_context* context, int cq_entries)
    : cq(ibv_create_cq(context, cq_entries, nullptr, nullptr, 0)), pd(ibv_alloc_pd(context)) {
  require(cq != nullptr && pd != nullptr, "making a CQ and a PD");
  mr_ = ibv_reg_mr(pd, buffer_, sizeof buffer_, int{IBV_ACCESS_LOCAL_WRITE});
  require(mr_ != nullptr, "ibv_reg_mr");
}

Rig::~Rig() {
  destroy_qps();
  if (srq_ != nullptr) ibv_destroy_srq(srq_);
  ibv_dereg_mr(mr_);
  ibv_destroy_cq(cq);
  ibv_dealloc_pd(pd);
}

void Rig::add_srq(uint32_t depth) {
  ibv_srq_init_attr init{.attr = {.max_wr = depth, .max_sge = 1}};
  srq_ = ibv_create_srq(pd, &init);
  require(srq_ != nullptr, "ibv_create_srq");
}

ibv_qp* Rig::add_qp(uint32_t depth, ibv_cq* send_cq, ibv_cq* receive_cq) {
  ibv_qp_init_attr init{.send_cq = send_cq != nullptr ? send_cq : cq,
                        .recv_cq = receive_cq != nullptr ? receive_cq : cq,
                        .srq = srq_,
                        .cap = {depth, depth, 1, 1},
                        .qp_type = IBV_QPT_RC};
  ibv_qp* qp = ibv_create_qp(pd, &init);
  require(qp != nullptr, "ibv_create_qp");
  connect_to_itself(qp);
  return qps.emplace_back(qp);
}

void Rig::destroy_qps() {
  for (ibv_qp* qp : qps) require(ibv_destroy_qp(qp) == 0, "ibv_destroy_qp");
  qps.clear();
}

void Rig::post_receive(ibv_qp* qp) {
  ibv_sge part{reinterpret_cast<uintptr_t>(buffer_ + 64), 8, mr_->lkey};
  ibv_recv_wr request{.sg_list = &part, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  const int error =
      srq_ != nullptr ? ibv_post_srq_recv(srq_, &request, &bad) : ibv_post_recv(qp, &request, &bad);
  require(error == 0, "posting a receive");
}

void Rig::post_send(ibv_qp* qp, unsigned flags) {
  ibv_sge part{reinterpret_cast<uintptr_t>(buffer_), 8, mr_->lkey};
  ibv_send_wr request{.sg_list = &part, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = flags};
  ibv_send_wr* bad = nullptr;
  require(ibv_post_send(qp, &request, &bad) == 0, "ibv_post_send");
}

void Rig::collect(int count, ibv_wc_status status) {
  ibv_wc completions[32];
  while (count > 0) {
    const int polled = ibv_poll_cq(cq, std::size(completions), completions);
    require(polled >= 0, "ibv_poll_cq");
    for (int i = 0; i < polled; ++i) require(completions[i].status == status, "a request");
    count -= polled;
  }
}

}  // namespace tailrace::bench
