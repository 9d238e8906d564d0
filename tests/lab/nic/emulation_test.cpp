// What the contract suite cannot see of the emulations: timing, seeds and SQD.
// A process chooses its NIC once, so these run in children of a process that has used no verb:
// GoogleTest runs suites that are named as death tests first.

#include <sys/mman.h>

#include <set>
#include <thread>

#include "lab/nic/peer.h"

namespace tailrace::test {
namespace {

void emulating(const char* nic, const std::function<void()>& body, int seed = 1) {
  const int status = in_child([&] {
    setenv("TAILRACE_NIC", nic, 1);
    setenv("TAILRACE_SEED", std::to_string(seed).c_str(), 1);
    body();
  });
  EXPECT_EQ(status, 0);
}

int count_flushes(ibv_qp* qp, ibv_cq* cq) {
  std::this_thread::sleep_for(std::chrono::milliseconds(11));
  ibv_wc completions[Side::kDepth];
  const int first = ibv_poll_cq(cq, 1, completions);
  state_of(qp);  // Waits for a flush that the NIC's thread has begun.
  return first + ibv_poll_cq(cq, Side::kDepth, completions);
}

TEST(EmulationDeathTest, IrdmaReceivesForAMomentAfterErr) {
  emulating("irdma", [] {
    Peer peer(Place::kSameProcess);
    Side host;
    bool received = false;
    // The moment is at least 1 ms, which a loaded machine can miss now and then.
    for (int attempt = 0; attempt < 100 && !received; ++attempt) {
      peer.connect(host);
      peer.receive();
      peer.run([](Side& other) { move_to(other.qp, IBV_QPS_ERR); });
      received = host.execute(IBV_WR_SEND, 8) == IBV_WC_SUCCESS;
    }
    ASSERT_TRUE(received);
    EXPECT_EQ(peer.await_receive().status, IBV_WC_SUCCESS);
  });
}

TEST(EmulationDeathTest, IrdmaStopsOnTimeEvenIfItsProcessDoesNotRun) {
  emulating("irdma", [] {
    Peer peer;
    Side host;
    peer.connect(host);
    peer.receive();
    peer.run([](Side& other) { move_to(other.qp, IBV_QPS_ERR); });
    peer.stop();
    std::this_thread::sleep_for(std::chrono::milliseconds(11));
    ASSERT_EQ(host.post(IBV_WR_SEND, 8), 0);
    peer.resume();
    EXPECT_EQ(await(host.sends).status, IBV_WC_RETRY_EXC_ERR);
  });
}

TEST(EmulationDeathTest, ASeedRepeatsTheTailThatIrdmaLoses) {
  int* flushed = reinterpret_cast<int*>(map_memory(sizeof(int), MAP_SHARED));
  const auto flush_with = [=](int seed) {
    emulating(
        "irdma",
        [=] {
          Side host;
          host.connect(host.address());
          for (uint32_t i = 0; i < Side::kDepth; ++i) host.receive();
          move_to(host.qp, IBV_QPS_ERR);
          *flushed = count_flushes(host.qp, host.receives);
        },
        seed);
    return *flushed;
  };
  std::set<int> counts;
  for (int seed = 1; seed <= 6; ++seed) {
    const int count = flush_with(seed);
    EXPECT_LT(count, Side::kDepth);
    EXPECT_EQ(flush_with(seed), count);
    counts.insert(count);
  }
  EXPECT_GT(counts.size(), 2);
}

TEST(EmulationDeathTest, ProvidersThatKnowOfErrAnswerALatePost) {
  const auto post_late = [](const char* nic, int result, bool flushed) {
    emulating(nic, [=] {
      Side host;
      host.connect(host.address());
      move_to(host.qp, IBV_QPS_ERR);
      EXPECT_EQ(host.post(IBV_WR_SEND, 8), result);
      EXPECT_EQ(count_flushes(host.qp, host.sends), flushed);
    });
  };
  post_late("erdma", -EIO, false);
  post_late("irdma", 0, true);
  post_late("hns", 0, true);
}

TEST(EmulationDeathTest, IwarpEmulationsHaveSqdWithoutTheConnectionManager) {
  for (const char* nic : {"irdma", "siw"}) {
    emulating(nic, [] {
      Side host;
      host.connect(host.address());
      host.receive();
      ASSERT_EQ(move_to(host.qp, IBV_QPS_SQD), 0);
      ASSERT_EQ(host.post(IBV_WR_SEND, 8), 0);
      EXPECT_TRUE(is_quiet(host.sends));
      ASSERT_EQ(move_to(host.qp, IBV_QPS_RTS), 0);
      EXPECT_EQ(await(host.sends).status, IBV_WC_SUCCESS);
    });
  }
}

TEST(EmulationDeathTest, SiwShowsADrainThoughItHidesTheState) {
  emulating("siw", [] {
    Side host;
    const Side silent;
    host.connect(silent.address(), {.timeout = 0});
    ASSERT_EQ(host.post(IBV_WR_SEND, 8), 0);
    ASSERT_EQ(move_to(host.qp, IBV_QPS_SQD), 0);
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    ASSERT_EQ(ibv_query_qp(host.qp, &attr, IBV_QP_STATE, &init), 0);
    EXPECT_EQ(attr.qp_state, IBV_QPS_RESET);
    EXPECT_EQ(attr.sq_draining, 1);
  });
}

}  // namespace
}  // namespace tailrace::test
