#include "probe/cq.h"

#include <array>

#include "probe/verdict.h"
#include "probe/wait.h"

namespace tailrace::probe {

Cq::Cq(const Device& device, Tally& tally, const Settings& settings, int depth, Events events)
    : tally_(tally), patience_(settings.patience) {
  if (events == Events::kOwnChannel)
    channel_.reset(must(ibv_create_comp_channel(device.context()), "ibv_create_comp_channel"));
  if (!settings.extended) {
    cq_.reset(must(ibv_create_cq(device.context(), depth, this, channel(), 0), "ibv_create_cq"));
    return;
  }
  ibv_cq_init_attr_ex attr{
      .cqe = static_cast<uint32_t>(depth),
      .cq_context = this,
      .channel = channel(),
      .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_IMM};
  extended_ = must(ibv_create_cq_ex(device.context(), &attr), "ibv_create_cq_ex");
  cq_.reset(ibv_cq_ex_to_cq(extended_));
}

void Cq::take_current() {
  ibv_wc completion{.wr_id = extended_->wr_id, .status = extended_->status};
  completion.qp_num = ibv_wc_read_qp_num(extended_);
  if (completion.status == IBV_WC_SUCCESS) {
    completion.opcode = ibv_wc_read_opcode(extended_);
    completion.byte_len = ibv_wc_read_byte_len(extended_);
    completion.wc_flags = ibv_wc_read_wc_flags(extended_);
    if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0)
      completion.imm_data = ibv_wc_read_imm_data(extended_);
  }
  tally_.take(completion);
}

int Cq::poll(int limit) {
  if (extended_ != nullptr) {
    ibv_poll_cq_attr attr{};
    const int error = ibv_start_poll(extended_, &attr);
    if (error == ENOENT) return 0;
    if (error != 0) broken("refused", "ibv_start_poll failed.");
    take_current();
    ibv_end_poll(extended_);
    return 1;
  }
  std::array<ibv_wc, kBatch> completions;
  const int count = ibv_poll_cq(get(), std::min(limit, kBatch), completions.data());
  if (count < 0) broken("refused", "ibv_poll_cq failed.");
  for (int i = 0; i < count; ++i) tally_.take(completions[i]);
  return count;
}

void Cq::drain() {
  while (poll() > 0) continue;
}

void Cq::drain_in_one_batch() {
  ibv_poll_cq_attr attr{};
  if (ibv_start_poll(extended_, &attr) != 0) return;
  do {
    take_current();
  } while (ibv_next_poll(extended_) == 0);
  ibv_end_poll(extended_);
}

void Cq::arm(bool solicited_only) const {
  must(ibv_req_notify_cq(get(), solicited_only ? 1 : 0), "ibv_req_notify_cq");
}

void Cq::await_event() const {
  if (!readable_within(patience_, channel_->fd)) broken("asleep", "The armed CQ got no event.");
  take_event();
}

void Cq::require_no_event() const {
  if (readable_within(kQuiet, channel_->fd))
    broken("spurious", "A CQ got an event that was not due.");
}

void Cq::observe_empty_event() const {
  if (readable_within(kQuiet, channel_->fd)) observe("An event came with no completion.");
}

void Cq::take_event() const {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  must(ibv_get_cq_event(channel(), &cq, &context), "ibv_get_cq_event");
  if (cq != get() || context != this) broken("stranger", "An event named the wrong CQ.");
  ibv_ack_cq_events(cq, 1);
}

}  // namespace tailrace::probe
