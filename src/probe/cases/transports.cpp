// The rules on unreliable transports, where a send error need not fail the whole QP.

#include "probe/bench.h"
#include "probe/cases.h"

namespace tailrace::probe {
namespace {

using enum Expect;

template <ibv_qp_type kType>
void unreliable_receives(const Settings& settings) {
  Bench bench(settings);
  const auto [qp, peer] = bench.connect({.type = kType});
  qp.receive(8);
  bench.deliver(peer, qp, 2);
  bench.collect();
  qp.fail();
  bench.settle();
}

template <ibv_qp_type kType>
void unreliable_late_sends(const Settings& settings) {
  Bench bench(settings);
  Qp& qp = bench.connect({.type = kType}).qp;
  qp.send(2, kSilentOrFlushed, kUnsignaled);
  qp.fail();
  qp.send(2, kFlushed, kUnsignaled);
  qp.send(2, kFlushed);
  bench.settle();
}

/// SQE flushes only the send queue, and leads back to RTS. Some devices go to ERR instead.
template <ibv_qp_type kType>
void send_queue_error(const Settings& settings) {
  Bench bench(settings);
  const auto [qp, peer] = bench.connect(bench.split(kType));
  qp.receive(4);
  qp.send(1, kCause, kBadSend);
  bench.collect(qp.send_cq(), qp.sends);
  within(settings.patience, [&qp = qp] { return qp.query_state() != IBV_QPS_RTS; });
  const ibv_qp_state state = qp.query_state();
  const bool alive = state == IBV_QPS_SQE;
  observe(alive ? "A send error leads to SQE." : "A send error does not lead to SQE.");
  // Some devices do not tell their state.
  if (!alive)
    bench.tally.revise(qp.receives, kOutstanding, state == IBV_QPS_ERR ? kFlushed : kUnwatched);
  qp.send(3, kFlushed);
  bench.settle();
  if (!alive) return;

  bench.deliver(peer, qp, 1);
  must(qp.modify(IBV_QPS_RTS), "modify from SQE to RTS");
  peer.receive(1);
  bench.deliver(qp, peer, 1);
  bench.settle();
}

}  // namespace

Cases transport_cases() {
  return {
      {"once/uc", unreliable_receives<IBV_QPT_UC>, "Receives on a UC QP"},
      {"once/ud", unreliable_receives<IBV_QPT_UD>, "Receives on a UD QP", Api::kBoth},
      {"late-post/uc", unreliable_late_sends<IBV_QPT_UC>, "Sends posted to a failed UC QP"},
      {"late-post/ud", unreliable_late_sends<IBV_QPT_UD>, "Sends posted to a failed UD QP",
       Api::kBoth},
      {"any-cause/uc-send-error", send_queue_error<IBV_QPT_UC>, "A send error on a UC QP"},
      {"any-cause/ud-send-error", send_queue_error<IBV_QPT_UD>, "A send error on a UD QP"},
  };
}

}  // namespace tailrace::probe
