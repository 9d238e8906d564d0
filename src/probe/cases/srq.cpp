// srq: a QP on a shared receive queue raises Last WQE Reached once, and leaves the queue alone.

#include "probe/bench.h"
#include "probe/cases.h"

namespace tailrace::probe {
namespace {

using enum Expect;

void require_one_last_wqe(Bench& bench) {
  bench.await_event(IBV_EVENT_QP_LAST_WQE_REACHED);
  bench.settle();
  const size_t count = bench.events(IBV_EVENT_QP_LAST_WQE_REACHED);
  if (count > 1) broken("repeated", "Last WQE Reached came {} times.", count);
}

void last_wqe_on_modify(const Settings& settings) {
  Bench bench(settings);
  Qp& qp = bench.connect({.srq = bench.make_srq(8).object.get()}).qp;
  qp.fail();
  bench.await_event(IBV_EVENT_QP_LAST_WQE_REACHED);
  qp.fail();
  require_one_last_wqe(bench);
}

void last_wqe_on_error(const Settings& settings) {
  Bench bench(settings);
  Qp& qp = bench.connect({.srq = bench.make_srq(8).object.get()}).qp;
  qp.send(1, kCause, kBadSend);
  bench.collect();
  require_one_last_wqe(bench);
}

void completions_before_the_event(const Settings& settings) {
  Bench bench(settings);
  Srq& srq = bench.make_srq(8);
  const auto [qp, peer] = bench.connect({.srq = srq.object.get()});
  bench.tally.revise(srq.receives, kOutstanding, kSuccess, 3);
  bench.deliver(peer, qp, 3);
  qp.fail();
  bench.await_event(IBV_EVENT_QP_LAST_WQE_REACHED);
  qp.recv_cq().drain();
  if (bench.tally.owed())
    broken("order", "Last WQE Reached came before the last receive completion.");
  require_one_last_wqe(bench);
}

void others_keep_the_receives(const Settings& settings) {
  Bench bench(settings);
  Srq& srq = bench.make_srq(8);
  Qp& failing = bench.connect({.srq = srq.object.get()}).qp;
  const auto [survivor, peer] = bench.connect({.srq = srq.object.get()});
  failing.fail();
  bench.settle();
  bench.tally.revise(srq.receives, kOutstanding, kSuccess);
  bench.deliver(peer, survivor, 8);
  bench.settle();
}

}  // namespace

Cases srq_cases() {
  return {
      {"srq/modify", last_wqe_on_modify, "Modify-to-ERR on a QP with an SRQ"},
      {"srq/error", last_wqe_on_error, "A send fails on a QP with an SRQ"},
      {"srq/order", completions_before_the_event, "Messages are unpolled when the event comes",
       Api::kBoth},
      {"srq/others", others_keep_the_receives, "Another QP goes on using the SRQ"},
  };
}

}  // namespace tailrace::probe
