// What a program may rely on. These run with --worst-case too, which must take none of it away.

#include <random>

#include "lab/nic/peer.h"
#include "support/process.h"

namespace tailrace::test {
namespace {

using Guarantees = Pair;
IN_EVERY_PLACE(Guarantees);

/// A random program that puts a fence wherever it needs one, and what it must do to both memories.
class FencedProgram {
 public:
  static constexpr uint32_t kSlots = 6, kSlotBytes = 9000, kBytes = kSlots * kSlotBytes;

  FencedProgram(Side& host, const char* peers_memory, unsigned seed)
      : local(host.memory, kBytes), remote(peers_memory, kBytes), host_(host), random_(seed) {}

  void post_next(uint64_t wr_id, bool is_last) {
    constexpr ibv_wr_opcode kOpcodes[] = {IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
                                          IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_FETCH_AND_ADD};
    const ibv_wr_opcode opcode = kOpcodes[random_() % std::size(kOpcodes)];
    const bool writes = opcode == IBV_WR_RDMA_WRITE;
    const bool reads = opcode == IBV_WR_RDMA_READ;
    const uint32_t here = random_() % kSlots, there = random_() % kSlots;
    const uint32_t bytes = reads || writes ? 1 + random_() % kSlotBytes : 8;
    ibv_sge data = host_.part(size_t{here} * kSlotBytes, bytes);
    ibv_send_wr request = host_.request(opcode, &data, wr_id);
    if (!is_last && random_() % 2 == 0) request.send_flags = 0;
    if (request.send_flags != 0) signaled.push_back(wr_id);
    if ((being_filled_ >> here & 1) != 0 || (!reads && (being_read_ >> there & 1) != 0)) {
      request.send_flags |= IBV_SEND_FENCE;
      being_filled_ = being_read_ = 0;
    }
    if (!writes) {
      being_filled_ |= 1 << here;
      being_read_ |= 1 << there;
    }
    request.wr.rdma.remote_addr += size_t{there} * kSlotBytes;
    if (!reads && !writes) request.wr.atomic.compare_add = 1;
    ASSERT_EQ(host_.post(request), 0);

    char* ours = &local[size_t{here} * kSlotBytes];
    char* theirs = &remote[size_t{there} * kSlotBytes];
    memcpy(writes ? theirs : ours, writes ? ours : theirs, bytes);
    if (!reads && !writes) ++*reinterpret_cast<uint64_t*>(theirs);
  }

  std::string local;
  std::string remote;
  std::vector<uint64_t> signaled;

