#pragma once

#include "fabric/network.h"
#include "nic/core/device.h"
#include "nic/shm/agent.h"
#include "nic/shm/direct.h"
#include "nic/shm/links.h"

namespace tailrace::nic::shm {

/// Gives the device a transport through the fabric's shared memory. Returns 0 or an errno.
int start_transport(Device& device, fabric::Network& network, fabric::Slot slot,
                    const Options& options);

/// Where a QP's packets go, and what its peer may do directly.
struct alignas(64) Path final : Transport::QpState {
  static Path& of(const Qp& qp) { return static_cast<Path&>(*qp.transport_state); }

  Link* link = nullptr;  ///< To the peer of a connected QP, if that is another node.
  bool lending = false;  ///< A packet in flight may refer to the program's buffers.
  QueueGrant* grant = nullptr;
  Link* granted_to = nullptr;

  Meter to_self;
  /// Under `tailrace net loss`: the request being tried, and how many of its packets have passed.
  uint32_t lossy_request = 0;
  uint32_t packets_through = 0;
  bool packet_lost = false;

  std::atomic<bool> waits_for_room = false;
  const Link* waits_on = nullptr;  ///< Under the requester's lock.
  Qp* next_waiter = nullptr;       ///< Under the lock of the link that it waits for.
};

/// Rings between the processes of a fabric, and direct copies where the kernel allows them.
class ShmTransport final : public Transport {
 public:
  ShmTransport(Device& served, fabric::Network& wires, std::unique_ptr<Node> joined);

  int reach(const Route& /*route*/, uint32_t qp_num) override {
    return links.connect(node_of(qp_num));
  }
  int reach_groups() override;
  void poll(const Goal& goal, uint32_t round) override;
  bool progress() override;
  void prepare_to_sleep() override;
  void count_traffic() override;
  void stop() override;
  void disown() override { node->disown(); }
  uint32_t adopt(Qp& qp) override;
  Step send(Qp& qp, Send& send) override;
  void abandon_sends(Qp& qp) override;
  void invite(Qp& qp) override;
  void wake() override { header.doorbell.ring_urgently(); }
  void count_group_members(uint32_t members) override { header.multicast_members = members; }

  // grants.cpp
  void modified(Qp& qp, ibv_qp_state state, int mask) override;
  void recall(Qp& qp, const KeySlot& region) override;
  void stop_receiving(Qp& qp) override;
  void expose(KeySlot& region) override;
  void withdraw(KeySlot& region) override;
  /// Where the request's range lies in the peer, if its grants allow the request for certain.
  char* find_permit(const Qp& qp, const Send& send, Permit& permit) const;

  /// As `count_traffic`, less what stays within the device, which takes a walk of its QPs.
  void count_links_traffic();
  /// Whether the program may wait for an event, and leave the device's work to the agent.
  bool may_sleep() const { return device.armed_cqs != 0 && (armed || !spins); }
  fabric::Slot slot() const { return node->owner().port.slot; }

  Device& device;
  fabric::Network& network;
  const std::unique_ptr<Node> node;
  Header& header;
  Links links{*this};
  alignas(64) std::atomic<bool> polled = false;  ///< Since the agent last looked.
  std::atomic<bool> armed = false;               ///< Likewise.
  /// It has long polled and armed nothing, as UCX does beside a CQ that it keeps armed.
  std::atomic<bool> spins = false;
  DirectCopier copier{*node};
  std::mutex counting;
  Agent agent{*this};
};

inline bool is_here(const Qp& qp, uint32_t other_qp_num, PortId its_port) {
  return node_of(other_qp_num) == node_of(qp.number) && its_port == qp.device->port;
}

/// In a request's note: a direct copy has failed, so the responder is to judge it. The other bits
/// are for impairments.cpp.
inline constexpr uint32_t kByRing = 1;

/// What a troubled network does to the next request, on its way to the NIC at `to`.
enum class Fate { kPasses, kLater, kLost };
Fate fate_of(ShmTransport& home, Qp& qp, Send& send, fabric::Slot to);

// reliable.cpp and unreliable.cpp. Each needs the requester's lock.
Step send_reliably(ShmTransport& home, Qp& qp, Send& send);
Step send_unreliably(ShmTransport& home, Qp& qp, Send& send);
/// Takes the answer to a packet of the present epoch. `frame` has any data that came back.
void take_answer(Qp& qp, const InFlight& packet, Verdict verdict, Cell& frame);

}  // namespace tailrace::nic::shm
