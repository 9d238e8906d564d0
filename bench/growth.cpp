// What grows with the number of QPs. The figures are the processor time of all the process's
// threads, so a grace period does not hide the work.

#include <tailrace/tailrace.h>

#include <array>
#include <ctime>
#include <thread>

#include "rig.h"

namespace tailrace::bench {
namespace {

using namespace std::chrono_literals;

template <class Work>
double processor_us(Work work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) * 1e6 / CLOCKS_PER_SEC;
}

double percent_of_a_core_at_rest(Clock::duration settling) {
  std::this_thread::sleep_for(settling);
  return processor_us([] { std::this_thread::sleep_for(1s); }) / 1e4;
}

/// Each has two receives.
void add_qps(Rig& rig, int qps) {
  for (int i = 0; i < qps; ++i) {
    ibv_qp* qp = rig.add_qp(2);
    for (int j = 0; j < 2; ++j) rig.post_receive(qp);
  }
}

void drain(Rig& rig) {
  require(tailrace_drain_qps(rig.qps.data(), rig.qps.size(), 60000) == 0, "tailrace_drain_qps");
}

double drain_and_destroy_unpolled_us(Rig& rig) {
  const auto qps = static_cast<double>(rig.qps.size());
  return processor_us([&] { drain(rig), rig.destroy_qps(); }) / qps;
}

/// Each QP leaves two successes and a flush.
double destroy_after_a_message_us(int qps, int cq_entries) {
  Rig rig(open_device(), cq_entries);
  add_qps(rig, qps);
  for (ibv_qp* qp : rig.qps) rig.post_send(qp);
  return drain_and_destroy_unpolled_us(rig);
}

/// Each QP has two CQs of its own, has carried a message, and waits for the next.
double percent_after_a_message(int qps, unsigned send_flags) {
  ibv_context* context = open_device();
  Rig rig(context, 1);
  for (int i = 0; i < qps; ++i) {
    const std::array cqs = {ibv_create_cq(context, 2, nullptr, nullptr, 0),
                            ibv_create_cq(context, 2, nullptr, nullptr, 0)};
    require(cqs[0] != nullptr && cqs[1] != nullptr, "ibv_create_cq");
    ibv_qp* qp = rig.add_qp(2, cqs[0], cqs[1]);
    for (int j = 0; j < 2; ++j) rig.post_receive(qp);
    rig.post_send(qp, send_flags);
    for (ibv_cq* cq : cqs) {
      for (ibv_wc wc; ibv_poll_cq(cq, 1, &wc) > 0;) continue;
    }
  }
  return percent_of_a_core_at_rest(2s);
}

}  // namespace

double drain_and_destroy_us(int qps) {
  Rig rig(open_device(), 2 * qps);
  add_qps(rig, qps);
  const double us = processor_us([&] {
    drain(rig);
    rig.collect(2 * qps, IBV_WC_WR_FLUSH_ERR);
    rig.destroy_qps();
  });
  return us / qps;
}

/// Nobody reads the Last WQE Reached events.
double destroy_on_srq_us(int qps) {
  Rig rig(open_device(), 2 * qps);
  rig.add_srq(2 * qps);
  add_qps(rig, qps);
  return drain_and_destroy_unpolled_us(rig);
}

double destroy_unpolled_us(int qps) { return destroy_after_a_message_us(qps, 3 * qps); }
/// The first flush does not fit.
double destroy_after_overrun_us(int qps) { return destroy_after_a_message_us(qps, 2 * qps); }

/// Beside as many receives, which are outstanding in another region.
double deregister_us(int regions) {
  constexpr int kDepth = 1000;
  std::vector<std::array<char, 128>> buffers(regions);
  Rig rig(open_device(), 2 * regions);
  std::vector<ibv_mr*> registered;
  for (auto& buffer : buffers) {
    if (registered.size() % kDepth == 0) rig.add_qp(kDepth);
    rig.post_receive(rig.qps.back());
    registered.push_back(
        ibv_reg_mr(rig.pd, buffer.data(), buffer.size(), int{IBV_ACCESS_LOCAL_WRITE}));
    require(registered.back() != nullptr, "ibv_reg_mr");
  }
  const double us = processor_us([&] {
    for (ibv_mr* region : registered) require(ibv_dereg_mr(region) == 0, "ibv_dereg_mr");
  });
  drain(rig);
  rig.collect(regions, IBV_WC_WR_FLUSH_ERR);
  return us / regions;
}

double idle_percent(int qps) { return percent_after_a_message(qps, IBV_SEND_SIGNALED); }
double idle_unsignaled_percent(int qps) { return percent_after_a_message(qps, 0); }

/// Each QP's SEND finds no receive.
double rnr_percent(int qps) {
  Rig rig(open_device(), 2 * qps);
  for (int i = 0; i < qps; ++i) rig.post_send(rig.add_qp(1));
  const double percent = percent_of_a_core_at_rest(1s);
  for (ibv_qp* qp : rig.qps) rig.post_receive(qp);
  rig.collect(2 * qps, IBV_WC_SUCCESS);
  return percent;
}

}  // namespace tailrace::bench
