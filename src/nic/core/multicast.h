#pragma once

#include <vector>

#include "nic/core/qp.h"
#include "nic/core/segment.h"

namespace tailrace::nic {

/// This process's QPs in multicast groups. A sender gives each datagram to every process that
/// has any, and the process picks the members.
class Groups {
 public:
  explicit Groups(Device& device) : device_(device) {}

  /// Each returns 0 or an errno.
  int attach(Qp& qp, const ibv_gid& gid);
  int detach(Qp& qp, const ibv_gid& gid);
  void remove(const Qp& qp);

  Verdict deliver(const Segment& segment, const Payload& payload, bool may_defer);

 private:
  struct Member {
    std::array<uint8_t, 16> gid;
    Qp* qp;
    bool operator==(const Member&) const = default;
  };

  Device& device_;
  SpinLock lock_;  ///< Taken before a responder's.
  std::vector<Member> members_;
};

}  // namespace tailrace::nic
