#include "nic/links.h"

#include "common/thread.h"
#include "nic/device.h"

namespace tailrace::nic {

Links::~Links() {
  for (Link* link : all()) delete link;
}

Link* Links::add(fabric::NodeId id) {
  if (id < fabric::kFirstNode || id > fabric::kLastNode || id == device_.node->id()) return nullptr;
  const ErrnoKeeper keeper;
  const std::lock_guard lock(adding_);
  if (Link* link = by_id_[id].load(std::memory_order_relaxed)) return link;
  try {
    Link* link = in_order_[count_] = new Link(device_, id);
    ++count_;
    by_id_[id].store(link, std::memory_order_release);
    return link;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

Result<Link*> Links::connect(fabric::NodeId id) {
  if (id < fabric::kFirstNode || id > fabric::kLastNode || id == device_.node->id()) return nullptr;
  Link* link = find(id);
  const int error = link != nullptr ? link->connect() : ENOMEM;
  // As on a wire, a peer that is not there shows only when it fails to answer.
  if (error == 0 || error == ENOENT || error == EPROTO) return link;
  return tl::unexpected(error == ENOSPC ? ENOMEM : error);
}

void Links::meet_everyone() {
  const ErrnoKeeper keeper;
  const NoCancel no_cancel;
  const fabric::NodeSet nodes = fabric::list_node_files(device_.node->directory());
  for (fabric::NodeId id = fabric::kFirstNode; id <= fabric::kLastNode; ++id) {
    if (nodes[id]) std::ignore = connect(id);
  }
}

void Links::answer_knocks() {
  const fabric::NodeSet callers = device_.node->take_callers();
  for (fabric::NodeId id = fabric::kFirstNode; id <= fabric::kLastNode; ++id) {
    if (Link* link = callers[id] ? find(id) : nullptr) link->answer_knock();
  }
}

}  // namespace tailrace::nic
