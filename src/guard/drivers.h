#pragma once

#include <optional>
#include <string_view>

#include "flush/policy.h"

namespace tailrace::guard {

struct Driver {
  std::string_view name;
  flush::Policy policy;
  const char* obstacle = nullptr;  ///< Why its devices are left unguarded.
  /// The provider passes an arming on to the device only in its next poll.
  bool arms_at_next_poll = false;
  /// The provider drops the CQEs that are unpolled when its modify-to-ERR returns, so the kernel
  /// gets that command first, with a harvest in between.
  bool kernel_stops_first = false;
};

/// The row of the device's provider, else of its vendor, else the cautious one; with the user's
/// grace period if there is one. A vendor's id may be missing, or be that of an OEM.
Driver driver_of(std::string_view provider, uint32_t vendor_id, std::optional<Duration> grace);

}  // namespace tailrace::guard
