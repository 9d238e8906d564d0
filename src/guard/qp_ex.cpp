// Posting through ibv_qp_ex. The provider builds each request as usual, under a token; a batch for
// a failed QP is then aborted there and held in the ledger.

#include "guard/qp.h"

namespace tailrace::guard {
namespace {

Qp& guarded(ibv_qp_ex* qp) { return *qps.find(&qp->qp_base); }

/// Providers read `wr_id` in the builder or in a setter, so each of them sees the token.
template <auto Slot, class... Arguments>
void call_with_token(Qp::Extension& extension, ibv_qp_ex* qp, Arguments... arguments) {
  const uint64_t wr_id = std::exchange(qp->wr_id, extension.token);
  slot_of(extension.provider, Slot)(qp, arguments...);
  qp->wr_id = wr_id;
}

template <auto Slot, ibv_wr_opcode kOpcode, class... Arguments>
void build(ibv_qp_ex* qp, Arguments... arguments) {
  Qp& guard = guarded(qp);
  Qp::Extension& extension = guard.extension();
  extension.token =
      guard.engine().send_queue().add_to_batch(qp->wr_id, kOpcode, qp->wr_flags, extension.stamp);
  call_with_token<Slot>(extension, qp, arguments...);
}

template <auto Slot, class... Arguments>
void set(ibv_qp_ex* qp, Arguments... arguments) {
  call_with_token<Slot>(guarded(qp).extension(), qp, arguments...);
}

template <auto Slot, ibv_wr_opcode kOpcode>
void patch_builder(ibv_qp_ex& qp, ibv_qp_ex& saved) {
  slot_of(saved, Slot) = slot_of(qp, Slot);
  patch(slot_of(qp, Slot), build<Slot, kOpcode>);
}

template <auto Slot>
void patch_setter(ibv_qp_ex& qp, ibv_qp_ex& saved) {
  saved.*Slot = qp.*Slot;
  patch(qp.*Slot, set<Slot>);
}

void wr_start(ibv_qp_ex* qp) {
  Qp& guard = guarded(qp);
  guard.engine().send_queue().begin_batch();
  guard.extension().stamp = guard.stamp();
  guard.extension().completer.around(*qp, [&] { guard.extension().provider.wr_start(qp); });
}

void wr_abort(ibv_qp_ex* qp) {
  Qp& guard = guarded(qp);
  guard.extension().provider.wr_abort(qp);
  guard.engine().send_queue().abort_batch();
}

}  // namespace

int Qp::wr_complete(ibv_qp_ex* qp) {
  Qp& guard = guarded(qp);
  const ibv_qp_ex& provider = guard.extension().provider;
  const auto post = [&] { return guard.extension().completer.call_below(qp); };
  return guard.engine().send_queue().end_batch([&] { return post_batch(post); },
                                               [&] { provider.wr_abort(qp); });
}

void Qp::extend(uint64_t send_ops) {
  using Ex = ibv_qp_ex;
  extension_ = std::make_unique<Extension>();
  Ex& qp = *reinterpret_cast<Ex*>(real_);
  Ex& saved = extension_->provider;
  saved.wr_start = std::exchange(qp.wr_start, wr_start);
  extension_->completer.install(qp, wr_complete);
  saved.wr_abort = std::exchange(qp.wr_abort, wr_abort);

  patch_builder<&Ex::wr_atomic_cmp_swp, IBV_WR_ATOMIC_CMP_AND_SWP>(qp, saved);
  patch_builder<&Ex::wr_atomic_fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD>(qp, saved);
  patch_builder<&Ex::wr_bind_mw, IBV_WR_BIND_MW>(qp, saved);
  patch_builder<&Ex::wr_local_inv, IBV_WR_LOCAL_INV>(qp, saved);
  patch_builder<&Ex::wr_rdma_read, IBV_WR_RDMA_READ>(qp, saved);
  patch_builder<&Ex::wr_rdma_write, IBV_WR_RDMA_WRITE>(qp, saved);
  patch_builder<&Ex::wr_rdma_write_imm, IBV_WR_RDMA_WRITE_WITH_IMM>(qp, saved);
  patch_builder<&Ex::wr_send, IBV_WR_SEND>(qp, saved);
  patch_builder<&Ex::wr_send_imm, IBV_WR_SEND_WITH_IMM>(qp, saved);
  patch_builder<&Ex::wr_send_inv, IBV_WR_SEND_WITH_INV>(qp, saved);
  patch_builder<&Ex::wr_send_tso, IBV_WR_TSO>(qp, saved);
  if ((send_ops & kWithAtomicWrite) != 0) {
    patch_builder<&NewerQpEx::wr_atomic_write, kWrAtomicWrite>(qp, saved);
  }
  if ((send_ops & kWithFlush) != 0) patch_builder<&NewerQpEx::wr_flush, kWrFlush>(qp, saved);

  patch_setter<&Ex::wr_set_ud_addr>(qp, saved);
  patch_setter<&Ex::wr_set_inline_data>(qp, saved);
  patch_setter<&Ex::wr_set_inline_data_list>(qp, saved);
  patch_setter<&Ex::wr_set_sge>(qp, saved);
  patch_setter<&Ex::wr_set_sge_list>(qp, saved);
}

}  // namespace tailrace::guard
