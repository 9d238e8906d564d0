#include "nic/core/multicast.h"

#include <algorithm>

#include <cstring>
#include "nic/core/device.h"
#include "nic/core/responder.h"
#include "nic/model/grh.h"

namespace tailrace::nic {
int Groups::attach(Qp& qp, const ibv_gid& gid) {
  const Member member{std::to_array(gid.raw), &qp};
  const std::lock_guard lock(lock_);
  if (std::find(members_.begin(), members_.end(), member) != members_.end()) return 0;
  if (members_.size() == kMaxAttachments) return ENOMEM;
  members_.push_back(member);
  ++qp.context->groups;
  device_.transport->count_group_members(members_.size());
  return 0;
}

int Groups::detach(Qp& qp, const ibv_gid& gid) {
  const std::lock_guard lock(lock_);
  if (std::erase(members_, Member{std::to_array(gid.raw), &qp}) == 0) return EINVAL;
  --qp.context->groups;
  device_.transport->count_group_members(members_.size());
  return 0;
}

void Groups::remove(const Qp& qp) {
  const std::lock_guard lock(lock_);
  std::erase_if(members_, [&](const Member& member) { return member.qp == &qp; });
  device_.transport->count_group_members(members_.size());
}

Verdict Groups::deliver(const Segment& segment, const Payload& payload, bool may_defer) {
  if (!segment.has(Segment::kUd) || payload.loan != nullptr ||
      payload.parts[0].iov_len < kGrhBytes) {
    return kInvalidRequest;
  }
  ibv_grh grh;
  memcpy(&grh, payload.parts[0].iov_base, sizeof grh);
  const auto gid = std::to_array(read_grh(grh, device_.identity.link).destination.raw);
  const std::lock_guard lock(lock_);
  for (const Member& member : members_) {
    if (member.gid != gid) continue;
    // Only the first member may defer it, or the others would get it twice.
    const Verdict verdict =
        respond(*member.qp, segment, {payload.parts}, std::exchange(may_defer, false));
    if (verdict == kDeferred || verdict == kRequesterFault) return verdict;
  }
  return kDone;
}

}  // namespace tailrace::nic
