#pragma once

#include <array>
#include <cstdint>

/// How the software NIC is known and addressed. A fabric looks like one host with one NIC, so
/// these are the same in every process. Numbers are in host byte order.
namespace tailrace::nic {

inline constexpr const char* kDeviceName = "tailrace0";
inline constexpr const char* kUverbsName = "uverbs0";
inline constexpr uint8_t kPort = 1;
inline constexpr uint16_t kLid = 1;
inline constexpr uint16_t kPkey = 0xffff;
inline constexpr uint64_t kGuid = 0x025452fffe000001;

/// The port's only GID: the link-local prefix, then the GUID.
inline constexpr std::array<uint8_t, 16> kGid = {0xfe, 0x80, 0,    0,    0,    0, 0, 0,
                                                 0x02, 0x54, 0x52, 0xff, 0xfe, 0, 0, 1};

/// A UD send to this QP number goes to the group that the address handle's GID names.
inline constexpr uint32_t kMulticastQpn = 0xffffff;
inline constexpr uint16_t kFirstMulticastLid = 0xc000;

}  // namespace tailrace::nic
