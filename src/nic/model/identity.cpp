#include "nic/model/identity.h"

#include <endian.h>

#include <algorithm>
#include <cstring>

namespace tailrace::nic {

Identity Identity::of_default_nic() {
  constexpr uint64_t kGuid = 0x025452fffe000001;
  const ibv_gid gid{.global = {htobe64(uint64_t{0xfe80} << 48), htobe64(kGuid)}};
  // Several times over, for programs that habitually use entry 1 or 3.
  return {.guid = kGuid, .lid = 1, .gids = std::vector(4, GidEntry{gid, IBV_GID_TYPE_IB})};
}

PortId Identity::port() const { return PortId{lid}; }

bool Identity::is_valid(const ibv_ah_attr& attr) const {
  return attr.port_num == kPort && (attr.is_global == 0 || attr.grh.sgid_index < gids.size());
}

Route Identity::route_of(const ibv_ah_attr& attr) const {
  const bool global = attr.is_global != 0;
  Route route{.destination = global && find_gid(attr.grh.dgid) >= 0 ? port() : PortId{attr.dlid},
              .multicast = global && is_multicast(attr.grh.dgid),
              .global = global,
              .service_level = static_cast<uint8_t>(attr.sl & 0xf),
              .traffic_class = attr.grh.traffic_class,
              .hop_limit = attr.grh.hop_limit,
              .source_gid = attr.grh.sgid_index,
              .flow_label = attr.grh.flow_label};
  memcpy(route.gid, attr.grh.dgid.raw, sizeof route.gid);
  return route;
}

int Identity::find_gid(const ibv_gid& gid) const {
  const auto found = std::ranges::find_if(
      gids, [&](const GidEntry& entry) { return std::ranges::equal(entry.gid.raw, gid.raw); });
  return found != gids.end() ? static_cast<int>(found - gids.begin()) : -1;
}

ibv_grh Identity::grh_for(const Route& route, uint32_t payload_bytes) const {
  constexpr uint32_t kVersion = 6;
  constexpr uint8_t kTransportHeader = 0x1b;
  constexpr uint32_t kHeadersAndCrcBytes = 24;
  ibv_grh grh{.version_tclass_flow = htobe32(kVersion << 28 | uint32_t{route.traffic_class} << 20 |
                                             (route.flow_label & 0xfffff)),
              .paylen = htobe16((payload_bytes + 3) / 4 * 4 + kHeadersAndCrcBytes),
              .next_hdr = kTransportHeader,
              .hop_limit = route.hop_limit};
  grh.sgid = gids[route.source_gid].gid;
  memcpy(grh.dgid.raw, route.gid, sizeof route.gid);
  return grh;
}


}  // namespace tailrace::nic
