#include "probe/qp.h"

#include <cstring>

#include "probe/verdict.h"

namespace tailrace::probe {

Qp::Qp(const Device& device, Tally& tally, const Settings& settings, const QpSpec& spec,
       Owned<rdma_cm_id> id)
    : sends(tally.add_queue("send", 0)),
      receives(tally.add_queue("receive", 0)),
      device_(device),
      tally_(tally),
      spec_(spec),
      id_(std::move(id)) {
  create(settings.extended);
  sends.qp_num = receives.qp_num = qp_->qp_num;
}

Qp::~Qp() {
  if (std::uncaught_exceptions() == 0) destroy();
}

void Qp::create(bool extended) {
  const uint32_t receive_depth = spec_.srq != nullptr ? 0 : spec_.depth;
  ibv_qp_init_attr_ex attr{.send_cq = send_cq().get(),
                           .recv_cq = recv_cq().get(),
                           .srq = spec_.srq,
                           .cap = {spec_.depth, receive_depth, 1, 1, 0},
                           .qp_type = spec_.type,
                           .comp_mask = IBV_QP_INIT_ATTR_PD,
                           .pd = device_.pd()};
  if (extended) {
    attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attr.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    if (spec_.type != IBV_QPT_UD) attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE;
  }
  if (id_) {
    must(rdma_create_qp_ex(id(), &attr), extended ? "ibv_qp_ex" : "rdma_create_qp");
    qp_ = id_->qp;
  } else {
    // Some drivers refuse a transport that they lack with EINVAL, or set no errno.
    errno = EINVAL;
    qp_ = ibv_create_qp_ex(device_.context(), &attr);
    if (qp_ == nullptr && spec_.type != IBV_QPT_RC && errno == EINVAL) errno = EOPNOTSUPP;
    must(qp_, extended ? "ibv_qp_ex" : "this type of QP");
  }
  capacity_ = attr.cap;
  if (extended) extended_ = must(ibv_qp_to_qp_ex(qp_), "ibv_qp_to_qp_ex");
}

void Qp::initialize() {
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                   .qkey = kQkey,
                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                   .port_num = device_.port()};
  const int rights = spec_.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const int error =
      ibv_modify_qp(qp_, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights);
  if (error == EINVAL && was_reset_) skip("The device cannot use a QP again after RESET.");
  must(error, "modify to INIT");
}

void Qp::connect_to(uint32_t peer, uint32_t first_psn) {
  initialize();
  peer_ = peer;
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTR,
                   .path_mtu = std::min(IBV_MTU_1024, device_.port_attr().active_mtu),
                   .rq_psn = first_psn,
                   .sq_psn = first_psn,
                   .dest_qp_num = peer,
                   .ah_attr = device_.loopback(),
                   .max_rd_atomic = 1,
                   .max_dest_rd_atomic = 1,
                   .min_rnr_timer = 18,  // 5 ms
                   .timeout = 14,
                   .retry_cnt = spec_.retries,
                   .rnr_retry = 7};  // For ever, which is how a case holds a send back.
  int to_rtr = IBV_QP_STATE;
  int to_rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
  if (spec_.type == IBV_QPT_UD) {
    path_.reset(must(ibv_create_ah(device_.pd(), &attr.ah_attr), "ibv_create_ah"));
  } else {
    to_rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  }
  if (spec_.type == IBV_QPT_RC) {
    to_rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    to_rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  must(ibv_modify_qp(qp_, &attr, to_rtr), "modify to RTR");
  attr.qp_state = IBV_QPS_RTS;
  must(ibv_modify_qp(qp_, &attr, to_rts), "modify to RTS");
}

int Qp::modify(ibv_qp_state state) {
  ibv_qp_attr attr{.qp_state = state};
  return ibv_modify_qp(qp_, &attr, IBV_QP_STATE);
}

ibv_qp_state Qp::query_state() const {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  must(ibv_query_qp(qp_, &attr, IBV_QP_STATE, &init), "ibv_query_qp");
  return attr.qp_state;
}

void Qp::fail() {
  expect_flush();
  if (const int error = modify(IBV_QPS_ERR))
    broken("refused", "Modify to ERR failed: {}.", strerror(error));
}

void Qp::expect_flush() {
  tally_.revise(sends, Expect::kOutstanding, Expect::kFlushed);
  tally_.revise(receives, Expect::kOutstanding, Expect::kFlushed);
}

void Qp::reset() {
  const int error = modify(IBV_QPS_RESET);
  if (error != 0 && device_.over_tcp()) skip("This iWARP device cannot reset a QP.");
  if (error != 0) broken("refused", "Modify to RESET failed: {}.", strerror(error));
  was_reset_ = true;
  tally_.forget(sends);
  tally_.forget(receives);
}

void Qp::destroy() {
  if (qp_ == nullptr) return;
  if (id_) {
    rdma_destroy_qp(id());
  } else {
    ibv_destroy_qp(qp_);
  }
  qp_ = nullptr;
  tally_.forget(sends);
  tally_.forget(receives);
}

}  // namespace tailrace::probe