 private:
  Side& host_;
  std::mt19937 random_;
  uint32_t being_filled_ = 0;
  uint32_t being_read_ = 0;
};

TEST_P(Guarantees, WithItsFencesAProgramRunsAsIfInOrder) {
  constexpr uint64_t kRequests = 12;
  for (unsigned seed = 0; seed < 60; ++seed) {
    fill(host.memory, FencedProgram::kBytes, seed);
    peer.run([seed](Side& self) { fill(self.memory, FencedProgram::kBytes, ~seed); });
    FencedProgram program(host, peer.memory, seed);
    for (uint64_t id = 1; id <= kRequests; ++id) program.post_next(id, id == kRequests);
    for (const uint64_t id : program.signaled) {
      const ibv_wc completion = await(host.sends);
      ASSERT_EQ(std::pair(completion.status, completion.wr_id), std::pair(IBV_WC_SUCCESS, id));
    }
    ASSERT_TRUE(program.local == std::string_view(host.memory, FencedProgram::kBytes)) << seed;
    ASSERT_TRUE(program.remote == std::string_view(peer.memory, FencedProgram::kBytes)) << seed;
  }
}

TEST_P(Guarantees, AFailedQpHasExecutedAPrefixWhichHasEverySuccess) {
  constexpr uint32_t kWrites = 5, kBytes = 20000;
  memset(host.memory, 1, kBytes);
  for (int round = 0; round < 30; ++round) {
    peer.run([](Side& self) { memset(self.memory, 0, size_t{kWrites} * kBytes); });
    peer.connect(host);
    for (uint32_t i = 0; i < kWrites; ++i) {
      ibv_sge data = host.part(0, kBytes);
      ibv_send_wr write = host.request(IBV_WR_RDMA_WRITE, &data, i);
      write.wr.rdma.remote_addr += size_t{i} * kBytes;
      ASSERT_EQ(host.post(write), 0);
    }
    ASSERT_EQ(move_to(host.qp, IBV_QPS_ERR), 0);
    size_t successes = 0;
    for (uint32_t i = 0; i < kWrites; ++i) {
      const ibv_wc completion = await(host.sends);
      ASSERT_EQ(completion.wr_id, i);
      if (completion.status == IBV_WC_SUCCESS && successes == i) {
        ++successes;
      } else {
        ASSERT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
      }
    }
    peer.run([](Side& self) { move_to(self.qp, IBV_QPS_ERR); });
    const std::string_view written(peer.memory, size_t{kWrites} * kBytes);
    const size_t prefix = std::min(written.find('\0'), written.size());
    EXPECT_GE(prefix, successes * kBytes);
    EXPECT_EQ(written.find('\1', prefix), std::string_view::npos);
  }
}

TEST_P(Guarantees, AShortMessageLeavesTheRestOfItsReceiveAlone) {
  memset(host.memory, 'm', 10);
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    peer.run([](Side& self) { memset(self.memory, 0, 2000); });
    peer.receive(2000);
    ASSERT_EQ(host.execute(opcode, 10), IBV_WC_SUCCESS);
    ASSERT_EQ(peer.await_receive().status, IBV_WC_SUCCESS);
    std::string expected(2000, '\0');
    expected.replace(0, 10, 10, 'm');
    EXPECT_TRUE(expected == std::string_view(peer.memory, 2000));
  }
}

TEST_P(Guarantees, ReceivesMayShareBuffers) {
  memset(host.memory, 'm', 10);
  peer.run([](Side& self) {
    for (const size_t offset : {0, 100, 0, 100}) self.receive(self.part(offset, 100));
  });
  for (int i = 0; i < 4; ++i) ASSERT_EQ(host.execute(IBV_WR_SEND, 10), IBV_WC_SUCCESS);
  peer.run([](Side& self) { self.receive(self.part(100, 100)); });
  const std::string one = std::string(10, 'm') + std::string(90, '\0');
  EXPECT_TRUE(one + one == std::string_view(peer.memory, 200));
}

TEST_P(Guarantees, AReceiveMayTakeTheBufferOfTheSendThatItAnswers) {
  ibv_srq_init_attr shared{.attr = {.max_wr = 1, .max_sge = 1}};
  ibv_qp_init_attr settings = host.qp_settings();
  settings.srq = host.srq = ibv_create_srq(host.pd, &shared);
  host.remake_qp(settings);
  peer.connect(host);
  for (unsigned round = 0; round < 30; ++round) {
    peer.receive(64);
    fill(host.memory, 64, round);
    const bool sends_first = round % 2 == 0;
    ASSERT_EQ(sends_first ? host.post(IBV_WR_SEND, 64) : host.receive(64), 0);
    ASSERT_EQ(sends_first ? host.receive(64) : host.post(IBV_WR_SEND, 64), 0);
    ASSERT_EQ(peer.await_receive().status, IBV_WC_SUCCESS);
    ASSERT_EQ(peer.run([](Side& self) { return self.execute(IBV_WR_SEND, 64); }), IBV_WC_SUCCESS);
    ASSERT_EQ(await(host.receives).status, IBV_WC_SUCCESS);
    ibv_wc sent{};
    ASSERT_EQ(ibv_poll_cq(host.sends, 1, &sent), 1) << "the send completes before its reply";
    ASSERT_TRUE(holds(host.memory, 64, round));
  }
}

TEST_P(Guarantees, AReadCompletesThoughTheSendBehindItWaitsOrFails) {
  for (int round = 0; round < 20; ++round) {
    peer.connect(host);
    const bool fails = round % 2 != 0;
    ibv_sge data = host.part(4096, 8);
    ibv_send_wr behind = host.request(fails ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, &data, 2);
    ++behind.wr.rdma.rkey;
    ASSERT_EQ(host.post(IBV_WR_RDMA_READ, 64, 1), 0);
    ASSERT_EQ(host.post(behind), 0);
    const ibv_wc read = await(host.sends);
    ASSERT_EQ(std::pair(read.wr_id, read.status), std::pair(1UL, IBV_WC_SUCCESS));
    if (!fails) peer.receive(8);
    ASSERT_EQ(await(host.sends).status, fails ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
  }
}

TEST_P(Guarantees, ADrainFinishesWhatHasStartedAndTheRestFollowsLater) {
  for (int round = 0; round < 20; ++round) {
    ibv_sge data = host.part(4096, 8);
    ibv_send_wr add = host.request(IBV_WR_ATOMIC_FETCH_AND_ADD, &data, 2);
    add.wr.atomic.remote_addr += 4096;
    add.wr.atomic.compare_add = 1;
    ASSERT_EQ(host.post(IBV_WR_RDMA_READ, 64, 1), 0);
    ASSERT_EQ(host.post(add), 0);
    ASSERT_EQ(move_to(host.qp, IBV_QPS_SQD), 0);
    ASSERT_TRUE(eventually([&] {
      ibv_qp_attr attr{};
      ibv_qp_init_attr init{};
      return ibv_query_qp(host.qp, &attr, IBV_QP_STATE, &init) == 0 && attr.sq_draining == 0;
    }));
    ASSERT_EQ(move_to(host.qp, IBV_QPS_RTS), 0);
    for (const uint64_t id : {1, 2}) ASSERT_EQ(await(host.sends).wr_id, id);
    ASSERT_EQ(host.memory[4096], round) << "each addition is made once";
  }
}

TEST_P(Guarantees, AFlagOutsideARelaxedRegionLandsAfterTheDataInIt) {
  constexpr uint32_t kBytes = 3000;
  const uint32_t relaxed_key = peer.run([](Side& self) {
    self.extra = ibv_reg_mr(self.pd, self.memory, kBytes, kAllAccess | IBV_ACCESS_RELAXED_ORDERING);
    return self.extra->rkey;
  });
  for (char round = 1; round < 40; ++round) {
    memset(host.memory, round, kBytes);
    ibv_sge data = host.part(0, kBytes), one_byte = host.part(0, 1);
    ibv_send_wr write = host.request(IBV_WR_RDMA_WRITE, &data);
    ibv_send_wr flag = host.request(IBV_WR_RDMA_WRITE, &one_byte);
    write.wr.rdma.rkey = relaxed_key;
    write.send_flags = 0;
    write.next = &flag;
    flag.wr.rdma.remote_addr += kBytes;
    ASSERT_EQ(host.execute(write), IBV_WC_SUCCESS);
    ASSERT_EQ(std::string_view(peer.memory, kBytes + 1).find_first_not_of(round),
              std::string_view::npos);
  }
}

}  // namespace
}  // namespace tailrace::test
