// Transfers of every kind, some of them spoilt. Each is waited for, so that the outcome does not
// depend on the device's speed. The first error ends the episode.

#include <algorithm>
#include <functional>
#include <span>

#include "lab/differential/lab.h"
#include "support/process.h"

namespace tailrace::differential {
namespace {

using std::to_string;

constexpr ibv_wr_opcode kOpcodes[] = {
    IBV_WR_SEND,      IBV_WR_SEND_WITH_IMM,        IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE,
    IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP};
constexpr const char* kOpcodeNames[] = {"write", "write_imm", "send", "send_imm",
                                        "read",  "swap",      "add"};

enum Spoil {
  kNone,
  kLocalKey,
  kLocalRange,
  kNoReceive,
  kShortReceive,
  kReceiveKey,
  kRemoteKey,
  kRemoteRange,
  kRemoteAccess,
  kMisaligned,
  kSpoils
};
constexpr const char* kSpoilNames[] = {
    "sound",           "bad lkey", "local overrun",  "no receive",       "short receive",
    "bad receive key", "bad rkey", "remote overrun", "no remote access", "misaligned"};

constexpr uint32_t kPart = End::kBytes / 4;  // Three for scatter entries, one for remote access.

bool await(Lab& lab, const std::function<bool()>& condition) {
  const auto holds_after_polling = [&] {
    for (End& end : lab.ends) end.poll();
    return condition();
  };
  return test::eventually(holds_after_polling, kLongestWait);
}

class Transfer {
 public:
  Transfer(Lab& lab, uint64_t id)
      : lab_(lab), from_(lab.ends[lab.below(2)]), to_(lab.other(from_)) {
    // Only a completion shows that an unreliable transfer has arrived.
    const size_t opcodes = reliable() ? std::size(kOpcodes) : datagram() ? 2 : 3;
    request_ = {.wr_id = id,
                .sg_list = entries_.data(),
                .opcode = kOpcodes[lab.below(opcodes)],
                .send_flags = IBV_SEND_SIGNALED};
    request_.imm_data = lab.below(1000);
    choose_entries();
    if (lab.below(8) == 0)
      spoil_ = static_cast<Spoil>(lab.below(reliable() ? kSpoils : kNoReceive));
    if (!applies(spoil_)) spoil_ = kNone;
    if (spoil_ == kLocalKey) entries_[0].lkey ^= 0x7f7f00;
    if (spoil_ == kLocalRange) entries_[0].addr = from_.address(0) + End::kBytes;
    if (spoil_ == kNone && length_ <= 48 && !fetches() && lab.below(2) == 0) {
      request_.send_flags |= IBV_SEND_INLINE;
    }
    choose_target();
  }

  /// Whether it succeeded.
  bool run() {
    if (consumes_receive() && spoil_ != kNoReceive) post_receive();
    ibv_send_wr* bad = nullptr;
    const size_t earlier = from_.sends.size();
    const int error = ibv_post_send(from_.qp, &request_, &bad);
    const bool completed = error == 0 && await(lab_, [&] { return from_.sends.size() > earlier; });
    const ibv_wc_status status = completed ? from_.sends.back().status : IBV_WC_GENERAL_ERR;
    const bool remote = status >= IBV_WC_REM_INV_REQ_ERR && status <= IBV_WC_REM_OP_ERR;
    if (remote) await(lab_, [&] { return to_.state() == IBV_QPS_ERR; });
    if (status == IBV_WC_SUCCESS) {
      await(lab_, [&] { return to_.receives.size() == to_.receives_posted; });
    } else if (completed) {
      await(lab_, [&] { return from_.state() != IBV_QPS_RTS; });
    }
    if (status == IBV_WC_SUCCESS && datagram()) {
      std::fill_n(to_.memory.begin(), sizeof(ibv_grh), 0);  // The header names the device.
    }
    observe(description(), (completed ? ibv_wc_status_str(status) : "post: " + errno_name(error)) +
                               ", states " + to_string(from_.state()) + ' ' +
                               to_string(to_.state()));
    return status == IBV_WC_SUCCESS;
  }

 private:
  bool reliable() const { return lab_.type == IBV_QPT_RC; }
  bool datagram() const { return lab_.type == IBV_QPT_UD; }
  bool sends() const {
    return request_.opcode == IBV_WR_SEND || request_.opcode == IBV_WR_SEND_WITH_IMM;
  }
  bool fetches() const { return request_.opcode >= IBV_WR_RDMA_READ; }
  bool atomic() const { return request_.opcode > IBV_WR_RDMA_READ; }
  bool consumes_receive() const { return sends() || request_.opcode == IBV_WR_RDMA_WRITE_WITH_IMM; }

