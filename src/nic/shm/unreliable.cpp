// UC and UD. A request completes once its data has left the buffers, whatever becomes of it.

#include "nic/core/keys.h"
#include "nic/core/requester.h"
#include "nic/core/responder.h"
#include "nic/shm/transport.h"

namespace tailrace::nic::shm {
namespace {

/// kAdvanced once the packet has gone, or has been dropped because nobody takes it.
Step forward(Qp& qp, Link* link, const Packet& packet, const Buffers& buffers) {
  if (link == nullptr) {
    const Verdict verdict = respond(*qp.device, packet.segment, {buffers.parts()}, false);
    return verdict == kRequesterFault ? fail_next(qp, IBV_WC_LOC_PROT_ERR) : Step::kAdvanced;
  }
  const Link::Sent sent = link->transmit(qp, packet, buffers.parts(), {});
  if (sent.frame != nullptr || sent.obstacle == Link::kGone) return Step::kAdvanced;
  if (sent.obstacle == Link::kBadSource) return fail_next(qp, IBV_WC_LOC_PROT_ERR);
  return link->clogged() ? Step::kAdvanced : Step::kWait;
}

Step unicast(Qp& qp, Link* link, PortId port, const Packet& packet, const Buffers& buffers) {
  const bool arrives =
      link != nullptr ? link->leads_to(port)
                      : node_of(packet.segment.target_qp_num) == node_of(qp.number) && port == qp.device->port;
  return arrives ? forward(qp, link, packet, buffers) : Step::kAdvanced;
}

/// `offset` counts the links that have had the packet.
Step multicast(ShmTransport& home, Qp& qp, const Packet& packet, const Buffers& buffers) {
  const auto links = home.links.all();
  for (uint32_t& done = qp.requester.offset; done < links.size(); ++done) {
    if (links[done]->peer.header().multicast_members.load(std::memory_order_relaxed) != 0 &&
        forward(qp, links[done], packet, buffers) == Step::kWait) {
      return Step::kWait;
    }
  }
  return forward(qp, nullptr, packet, buffers);
}

Step send_datagram(ShmTransport& home, Qp& qp, Send& send) {
  const Route& route = send.route;
  ibv_grh grh;
  Buffers buffers;
  if (route.global) buffers.add(&(grh = qp.device->identity.grh_for(route, send.length)), kGrhBytes);
  if (!locate_data(qp, send, 0, send.length, buffers)) return fail_next(qp, IBV_WC_LOC_PROT_ERR);

  const Packet packet = Packet::carrying(segment_for(qp, send), kGrhBytes + kMtuBytes);
  const Step step = packet.segment.has(Segment::kMulticast)
                        ? multicast(home, qp, packet, buffers)
                        : unicast(qp, home.links.find(node_of(send.qp_num)), route.destination, packet, buffers);
  return step == Step::kAdvanced ? succeed(qp) : step;
}

Step send_connected(Qp& qp, Send& send) {
  Link* link = Path::of(qp).link;
  const Segment rest = segment_for(qp, send);
  const Packet packet = link != nullptr ? Packet::carrying(rest, link->max_body_bytes()) : Packet{rest};
  const Segment& segment = packet.segment;
  Buffers buffers;
  if (!locate_data(qp, send, segment.offset, segment.bytes, buffers)) {
    return fail_next(qp, IBV_WC_LOC_PROT_ERR);
  }
  if (unicast(qp, link, qp.peer_port, packet, buffers) == Step::kWait) return Step::kWait;
  qp.requester.offset += segment.bytes;
  return segment.is_last() ? succeed(qp) : Step::kAdvanced;
}

}  // namespace

Step send_unreliably(ShmTransport& home, Qp& qp, Send& send) {
  return qp.type == IBV_QPT_UD ? send_datagram(home, qp, send) : send_connected(qp, send);
}

}  // namespace tailrace::nic::shm
