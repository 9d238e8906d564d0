#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>
#include <vector>

namespace tailrace::nic {

inline constexpr uint8_t kPort = 1;  ///< A NIC has one.
inline constexpr uint16_t kPkey = 0xffff;

/// A UD send to this QP number goes to the group that the address handle's GID names.
inline constexpr uint32_t kMulticastQpn = 0xffffff;

inline bool is_multicast(const ibv_gid& gid) { return gid.raw[0] == 0xff; }

/// Tells ports apart, whichever of its addresses one is called by.
enum class PortId : uint32_t { kNobody };

/// What an address handle says, copied so that the handle may go while the request waits.
struct Route {
  PortId destination;
  bool multicast;
  bool global;
  uint8_t service_level;
  uint8_t traffic_class;
  uint8_t hop_limit;
  uint8_t source_gid;
  uint32_t flow_label;
  uint8_t gid[16];
};

enum class LinkLayer : uint8_t { kInfiniBand, kRoce, kIwarp };

struct GidEntry {
  ibv_gid gid;
  ibv_gid_type type;
};

/// How one NIC is known and addressed. Numbers are in host byte order.
struct Identity {
  /// The same in every process, so that a fabric looks like one host with one NIC.
  static Identity of_default_nic();

  std::string name() const { return "tailrace" + std::to_string(index); }
  std::string uverbs_name() const { return "uverbs" + std::to_string(index); }
  PortId port() const;

  bool is_valid(const ibv_ah_attr& attr) const;
  Route route_of(const ibv_ah_attr& attr) const;
  /// The first entry of the table that has this GID, or -1.
  int find_gid(const ibv_gid& gid) const;
  /// The 40 bytes that come before a datagram's data.
  ibv_grh grh_for(const Route& route, uint32_t payload_bytes) const;

  uint32_t index = 0;  ///< In the process's list of devices.
  LinkLayer link = LinkLayer::kInfiniBand;
  uint64_t guid = 0;
  uint16_t lid = 0;
  std::vector<GidEntry> gids;  ///< The rest of the table is empty.
};

}  // namespace tailrace::nic
