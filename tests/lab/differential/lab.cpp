#include "lab/differential/lab.h"

#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "support/process.h"

namespace tailrace::differential {
namespace {

constexpr int kRemote = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

template <class Object>
Object* made(Object* object) {
  if (object == nullptr) throw std::runtime_error("set-up failed: " + errno_name(errno));
  return object;
}

/// Only the fields that the manual page defines for this completion.
std::string describe(const ibv_wc& completion, const End& sender, bool datagram) {
  using std::to_string;
  if (completion.status != IBV_WC_SUCCESS) return ibv_wc_status_str(completion.status);
  std::string text = "opcode " + to_string(completion.opcode);
  const bool received = (completion.opcode & IBV_WC_RECV) != 0;
  if (received || completion.opcode >= IBV_WC_RDMA_READ) {
    text += ", " + to_string(completion.byte_len) + " bytes";
  }
  if (received && (completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    text += ", immediate " + to_string(completion.imm_data);
  }
  if (received && datagram) {
    text += (completion.wc_flags & IBV_WC_GRH) != 0 ? ", header" : ", no header";
    text += completion.src_qp == sender.qp->qp_num ? ", from the peer" : ", from a stranger";
  }
  return text;
}

}  // namespace

void observe(const std::string& action, const std::string& result) {
  printf("%s -> %s\n", action.c_str(), result.c_str());
}

std::string errno_name(int error) {
  const char* name = strerrorname_np(error);
  return name != nullptr ? name : std::to_string(error);
}

ibv_qp_state End::state() const {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  // rxe drains even an empty SQ in a tasklet, and until then lets the QP leave SQD only for ERR.
  const auto has_settled = [&] {
    return ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) == 0 &&
           (attr.qp_state != IBV_QPS_SQD || attr.sq_draining == 0);
  };
  return test::eventually(has_settled, kLongestWait) ? attr.qp_state : IBV_QPS_UNKNOWN;
}

void End::poll() {
  ibv_wc completion;
  while (ibv_poll_cq(send_cq, 1, &completion) == 1) sends.push_back(completion);
  while (ibv_poll_cq(recv_cq, 1, &completion) == 1) receives.push_back(completion);
}

Lab::Lab(ibv_context* device, int gid_index, ibv_qp_type qp_type, uint32_t seed)
    : context(device), type(qp_type), pd(made(ibv_alloc_pd(device))), random_(seed) {
  ibv_port_attr port{};
  ibv_query_port(context, 1, &port);
  route_ = {.grh = {.sgid_index = static_cast<uint8_t>(gid_index), .hop_limit = 1},
            .dlid = port.lid,
            .is_global = 1,
            .port_num = 1};
  ibv_query_gid(context, 1, gid_index, &route_.grh.dgid);
  ah = made(ibv_create_ah(pd, &route_));
  for (End& end : ends) {
    end.name = &end == &ends[0] ? "a" : "b";
    for (uint8_t& byte : end.memory) byte = random_();
    end.mr = made(ibv_reg_mr(pd, &end.memory, End::kBytes, IBV_ACCESS_LOCAL_WRITE | kRemote));
    end.local_mr = made(ibv_reg_mr(pd, &end.memory, End::kBytes, int{IBV_ACCESS_LOCAL_WRITE}));
    end.send_cq = made(ibv_create_cq(context, 255, nullptr, nullptr, 0));
    end.recv_cq = made(ibv_create_cq(context, 255, nullptr, nullptr, 0));
    ibv_qp_init_attr init{.send_cq = end.send_cq,
                          .recv_cq = end.recv_cq,
                          .cap = {End::kDepth, End::kDepth, 3, 3, 48},
                          .qp_type = type};
    end.qp = made(ibv_create_qp(pd, &init));
  }
}

Lab::~Lab() {
  for (End& end : ends) {
    ibv_destroy_qp(end.qp);
    for (ibv_cq* cq : {end.send_cq, end.recv_cq}) ibv_destroy_cq(cq);
    for (ibv_mr* mr : {end.mr, end.local_mr}) ibv_dereg_mr(mr);
  }
  ibv_destroy_ah(ah);
  ibv_dealloc_pd(pd);
}

ibv_qp_attr Lab::attributes(End& end, ibv_qp_state state) {
  return {.qp_state = state,
          .path_mtu = IBV_MTU_1024,
          .qkey = kQkey,
          .dest_qp_num = other(end).qp->qp_num,
          .qp_access_flags = kRemote,
          .ah_attr = route_,
          .max_rd_atomic = 1,
          .max_dest_rd_atomic = 1,
          .min_rnr_timer = 1,
          .port_num = 1,
          .timeout = 15,
          .retry_cnt = 3,
          .rnr_retry = 1};
}

int Lab::required_mask(ibv_qp_state state) const {
  const bool datagram = type == IBV_QPT_UD;
  const bool reliable = type == IBV_QPT_RC;
  int mask = IBV_QP_STATE;
  if (state == IBV_QPS_INIT) {
    mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  } else if (state == IBV_QPS_RTR) {
    if (!datagram) mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (reliable) mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  } else if (state == IBV_QPS_RTS) {
    mask |= IBV_QP_SQ_PSN;
    if (reliable) {
      mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
  }
  return mask;
}

void Lab::bring_up(End& end) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attr = attributes(end, state);
    errno = ibv_modify_qp(end.qp, &attr, required_mask(state));
    made(errno == 0 ? &attr : nullptr);
  }
}

void Lab::observe_outcome() {
  for (End& end : ends) {
    end.poll();
    for (const auto& [queue, completions] :
         {std::pair{" send ", &end.sends}, {" recv ", &end.receives}}) {
      for (const ibv_wc& completion : *completions) {
        observe(end.name + std::string(queue) + std::to_string(completion.wr_id),
                completion.qp_num == end.qp->qp_num
                    ? describe(completion, other(end), type == IBV_QPT_UD)
                    : "wrong QP number");
      }
    }
    const std::string_view bytes(reinterpret_cast<const char*>(&end.memory), End::kBytes);
    observe(end.name + std::string(" memory"),
            std::to_string(std::hash<std::string_view>()(bytes)));
  }
}

}  // namespace tailrace::differential
