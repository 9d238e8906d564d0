// The QP state machine, queue limits and shared receive queues.

#include "lab/nic/peer.h"

namespace tailrace::test {
namespace {

TEST(States, OnlyTheStandardTransitionsAndMasksPass) {
  const Side host;
  EXPECT_EQ(move_to(host.qp, IBV_QPS_ERR), EINVAL);
  EXPECT_EQ(move_to(host.qp, IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(move_to(host.qp, IBV_QPS_INIT), EINVAL);
  constexpr int kInit = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .port_num = 2};
  EXPECT_EQ(ibv_modify_qp(host.qp, &attr, kInit), EINVAL);
  attr.port_num = 1;
  EXPECT_EQ(ibv_modify_qp(host.qp, &attr, kInit | IBV_QP_QKEY), EINVAL);
  EXPECT_EQ(state_of(host.qp), IBV_QPS_RESET);
  EXPECT_EQ(host.receive(), EINVAL);

  ASSERT_EQ(ibv_modify_qp(host.qp, &attr, kInit), 0);
  EXPECT_EQ(host.receive(), 0);
  EXPECT_EQ(host.post(IBV_WR_SEND, 0), EINVAL);
  ASSERT_EQ(move_to(host.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(ibv_modify_qp(host.qp, &attr, kInit), EINVAL);
  EXPECT_EQ(move_to(host.qp, IBV_QPS_RESET), 0);
}

TEST(Limits, CreationPastThemFails) {
  const Side host;
  ibv_device_attr device;
  ASSERT_EQ(ibv_query_device(host.context, &device), 0);
  const auto error_of = [&](ibv_qp_cap cap, ibv_qp_type type) {
    ibv_qp_init_attr settings = host.qp_settings(type);
    settings.cap = cap;
    ibv_qp* qp = ibv_create_qp(host.pd, &settings);
    return qp != nullptr ? ibv_destroy_qp(qp) : errno;
  };
  const uint32_t depth = device.max_qp_wr;
  const uint32_t parts = device.max_sge;
  EXPECT_EQ(error_of({depth, depth, parts, parts}, IBV_QPT_RC), 0);
  EXPECT_EQ(error_of({depth + 1}, IBV_QPT_RC), EINVAL);
  EXPECT_EQ(error_of({1, 1, 1, parts + 1}, IBV_QPT_RC), EINVAL);
  EXPECT_EQ(error_of({1, 1}, IBV_QPT_RAW_PACKET), EOPNOTSUPP);
  EXPECT_EQ(ibv_create_cq(host.context, device.max_cqe + 1, nullptr, nullptr, 0), nullptr);
  EXPECT_EQ(ibv_destroy_cq(host.sends), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(host.channel), EBUSY);
}

using Queues = Pair;
IN_EVERY_PLACE(Queues);

TEST_P(Queues, ASlotIsFreeOnceALaterCompletionIsPolled) {
  ibv_send_wr silent = host.request(IBV_WR_RDMA_WRITE, nullptr);
  silent.send_flags = 0;
  for (uint32_t i = 1; i < Side::kDepth; ++i) ASSERT_EQ(host.post(silent), 0);
  ASSERT_EQ(ibv_req_notify_cq(host.sends, 0), 0);
  ASSERT_EQ(host.post(IBV_WR_RDMA_WRITE, 0), 0);
  ASSERT_TRUE(is_readable(host.channel->fd));
  EXPECT_EQ(host.post(silent), ENOMEM);
  await(host.sends);
  for (uint32_t i = 0; i < Side::kDepth; ++i) ASSERT_EQ(host.post(silent), 0);
  EXPECT_EQ(host.post(silent), ENOMEM);
}

TEST_P(Queues, AListIsTakenUpToItsFirstBadRequest) {
  ibv_send_wr list[] = {host.request(IBV_WR_RDMA_WRITE, nullptr, 1),
                        host.request(IBV_WR_TSO, nullptr, 2),
                        host.request(IBV_WR_RDMA_WRITE, nullptr, 3)};
  list[0].next = &list[1];
  list[1].next = &list[2];
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(host.qp, list, &bad), EINVAL);
  EXPECT_EQ(bad, &list[1]);
  EXPECT_EQ(await(host.sends).wr_id, 1);
  EXPECT_TRUE(is_quiet(host.sends));
}

TEST_P(Queues, SqdFinishesWhatHasStartedAndHoldsTheRest) {
  peer.receive();
  ASSERT_EQ(host.post(IBV_WR_SEND, 100, 1), 0);
  ibv_qp_attr attr{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
  ASSERT_EQ(ibv_modify_qp(host.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
  ASSERT_EQ(host.post(IBV_WR_RDMA_WRITE, 8, 2), 0);
  EXPECT_EQ(host.next_event(), IBV_EVENT_SQ_DRAINED);
  EXPECT_EQ(await(host.sends).wr_id, 1);
  EXPECT_TRUE(is_quiet(host.sends));
  ASSERT_EQ(move_to(host.qp, IBV_QPS_RTS), 0);
  EXPECT_EQ(await(host.sends).wr_id, 2);
}

TEST_P(Queues, SqdGoesOnRetryingSendsThatFoundNoReceive) {
  ASSERT_EQ(host.post(IBV_WR_SEND, 8, 1), 0);
  ASSERT_TRUE(is_quiet(host.sends));
  ibv_qp_attr attr{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
  ASSERT_EQ(ibv_modify_qp(host.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
  ASSERT_EQ(host.post(IBV_WR_RDMA_WRITE, 8, 2), 0);
  EXPECT_TRUE(is_quiet(host.sends));
  ASSERT_EQ(move_to(host.qp, IBV_QPS_RTS), EINVAL);
  peer.receive();
  EXPECT_EQ(await(host.sends).wr_id, 1);
  EXPECT_EQ(host.next_event(), IBV_EVENT_SQ_DRAINED);
  EXPECT_TRUE(is_quiet(host.sends));
  ASSERT_EQ(move_to(host.qp, IBV_QPS_RTS), 0);
  EXPECT_EQ(await(host.sends).wr_id, 2);
}

TEST(States, AQpDoesNotDrainWhileItsPeerIsSilent) {
  Side host;
  const Side silent;
  host.connect(silent.address(), {.timeout = 0});
  ASSERT_EQ(host.post(IBV_WR_SEND, 8), 0);
  ASSERT_EQ(move_to(host.qp, IBV_QPS_SQD), 0);
  EXPECT_EQ(move_to(host.qp, IBV_QPS_RTS), EINVAL);
  ASSERT_EQ(move_to(host.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(await(host.sends).status, IBV_WC_WR_FLUSH_ERR);
}

TEST(States, AQpResumesFromSqdOnlyOnceItHasDrained) {
  Peer peer;
  Side host;
  constexpr Tuning kPatient{.timeout = 0};
  peer.connect(host, kPatient, kPatient);
  peer.receive();
  peer.stop();
  ASSERT_EQ(host.post(IBV_WR_SEND, 8), 0);
  ibv_qp_attr attr{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
  ASSERT_EQ(ibv_modify_qp(host.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
  EXPECT_EQ(move_to(host.qp, IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(move_to(host.qp, IBV_QPS_SQD), EINVAL);
  ASSERT_EQ(state_of(host.qp), IBV_QPS_SQD);
  peer.resume();
  EXPECT_EQ(host.next_event(), IBV_EVENT_SQ_DRAINED);
  EXPECT_EQ(move_to(host.qp, IBV_QPS_RTS), 0);
  EXPECT_EQ(await(host.sends).status, IBV_WC_SUCCESS);
}

class Shared : public Pair {
 protected:
  Shared() {
    ibv_srq_init_attr init{.attr = {.max_wr = 4, .max_sge = 1}};
    host.srq = ibv_create_srq(host.pd, &init);
    host.remake_qp(host.qp_settings());
    for (uint64_t id = 0; id < 4; ++id) EXPECT_EQ(host.receive(host.part(0, 100000), id), 0);
  }
  uint64_t id_of_next_receive() {
    peer.run([](Side& other) { EXPECT_EQ(other.execute(IBV_WR_SEND, 100000), IBV_WC_SUCCESS); });
    return await(host.receives).wr_id;
  }
};
IN_EVERY_PLACE(Shared);

TEST_P(Shared, TheLimitFiresOnceBelowIt) {
  ibv_srq_attr attr{.srq_limit = 3};
  ASSERT_EQ(ibv_modify_srq(host.srq, &attr, IBV_SRQ_LIMIT), 0);
  EXPECT_EQ(id_of_next_receive(), 0);
  EXPECT_FALSE(is_readable(host.context->async_fd, {}));
  EXPECT_EQ(id_of_next_receive(), 1);
  EXPECT_EQ(host.next_event(), IBV_EVENT_SRQ_LIMIT_REACHED);
  EXPECT_EQ(id_of_next_receive(), 2);
  EXPECT_FALSE(is_readable(host.context->async_fd, {}));
}

TEST_P(Shared, ReceivesOutliveAQpAndAResize) {
  EXPECT_EQ(host.receive(), ENOMEM);
  EXPECT_EQ(id_of_next_receive(), 0);
  ASSERT_EQ(move_to(host.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(host.next_event(), IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_TRUE(is_quiet(host.receives));
  EXPECT_EQ(ibv_destroy_srq(host.srq), EBUSY);

  ibv_srq_attr attr{.max_wr = 100};
  ASSERT_EQ(ibv_modify_srq(host.srq, &attr, IBV_SRQ_MAX_WR), 0);
  for (int i = 3; i < 100; ++i) ASSERT_EQ(host.receive(), 0);
  host.remake_qp(host.qp_settings());
  peer.connect(host);
  EXPECT_EQ(id_of_next_receive(), 1);
}

}  // namespace
}  // namespace tailrace::test
