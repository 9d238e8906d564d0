#include "nic/shm/packet.h"

#include <algorithm>

namespace tailrace::nic::shm {

Packet Packet::carrying(const Segment& segment, uint32_t max_body_bytes) {
  Packet packet{segment};
  packet.body_bytes = packet.segment.bytes = std::min(segment.bytes, max_body_bytes);
  const bool is_plain = is_send(segment.opcode) && !segment.has(Segment::kUd);
  if (!is_plain || packet.body_bytes != segment.length) packet.form = Head::kExtent;
  return packet;
}

void encode(const Packet& packet, Cell& frame) {
  const Segment& segment = packet.segment;
  new (frame.body) Head{.target = static_cast<uint16_t>(segment.target_qp_num),
                        .source = static_cast<uint16_t>(segment.source_qp_num),
                        .opcode = segment.opcode,
                        .flags = static_cast<uint8_t>(segment.flags | packet.form),
                        .body_bytes = packet.body_bytes,
                        .immediate = segment.immediate,
                        .terms = segment.terms};
  if ((packet.form & Head::kExtent) == 0) return;
  const Extent extent{segment.address, segment.key, segment.length, segment.offset, segment.bytes};
  memcpy(frame.body + sizeof(Head), &extent, sizeof extent);
}

bool decode(const Cell& frame, uint32_t cells, NodeId from, Packet& packet) {
  Head head;
  memcpy(&head, frame.body, sizeof head);
  packet.form = head.flags & (Head::kExtent | Head::kLent);
  packet.body_bytes = head.body_bytes;
  if (cells_for(packet) > cells) return false;
  Extent extent{.length = head.body_bytes, .bytes = head.body_bytes};
  if (packet.form != 0) memcpy(&extent, frame.body + sizeof head, sizeof extent);
  packet.segment = {.opcode = head.opcode,
                    .flags = static_cast<uint8_t>(head.flags & ~packet.form),
                    .terms = head.terms,
                    .source_qp_num = from << kQpIndexBits | head.source,
                    .target_qp_num = head.target,
                    .immediate = head.immediate,
                    .address = extent.address,
                    .key = extent.key,
                    .length = extent.length,
                    .offset = extent.offset,
                    .bytes = extent.bytes};
  return packet.form != Head::kLent && uint64_t{extent.offset} + extent.bytes <= extent.length &&
         (packet.is_lent() || extent.bytes == head.body_bytes);
}

}  // namespace tailrace::nic::shm
