// final: after RESET or destroy nothing of the old QP is delivered; after RESET it works again.

#include "probe/bench.h"
#include "probe/cases.h"

namespace tailrace::probe {
namespace {

using enum Expect;

/// Leaves two messages in the CQ, and the flush under way.
void load_and_fail(Bench& bench, const Pair& pair) {
  Qp& qp = pair.qp;
  qp.receive(10);
  bench.deliver(pair.peer, qp, 2);
  bench.hold_sends_if_possible(qp, 4);
  qp.fail();
}

void exchange_messages(Bench& bench, const Pair& pair) {
  pair.qp.receive(4);
  pair.peer.receive(4);
  bench.deliver(pair.peer, pair.qp, 4);
  bench.deliver(pair.qp, pair.peer, 4);
  bench.settle();
}

void reconnect(Bench& bench, const Pair& pair, uint32_t life) {
  if (bench.device.over_tcp()) skip("An iWARP QP serves one connection.");
  pair.qp.reset();
  pair.peer.reset();
  pair.qp.connect_to(pair.peer.number(), life << 16);
  pair.peer.connect_to(pair.qp.number(), life << 16);
}

void destroyed_in_mid_flush(const Settings& settings) {
  Bench bench(settings);
  const auto [qp, peer] = bench.connect();
  load_and_fail(bench, {qp, peer});
  qp.destroy();
  bench.settle();
}

/// The survivor's completions lie before, between and after those that must vanish.
void neighbour_survives(const Settings& settings) {
  Bench bench(settings);
  const auto [doomed, doomed_peer] = bench.connect();
  const auto [survivor, peer] = bench.connect({.send_cq = &doomed.send_cq()});
  survivor.receive(6);
  doomed.receive(6);
  for (int i = 0; i < 2; ++i) {
    bench.deliver(peer, survivor, 2);
    bench.deliver(doomed_peer, doomed, 2);
  }
  doomed.destroy();
  bench.deliver(peer, survivor, 2);
  bench.settle();
}

/// Devices that reuse QP numbers at all mostly do so at once.
void successor(const Settings& settings) {
  Bench bench(settings);
  const QpSpec spec{.send_cq = &bench.make_cq()};
  for (int round = 0; round < 4; ++round) {
    const auto [qp, peer] = bench.connect(spec);
    load_and_fail(bench, {qp, peer});
    qp.destroy();
    peer.destroy();
    exchange_messages(bench, bench.connect(spec));
  }
  bench.settle();
}

void reset_in_mid_flush(const Settings& settings) {
  Bench bench(settings);
  const auto [qp, peer] = bench.connect();
  load_and_fail(bench, {qp, peer});
  qp.reset();
  bench.settle();
}

void reused_after_flush(const Settings& settings) {
  Bench bench(settings);
  const Pair pair = bench.connect();
  for (int round = 0; round < 3; ++round) {
    load_and_fail(bench, pair);
    bench.collect();
    reconnect(bench, pair, round + 1);
    exchange_messages(bench, pair);
  }
}

/// Work that the first failure set going, a timer or a repeated flush, must not hit the new life.
void reused_at_once(const Settings& settings) {
  Bench bench(settings);
  const Pair pair = bench.connect();
  pair.qp.receive(4, kUnwatched);
  pair.qp.send(1, kCause, kBadSend);
  bench.collect();
  reconnect(bench, pair, 1);
  pair.qp.receive(4);
  bench.settle();
  bench.deliver(pair.peer, pair.qp, 4);
  bench.settle();
}

}  // namespace

Cases final_cases() {
  return {
      {"final/destroy", destroyed_in_mid_flush, "The QP is destroyed with completions unpolled",
       Api::kBoth},
      {"final/neighbour", neighbour_survives, "A QP is destroyed beside another on the same CQ"},
      {"final/successor", successor, "A new QP takes a destroyed one's place"},
      {"final/reset", reset_in_mid_flush, "The QP is reset with its flush unpolled", Api::kBoth},
      {"final/reuse", reused_after_flush, "The QP is flushed, reset and connected again",
       Api::kBoth},
      {"final/quick-reuse", reused_at_once, "The QP is reset and connected right after an error"},
  };
}

}  // namespace tailrace::probe
