// Usage: cluster_node SECONDS PEER_ADDRESS...
//
// One host of scripts/cluster-soak. It keeps a connection to each peer, takes any that come, and
// sends sealed messages both ways. For each connection that ends it prints a line for the script to
// set beside the other end's: NAME SIDE POSTED ACKNOWLEDGED RECEIVED.

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <chrono>
#include <list>
#include <optional>
#include <random>
#include <string>

#include "product/soak/fail.h"
#include "product/soak/payload.h"

namespace tailrace::soak {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint16_t kPort = 7471;
constexpr uint32_t kDepth = 8;

std::mt19937_64 draw{std::random_device()()};

/// One queue's requests. A wr_id is twice the number of the request, plus 1 for a receive.
struct Queue {
  uint64_t posted = 0;
  uint64_t completed = 0;
  uint64_t succeeded = 0;
};

struct Connection {
  /// Creates the QP. Returns false if the client has withdrawn its connection request, because
  /// rdma_create_qp then fails with EINVAL, as it does on Linux.
  bool open() {
    cq = ibv_create_cq(id->verbs, 2 * kDepth, nullptr, nullptr, 0);
    ibv_qp_init_attr init{.send_cq = cq,
                          .recv_cq = cq,
                          .cap = {kDepth, kDepth, 1, 1},
                          .qp_type = IBV_QPT_RC,
                          .sq_sig_all = 1};
    uint8_t timeout = 14;  // Half a second in all, which some mishaps outlast.
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    require(cq != nullptr, "ibv_create_cq");
    if (rdma_create_qp(id, nullptr, &init) != 0) {
      require(peer == nullptr && errno == EINVAL, "rdma_create_qp");
      return false;
    }
    region = ibv_reg_mr(id->pd, &buffers, sizeof buffers, int{IBV_ACCESS_LOCAL_WRITE});
    require(region != nullptr, "ibv_reg_mr");
    while (receives.posted < kDepth) receive();
    return true;
  }

  void receive() {
    ibv_sge part{reinterpret_cast<uintptr_t>(&buffers[1][receives.posted % kDepth]),
                 sizeof(Payload), region->lkey};
    ibv_recv_wr request{.wr_id = 2 * receives.posted++ + 1, .sg_list = &part, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    require((errno = ibv_post_recv(id->qp, &request, &bad)) == 0, "ibv_post_recv");
  }

  void send() {
    Payload& payload = buffers[0][sends.posted % kDepth];
    const size_t words =
        draw() % 8 == 0 ? Payload::kMostWords : Payload::kLeastWords + draw() % 200;
    payload.seal(sends.posted, words, draw());
    ibv_sge part{reinterpret_cast<uintptr_t>(&payload), static_cast<uint32_t>(words * 8),
                 region->lkey};
    ibv_send_wr request{
        .wr_id = 2 * sends.posted++, .sg_list = &part, .num_sge = 1, .opcode = IBV_WR_SEND};
    ibv_send_wr* bad = nullptr;
    require((errno = ibv_post_send(id->qp, &request, &bad)) == 0, "ibv_post_send");
  }

  void take_completions() {
    for (ibv_wc done; cq != nullptr && ibv_poll_cq(cq, 1, &done) == 1;) {
      Queue& queue = done.wr_id % 2 != 0 ? receives : sends;
      if (done.wr_id / 2 != queue.completed++)
        fail("a completion is lost, doubled or out of order");
      if (done.status != IBV_WC_SUCCESS) {
        end();
        continue;
      }
      if (queue.succeeded++ != done.wr_id / 2) fail("a success follows an error");
      if (&queue == &sends) continue;
      if (!buffers[1][done.wr_id / 2 % kDepth].holds(done.wr_id / 2, done.byte_len / 8))
        fail("a message is wrong");
      if (!ended) receive();
    }
  }

  void end() {
    if (ended) return;
    ended = Clock::now();
    ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
    if (id->qp != nullptr) ibv_modify_qp(id->qp, &error, IBV_QP_STATE);
  }

  /// True once it is gone.
  bool step() {
    take_completions();
    while (established && !ended && sends.posted - sends.completed < kDepth) send();
    if (!ended) return false;
    if (sends.completed != sends.posted || receives.completed != receives.posted) {
      if (Clock::now() > *ended + std::chrono::seconds(30)) fail("a request never completed");
      return false;
    }
    printf("%lx %s %lu %lu %lu\n", name, peer != nullptr ? "active" : "passive", sends.posted,
           sends.succeeded, receives.succeeded);
    if (id->qp != nullptr) rdma_destroy_qp(id);
    if (region != nullptr) ibv_dereg_mr(region);
    if (cq != nullptr) ibv_destroy_cq(cq);
    rdma_destroy_id(id);
    return true;
  }

  const char* peer = nullptr;  ///< Null on the passive side.
  uint64_t name = draw();
  rdma_cm_id* id = nullptr;
  ibv_cq* cq = nullptr;
  ibv_mr* region = nullptr;
  bool established = false;
  std::optional<Clock::time_point> ended;
  Queue sends;
  Queue receives;
  Payload buffers[2][kDepth];
};

class Node {
 public:
  Node() {
    rdma_cm_id* listener = nullptr;
    sockaddr_in any{AF_INET, htons(kPort)};
    require(channel_ != nullptr && rdma_create_id(channel_, &listener, nullptr, RDMA_PS_TCP) == 0 &&
                rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&any)) == 0 &&
                rdma_listen(listener, 64) == 0,
            "listen");
    fcntl(channel_->fd, F_SETFL, O_NONBLOCK);
  }

