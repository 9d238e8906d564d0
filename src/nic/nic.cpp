#include "nic/nic.h"

#include <endian.h>
#include <fmt/format.h>

#include <array>

#include "fabric/node.h"
#include "nic/context.h"
#include "nic/identity.h"

namespace tailrace::nic {
namespace {

/// libibverbs and vendors' libraries read their own fields past the end. Any of those may be a
/// pointer, so each leads to zeros.
struct PaddedDevice : ibv_device {
  std::array<const void*, 64> padding;
};
PaddedDevice the_device;
std::array<void*, 512> zeros;

void describe_device() {
  the_device.padding.fill(&zeros);
  the_device.node_type = IBV_NODE_CA;
  the_device.transport_type = IBV_TRANSPORT_IB;
  fmt::format_to(the_device.name, "{}", kDeviceName);
  fmt::format_to(the_device.dev_name, "{}", kUverbsName);
  fmt::format_to(the_device.dev_path, "/sys/class/infiniband_verbs/{}", kUverbsName);
  fmt::format_to(the_device.ibdev_path, "/sys/class/infiniband/{}", kDeviceName);
}

void add_device_list_verbs(Verbs& verbs) {
  verbs.get_device_list = [](int* count) {
    auto* list = new ibv_device* [2] { &the_device, nullptr };
    if (count != nullptr) *count = 1;
    return list;
  };
  verbs.free_device_list = [](ibv_device** list) { delete[] list; };
  verbs.get_device_name = [](ibv_device* device) -> const char* { return device->name; };
  verbs.get_device_guid = [](ibv_device*) -> __be64 { return htobe64(kGuid); };
  // Any index would name one of the kernel's devices, about which UCX then asks over netlink.
  verbs.get_device_index = [](ibv_device*) { return -1; };
  verbs.get_sysfs_path = [] { return "/sys"; };
}

std::string profile_names() {
  std::string names;
  for (const Profile& profile : profiles()) names += fmt::format(", {}", profile.name);
  return names;
}

}  // namespace

Settings& settings() {
  static constinit Settings chosen;
  return chosen;
}

void become_iwarp() {
  if (the_device.transport_type == IBV_TRANSPORT_IWARP) return;
  the_device.node_type = IBV_NODE_RNIC;
  std::atomic_ref(the_device.transport_type).store(IBV_TRANSPORT_IWARP, std::memory_order_relaxed);
}

Explained<Verbs> verbs(const Options& options) {
  const Profile* profile = find_profile(options.nic);
  if (profile == nullptr) {
    return tl::unexpected(fmt::format("unknown NIC {:?}; the choices are auto, host{}", options.nic,
                                      profile_names()));
  }
  settings() = {profile, options.fabric.c_str(), options.seed.value_or(fabric::random_token())};
  describe_device();

  Verbs table{};
  for (const auto add :
       {add_device_list_verbs, add_context_verbs, add_query_verbs, add_memory_verbs,
        add_buffer_verbs, add_cq_verbs, add_srq_verbs, add_qp_verbs, add_qp_state_verbs,
        add_address_verbs, add_multicast_verbs}) {
    add(table);
  }
  return table;
}

}  // namespace tailrace::nic
