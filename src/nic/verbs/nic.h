#pragma once

#include <array>
#include <deque>

#include "base/options.h"
#include "interpose/verbs_table.h"
#include "nic/model/identity.h"
#include "nic/model/profile.h"

namespace tailrace::nic {

struct Device;

/// Gives a device its transport. Returns 0 or an errno.
using StartTransport = int (*)(Device& device, const Options& options);

/// The verbs of the software NICs that `options` asks for, which outlives them. Once in a process.
Explained<Verbs> verbs(const Options& options, StartTransport start_transport);

/// One software NIC, as the program's list of devices has it.
class Nic : public ibv_device {
 public:
  static Nic& of(ibv_device* device) { return *static_cast<Nic*>(device); }

  Nic(Identity own, const Profile& imitated);

  /// The default NIC of an iWARP imitation calls itself InfiniBand until a program uses the
  /// connection manager, since programs keep most of verbs from an iWARP device.
  void meet_connection_manager();
  bool is_iwarp();

  /// All contexts of a process share one device, which lasts while any is open.
  Result<Device*> open();
  void close();
  /// In a forked child.
  void leave_device_to_parent();

 private:
  /// libibverbs and vendors' libraries read their own fields past the end of an ibv_device. Any of
  /// those may be a pointer, so each leads to zeros.
  std::array<const void*, 64> padding_;
  Device* device_ = nullptr;
  uint32_t contexts_ = 0;

 public:
  const Identity identity;
  const Profile& profile;
};

std::deque<Nic>& nics();

}  // namespace tailrace::nic
