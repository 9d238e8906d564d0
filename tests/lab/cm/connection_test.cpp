#include <gmock/gmock.h>
#include <rdma/rdma_verbs.h>

#include <thread>

#include "lab/cm/endpoints.h"
#include "support/process.h"

namespace tailrace::test {
namespace {

std::string padded(std::string text, size_t size) {
  text.resize(size);
  return text;
}

TEST(Connection, CarriesSendsAndReadsOnBothFamilies) {
  for (const char* host : {"127.0.0.1", "::1"}) {
    const CmPair pair(host);
    Buffer sent(pair.client, "hello");
    Buffer received(pair.server, ".....");
    Buffer read_back(pair.client, ".....");
    ASSERT_EQ(rdma_post_recv(pair.server.get(), nullptr, received.mr()->addr, 5, received.mr()), 0);
    pair.establish();
    EXPECT_EQ(host_of(rdma_get_peer_addr(pair.server.get())), host);
    EXPECT_EQ(ntohs(rdma_get_dst_port(pair.server.get())), pair.client.port());
    EXPECT_EQ(pair.server.port(), pair.listener.port());

    ASSERT_EQ(rdma_post_send(pair.client.get(), nullptr, sent.mr()->addr, 5, sent.mr(), 0), 0);
    ASSERT_EQ(next_completion(pair.server->recv_cq).status, IBV_WC_SUCCESS);
    ASSERT_EQ(rdma_post_read(pair.client.get(), nullptr, read_back.mr()->addr, 5, read_back.mr(),
                             IBV_SEND_SIGNALED, reinterpret_cast<uintptr_t>(received.mr()->addr),
                             received.mr()->rkey),
              0);
    ASSERT_EQ(next_completion(pair.client->send_cq).status, IBV_WC_SUCCESS);
    EXPECT_EQ(read_back.bytes(), "hello");
  }
}

class Handshake : public testing::Test {
 protected:
  Channel server_channel;
  Channel client_channel;
  Id listener = listening(server_channel);
  Id client = resolved(client_channel, "127.0.0.1", listener.port());
};

TEST_F(Handshake, NegotiatesParametersAndCarriesPrivateData) {
  const std::string question = "question";
  const std::string answer(196, 'a');
  uint8_t timeout = 12;
  ASSERT_EQ(rdma_set_option(client.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1),
            0);
  client.create_qp();
  rdma_conn_param asked = parameters(question);
  asked.initiator_depth = 4;
  asked.responder_resources = 2;
  asked.retry_count = 5;
  asked.rnr_retry_count = 3;
  connect(client, asked);

  const CmEvent request = server_channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id server(request.id);
  EXPECT_EQ(request.listen_id, listener.get());
  EXPECT_EQ(request.data, padded(question, 56));
  EXPECT_EQ(request.param.conn.responder_resources, 4);
  EXPECT_EQ(request.param.conn.initiator_depth, 2);
  EXPECT_EQ(request.param.conn.qp_num, client->qp->qp_num);
  server.create_qp();
  rdma_conn_param granted = parameters(answer);
  granted.responder_resources = 3;
  accept(server, granted);
  EXPECT_EQ(client_channel.expect(RDMA_CM_EVENT_ESTABLISHED).data, answer);

  const ibv_qp_attr active = attributes_of(client);
  const ibv_qp_attr passive = attributes_of(server);
  EXPECT_EQ(active.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(active.dest_qp_num, server->qp->qp_num);
  EXPECT_EQ(active.max_rd_atomic, 3);
  EXPECT_EQ(active.timeout, 12);
  EXPECT_EQ(active.rnr_retry, 7);
  EXPECT_EQ(passive.rnr_retry, 3);
  EXPECT_EQ(passive.retry_cnt, 5);
  EXPECT_EQ(passive.rq_psn, active.sq_psn);
}

TEST_F(Handshake, RefusesTooMuchPrivateData) {
  const std::string too_much(57, 'x');
  rdma_conn_param asked = parameters(too_much);
  EXPECT_EQ(error_of(rdma_connect(client.get(), &asked)), EINVAL);
  connect(client);
  EXPECT_NE(Id(server_channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id).get(), nullptr);
}

TEST_F(Handshake, ARejectCarriesPrivateData) {
  connect(client);
  const Id server(server_channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  ASSERT_EQ(rdma_reject(server.get(), "busy", 4), 0);
  const CmEvent rejected = client_channel.expect(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejected.status, 28);
  EXPECT_EQ(rejected.data, padded("busy", 148));
}

TEST_F(Handshake, DestroyingAListenerRejectsItsUnreadRequests) {
  connect(client);
  ASSERT_TRUE(readable(server_channel.fd(), kPatienceMs));
  listener = Id();
  EXPECT_FALSE(readable(server_channel.fd(), 0));
  EXPECT_EQ(client_channel.expect(RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST_F(Handshake, ARequestWhoseClientHasLeftCanHaveNoQp) {
  connect(client);
  const Id server(server_channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  client = Id();
  // As on Linux, an id gets no event until it is accepted. Only its calls show that it is closed.
  ASSERT_TRUE(eventually([&] {
    ibv_qp_attr attr{.qp_state = IBV_QPS_INIT};
    int mask = 0;
    return rdma_init_qp_attr(server.get(), &attr, &mask) != 0;
  }));
  ibv_qp_init_attr init{.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(error_of(rdma_create_qp(server.get(), nullptr, &init)), EINVAL);
  EXPECT_FALSE(readable(server_channel.fd(), 0));
}

TEST_F(Handshake, AProgramThatOwnsItsQpEstablishesByHand) {
  connect(client);
  const Id server(server_channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  rdma_conn_param granted = parameters();
  granted.qp_num = 77;
  accept(server, granted);
  client_channel.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  ASSERT_EQ(rdma_init_qp_attr(client.get(), &attr, &mask), 0);
  EXPECT_EQ(attr.dest_qp_num, 77U);
  EXPECT_FALSE(readable(server_channel.fd(), 0));
  ASSERT_EQ(rdma_establish(client.get()), 0);
  server_channel.expect(RDMA_CM_EVENT_ESTABLISHED);
}

TEST(Connection, NotifyEstablishesWithoutThePeersWord) {
  const CmPair pair;
  accept(pair.server);
  ASSERT_EQ(rdma_notify(pair.server.get(), IBV_EVENT_COMM_EST), 0);
  pair.server_channel.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(error_of(rdma_notify(pair.server.get(), IBV_EVENT_COMM_EST)), EISCONN);
}

TEST(Connection, EndsWithDisconnectedThenTimewaitOnBothSides) {
  const CmPair pair;
  pair.establish();
  ASSERT_EQ(rdma_disconnect(pair.client.get()), 0);
  pair.server_channel.expect(RDMA_CM_EVENT_DISCONNECTED);
  ASSERT_EQ(rdma_disconnect(pair.server.get()), 0);
  pair.client_channel.expect(RDMA_CM_EVENT_DISCONNECTED);
  for (const Channel* channel : {&pair.client_channel, &pair.server_channel}) {
    channel->expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
    EXPECT_FALSE(readable(channel->fd(), 0));
  }
}

TEST(Connection, AClientThatLeavesBeforeItIsReadyRejectsTheServer) {
  CmPair pair;
  accept(pair.server);
  pair.client = Id();
  EXPECT_EQ(pair.server_channel.next().event, RDMA_CM_EVENT_REJECTED);
}

TEST(Connection, SynchronousEndpointsConnectAndDisconnect) {
  const auto endpoint = [](const std::string& port, int flags) {
    const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    rdma_addrinfo* info = nullptr;
    must(rdma_getaddrinfo("127.0.0.1", port.c_str(), &hints, &info), "rdma_getaddrinfo");
    ibv_qp_init_attr init{.cap = {1, 1, 1, 1, 0}};
    rdma_cm_id* id = nullptr;
    must(rdma_create_ep(&id, info, nullptr, &init), "rdma_create_ep");
    rdma_freeaddrinfo(info);
    return Id(id);
  };
  Id listener = endpoint("0", RAI_PASSIVE);
  ASSERT_EQ(rdma_listen(listener.get(), 1), 0);
  const std::string port = std::to_string(listener.port());
  std::thread serving([&] {
    rdma_cm_id* request = nullptr;
    ASSERT_EQ(rdma_get_request(listener.get(), &request), 0);
    const Id server(request);
    EXPECT_EQ(rdma_accept(request, nullptr), 0);
    EXPECT_EQ(rdma_disconnect(request), 0);
  });
  const Id client = endpoint(port, 0);
  EXPECT_EQ(rdma_connect(client.get(), nullptr), 0);
  serving.join();
  EXPECT_EQ(rdma_disconnect(client.get()), 0);
  EXPECT_EQ(client->event->event, RDMA_CM_EVENT_DISCONNECTED);

  listener = Id();
  EXPECT_EQ(error_of(rdma_connect(endpoint(port, 0).get(), nullptr)), ECONNREFUSED);
}

}  // namespace
}  // namespace tailrace::test