  bool applies(Spoil spoil) const {
    if (spoil == kNoReceive) return consumes_receive();
    if (spoil == kShortReceive || spoil == kReceiveKey) return sends() && length_ > 0;
    if (spoil == kMisaligned) return atomic();
    return spoil >= kRemoteKey ? !sends() : length_ > 0;
  }

  void choose_entries() {
    request_.num_sge = atomic() ? 1 : static_cast<int>(lab_.below(entries_.size() + 1));
    const uint32_t longest = lab_.below(2) == 0 ? 16 : datagram() ? 300 : kPart / 4;
    for (int i = 0; i < request_.num_sge; ++i) {
      const uint32_t length = atomic() ? 8 : 1 + lab_.below(longest);
      entries_[i] = {from_.address(i * kPart + lab_.below(64) * 8), length, from_.mr->lkey};
      length_ += length;
    }
  }

  void choose_target() {
    const size_t offset = 3 * kPart + lab_.below(8) * 8;
    uint64_t address = to_.address(offset) + (spoil_ == kMisaligned ? 4 : 0);
    if (spoil_ == kRemoteRange)
      address = to_.address(0) + End::kBytes - (atomic() ? 0 : length_ / 2);
    uint32_t key = spoil_ == kRemoteAccess ? to_.local_mr->rkey : to_.mr->rkey;
    if (spoil_ == kRemoteKey) key ^= 0x7f7f00;
    if (datagram()) {
      request_.wr.ud = {lab_.ah, to_.qp->qp_num, kQkey};
    } else if (atomic()) {
      uint64_t operand = lab_.below(1000);
      if (lab_.below(2) == 0)
        std::copy_n(&to_.memory[offset], 8, reinterpret_cast<uint8_t*>(&operand));
      request_.wr.atomic = {address, operand, lab_.below(1000), key};
    } else {
      request_.wr.rdma = {address, key};
    }
  }

  void post_receive() {
    const uint32_t header = datagram() ? sizeof(ibv_grh) : 0;
    const uint32_t first = 1 + lab_.below(length_ + 1);
    const uint32_t key = to_.mr->lkey ^ (spoil_ == kReceiveKey ? 0x7f7f00 : 0);
    ibv_sge entries[] = {{to_.address(0), header + first, key}, {to_.address(kPart), kPart, key}};
    ibv_recv_wr request{.wr_id = request_.wr_id, .sg_list = entries, .num_sge = 2};
    if (spoil_ == kShortReceive) {
      entries[0].length = length_ - 1;
      request.num_sge = length_ > 1 ? 1 : 0;
    }
    ibv_recv_wr* bad = nullptr;
    if (ibv_post_recv(to_.qp, &request, &bad) == 0) ++to_.receives_posted;
  }

  std::string description() const {
    return std::string(from_.name) + " posts " + kOpcodeNames[request_.opcode] + ", " +
           to_string(length_) + " bytes in " + to_string(request_.num_sge) +
           ((request_.send_flags & IBV_SEND_INLINE) != 0 ? ", inline, " : ", ") +
           kSpoilNames[spoil_];
  }

  Lab& lab_;
  End& from_;
  End& to_;
  ibv_send_wr request_;
  std::array<ibv_sge, 3> entries_{};
  uint32_t length_ = 0;
  Spoil spoil_ = kNone;
};

/// Leaves receives outstanding on each QP that still works, and fails it.
void flush(Lab& lab) {
  for (End& end : lab.ends) {
    for (uint32_t count = lab.below(4); count > 0 && end.state() == IBV_QPS_RTS; --count) {
      ibv_recv_wr request{.wr_id = 100 + count};
      ibv_recv_wr* bad = nullptr;
      if (ibv_post_recv(end.qp, &request, &bad) == 0) ++end.receives_posted;
    }
    ibv_qp_attr attr{.qp_state = IBV_QPS_ERR};
    observe(end.name + std::string(" to ERR"),
            errno_name(ibv_modify_qp(end.qp, &attr, IBV_QP_STATE)));
    await(lab, [&] { return end.receives.size() == end.receives_posted; });
  }
}

}  // namespace

void walk_traffic(Lab& lab) {
  for (End& end : lab.ends) lab.bring_up(end);
  for (uint64_t id = 0; id < 16 && Transfer(lab, id).run(); ++id) continue;
  flush(lab);
  lab.observe_outcome();
}

}  // namespace tailrace::differential
