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

  for_each_builder(
      send_ops, [&]<auto Slot, ibv_wr_opcode kOpcode>() {
        slot_of(saved, Slot) = slot_of(qp, Slot);
        patch(slot_of(qp, Slot), build<Slot, kOpcode>);
      });
  for_each_data_setter([&]<auto Slot>() { patch_setter<Slot>(qp, saved); });
  patch_setter<&Ex::wr_set_ud_addr>(qp, saved);
}

}  // namespace tailrace::guard