  void call(const char* peer) {
    Connection& connection = connections_.emplace_back(Connection{peer});
    sockaddr_in address{AF_INET, htons(kPort), {inet_addr(peer)}};
    require(rdma_create_id(channel_, &connection.id, &connection, RDMA_PS_TCP) == 0 &&
                rdma_resolve_addr(connection.id, nullptr, reinterpret_cast<sockaddr*>(&address),
                                  1000) == 0,
            "resolve");
  }

  void run_until(Clock::time_point end) {
    for (bool over = false; !over || !connections_.empty(); over = Clock::now() > end) {
      pollfd events{channel_->fd, POLLIN};
      poll(&events, 1, 20);
      for (rdma_cm_event* event = nullptr; rdma_get_cm_event(channel_, &event) == 0;
           rdma_ack_cm_event(event))
        handle(*event);
      for (auto at = connections_.begin(); at != connections_.end();) {
        if (over) at->end();
        const bool gone = at->step();
        if (gone && !over && at->peer != nullptr) call(at->peer);
        at = gone ? connections_.erase(at) : std::next(at);
      }
    }
  }

 private:
  void handle(const rdma_cm_event& event) {
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
      event.id->context = &connections_.emplace_back();
    Connection& connection = *static_cast<Connection*>(event.id->context);
    rdma_conn_param terms{.private_data = &connection.name,
                          .private_data_len = sizeof connection.name,
                          .retry_count = 7,
                          .rnr_retry_count = 7};
    bool failed = false;
    switch (event.event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        failed = rdma_resolve_route(event.id, 1000) != 0;
        break;
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        failed = !connection.open() || rdma_connect(event.id, &terms) != 0;
        break;
      case RDMA_CM_EVENT_CONNECT_REQUEST:
        memcpy(&connection.name, event.param.conn.private_data, sizeof connection.name);
        connection.id = event.id;
        failed = !connection.open() || rdma_accept(event.id, &terms) != 0;
        break;
      case RDMA_CM_EVENT_ESTABLISHED:
        connection.established = true;
        break;
      default:
        failed = true;
    }
    if (failed) connection.end();
  }

  rdma_event_channel* channel_ = rdma_create_event_channel();
  std::list<Connection> connections_;
};

}  // namespace
}  // namespace tailrace::soak

int main(int argc, char** argv) {
  using namespace tailrace::soak;
  if (argc < 2) fail("usage: cluster_node SECONDS PEER_ADDRESS...");
  static auto* const node = new Node;
  for (int i = 2; i < argc; ++i) node->call(argv[i]);
  node->run_until(Clock::now() + std::chrono::seconds(atoi(argv[1])));
}
