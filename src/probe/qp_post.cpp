#include <cstring>

#include "probe/qp.h"
#include "probe/verdict.h"

namespace tailrace::probe {
namespace {

/// No registration of the probe's has this key's index, or its tag.
uint32_t spoiled(uint32_t key) { return key ^ 0x00a5'5a5a; }

void require_accepted(int error, const char* noun) {
  if (error != 0)
    broken("refused", "A {} was refused ({}).", noun,
           error != -1 ? strerror(std::abs(error)) : "-1");
}

}  // namespace

void Qp::receive(size_t count, Expect expect, uint32_t length) {
  for (size_t i = 0; i < count; ++i) {
    const Request entry = tally_.add(receives, expect);
    ibv_sge sge = tally_.buffer(entry);
    sge.length = length;
    ibv_recv_wr request{.wr_id = entry.id, .sg_list = &sge, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    require_accepted(ibv_post_recv(qp_, &request, &bad), "receive");
  }
}

void Qp::send(size_t count, Expect expect, const Send& how) {
  for (size_t i = 0; i < count; ++i) {
    ibv_sge sge;
    ibv_send_wr request = prepare(expect, how, sge);
    require_accepted(post(request), "send");
  }
}

ibv_send_wr Qp::prepare(Expect expect, const Send& how, ibv_sge& sge) {
  sge = tally_.message();
  if (how.bad_lkey) sge.lkey = spoiled(sge.lkey);
  ibv_send_wr request{.wr_id = tally_.add(sends, expect, how.id ? &*how.id : nullptr).id,
                      .sg_list = &sge,
                      .num_sge = how.empty ? 0 : 1,
                      .opcode = how.opcode,
                      .send_flags = how.signaled ? unsigned{IBV_SEND_SIGNALED} : 0};
  request.imm_data = kImmediate;
  if (spec_.type == IBV_QPT_UD) {
    request.wr.ud = {path_.get(), peer_, kQkey};
  } else {
    request.wr.rdma = {tally_.target().addr, how.bad_rkey ? spoiled(tally_.rkey()) : tally_.rkey()};
  }
  return request;
}

int Qp::post(ibv_send_wr& request) {
  if (extended_ == nullptr) {
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(qp_, &request, &bad);
  }
  ibv_wr_start(extended_);
  build_extended(request);
  return ibv_wr_complete(extended_);
}

void Qp::build_extended(const ibv_send_wr& request) {
  extended_->wr_id = request.wr_id;
  extended_->wr_flags = request.send_flags;
  if (request.opcode == IBV_WR_RDMA_WRITE) {
    ibv_wr_rdma_write(extended_, request.wr.rdma.rkey, request.wr.rdma.remote_addr);
  } else if (request.opcode == IBV_WR_SEND_WITH_IMM) {
    ibv_wr_send_imm(extended_, request.imm_data);
  } else {
    ibv_wr_send(extended_);
  }
  if (spec_.type == IBV_QPT_UD) ibv_wr_set_ud_addr(extended_, path_.get(), peer_, kQkey);
  ibv_wr_set_sge_list(extended_, request.num_sge, request.sg_list);
}

}  // namespace tailrace::probe
