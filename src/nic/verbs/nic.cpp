#include "nic/verbs/nic.h"

#include <endian.h>
#include <fmt/format.h>

#include "base/fork.h"
#include "base/random.h"
#include "base/thread.h"
#include "interpose/iwarp.h"
#include "nic/core/device.h"
#include "nic/verbs/handles.h"

namespace tailrace::nic {
namespace {

const Options* process_options;
StartTransport start_transport;
uint64_t seed;
constinit std::mutex devices_mutex;
std::array<void*, 512> zeros;

void after_fork_in_child() {
  for (Nic& nic : nics()) nic.leave_device_to_parent();
  devices_mutex.unlock();
}

void add_device_list_verbs(Verbs& verbs) {
  verbs.get_device_list = [](int* count) {
    auto* list = new ibv_device* [nics().size() + 1] {};
    int listed = 0;
    for (Nic& nic : nics()) list[listed++] = &nic;
    if (count != nullptr) *count = listed;
    return list;
  };
  verbs.free_device_list = [](ibv_device** list) { delete[] list; };
  verbs.get_device_name = [](ibv_device* device) -> const char* { return device->name; };
  verbs.get_device_guid = [](ibv_device* device) -> __be64 { return htobe64(Nic::of(device).identity.guid); };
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

std::deque<Nic>& nics() {
  static auto* const all = new std::deque<Nic>;
  return *all;
}

Nic::Nic(Identity own, const Profile& imitated)
    : ibv_device{.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB},
      identity(std::move(own)),
      profile(imitated) {
  padding_.fill(&zeros);
  fmt::format_to(name, "{}", identity.name());
  fmt::format_to(dev_name, "{}", identity.uverbs_name());
  fmt::format_to(dev_path, "/sys/class/infiniband_verbs/{}", identity.uverbs_name());
  fmt::format_to(ibdev_path, "/sys/class/infiniband/{}", identity.name());
}

void Nic::meet_connection_manager() {
  if (!profile.iwarp || is_iwarp()) return;
  node_type = IBV_NODE_RNIC;
  std::atomic_ref(transport_type).store(IBV_TRANSPORT_IWARP, std::memory_order_relaxed);
}

bool Nic::is_iwarp() { return tailrace::is_iwarp(*this); }

Result<Device*> Nic::open() {
  const std::lock_guard lock(devices_mutex);
  if (device_ == nullptr) {
    const ErrnoKeeper keeper;
    const NoCancel no_cancel;
    catch_faults();
    auto device = std::make_unique<Device>(identity, profile.defects, seed + identity.index);
    if (const int error = start_transport(*device, *process_options)) return tl::unexpected(error);
    device_ = device.release();
  }
  ++contexts_;
  return device_;
}

void Nic::close() {
  const std::lock_guard lock(devices_mutex);
  if (--contexts_ == 0) delete std::exchange(device_, nullptr);
}

void Nic::leave_device_to_parent() {
  if (device_ != nullptr) std::exchange(device_, nullptr)->disown();
  contexts_ = 0;
}

Explained<Verbs> verbs(const Options& options, StartTransport transport) {
  const Profile* profile = find_profile(options.nic);
  if (profile == nullptr) {
    return tl::unexpected(fmt::format("unknown NIC {:?}; the choices are auto, host{}", options.nic,
                                      profile_names()));
  }
  process_options = &options;
  start_transport = transport;
  seed = options.seed.value_or(random_token());
  nics().emplace_back(Identity::of_default_nic(), *profile);
  on_fork(ForkRank::kNic,
          {[] { devices_mutex.lock(); }, [] { devices_mutex.unlock(); }, after_fork_in_child});

  Verbs table{};
  for (const auto add :
       {add_device_list_verbs, add_context_verbs, add_query_verbs, add_memory_verbs,
        add_buffer_verbs, add_cq_verbs, add_srq_verbs, add_qp_verbs,
        add_address_verbs}) {
    add(table);
  }
  return table;
}

}  // namespace tailrace::nic
