// Binding, listening, resolving and joining: all that an id does before it has a peer.

#include "cm/device/attributes.h"
#include "cm/device/manager.h"

namespace tailrace::cm {

int Manager::take_port(Id& id, const Address& address) {
  const bool both = address.family() == AF_INET6 && address.is_wildcard() && !id.ipv6_only;
  const auto port = transport_->bind(
      id.handle,
      {.space = id.space, .address = address, .both_families = both, .shared = id.reuse_address});
  if (!port) return port.error();
  id.source = address.with_port(*port);
  id.holds_port = true;
  id.state = State::kBound;
  return 0;
}

int Manager::bind(Id& id, const Address& address) {
  if (id.state != State::kIdle) return EINVAL;
  if (!address.is_wildcard()) {
    const Result<bool> local = is_local(address);
    if (!local) return local.error();
    if (!*local) return EADDRNOTAVAIL;
  }
  return take_port(id, address);
}

int Manager::listen(Id& id) {
  if (id.state == State::kIdle) {
    if (const int error = take_port(id, Address::wildcard(AF_INET))) return error;
  }
  if (id.state != State::kBound) return EINVAL;
  if (const int error = transport_->listen(id.handle, id.space, id.source.port())) return error;
  id.state = State::kListening;
  return 0;
}

int Manager::resolve_address(Id& id, const Address& source, const Address& destination) {
  const sa_family_t family = destination.family();
  if (source && source.family() != family) return EINVAL;
  if (id.state == State::kIdle) {
    if (const int error = bind(id, source ? source : Address::wildcard(family))) return error;
  }
  if (id.state != State::kBound || id.source.family() != family) return EINVAL;

  const Address target = destination.is_wildcard()
                             ? Address::loopback(family).with_port(destination.port())
                             : destination;
  const Result<bool> local = is_local(target);
  if (!local) return local.error();
  if (!*local && !target.is_multicast() && !transport_->knows(target)) {
    post(id, EventType::kAddressError, -EHOSTUNREACH);
    return 0;
  }
  if (id.source.is_wildcard()) {
    id.source = (*local ? target : outward_address(family)).with_port(id.source.port());
  }
  id.destination = target;
  id.state = State::kAddressResolved;
  post(id, EventType::kAddressResolved);
  return 0;
}

int Manager::resolve_route(Id& id) {
  if (id.state != State::kAddressResolved) return EINVAL;
  id.has_route = true;
  id.state = State::kRouteResolved;
  post(id, EventType::kRouteResolved);
  return 0;
}

int Manager::resolve_service(Id& id) {
  if (id.state != State::kBound || !id.has_device()) return EINVAL;
  if (port().iwarp) return EOPNOTSUPP;
  // Services are registered with a subnet administrator, and a fabric has none.
  post(id, EventType::kAddrinfoError, -ENODATA);
  return 0;
}

Result<uint32_t> Manager::join(Id& id, const Address& group, uint64_t uid) {
  constexpr uint32_t kMulticastQpn = 0xffffff;
  const bool addressed = id.state == State::kBound || id.state == State::kAddressResolved;
  if (!addressed || !id.has_device() || !id.is_datagram()) return tl::unexpected(EINVAL);
  const Result<uint32_t> handle = new_handle();
  if (!handle) return handle;
  id.groups[*handle] = {};
  group_owners_[*handle] = &id;

  rdma_ucm_event_resp body{
      .uid = uid, .id = *handle, .event = static_cast<uint32_t>(EventType::kMulticastJoin)};
  body.param.ud = {
      .qp_num = kMulticastQpn, .qkey = kDatagramQkey, .ah_attr = group_handle(id, port(), group)};
  post(id, Event{.owner = id.handle, .group = *handle, .body = body});
  return handle;
}

Result<uint32_t> Manager::leave(const Channel& channel, uint32_t group) {
  const auto owner = group_owners_.find(group);
  if (owner == group_owners_.end()) return tl::unexpected(ENOENT);
  Id& id = *owner->second;
  if (id.channel != &channel) return tl::unexpected(EINVAL);
  id.events_queued -= id.channel->take(id.handle, id.events_queued, group).size();
  group_owners_.erase(owner);
  return id.groups.extract(group).mapped().events_reported;
}

}  // namespace tailrace::cm
