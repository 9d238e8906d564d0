#include "nic/device.h"

#include <sched.h>

#include "common/log.h"
#include "fabric/directory.h"

namespace tailrace::nic {
namespace {

/// Two processes that poll on one CPU would otherwise trade one message for each time slice.
[[gnu::noinline]] void make_way_for_peers(Device& device) {
  const uint32_t cpu = sched_getcpu() + 1;
  if (device.header.polling_cpu.load(std::memory_order_relaxed) != cpu) {
    device.header.polling_cpu.store(cpu, std::memory_order_relaxed);
  }
  for (Link* link : device.links.all()) {
    if (link->peer.header().polling_cpu.load(std::memory_order_relaxed) == cpu) {
      sched_yield();
      return;
    }
  }
}

/// A datagram's sender may leave at once, but its receiver needs a moment to find the ring.
void let_packets_arrive(Device& device) {
  const Time deadline = Clock::now() + std::chrono::milliseconds(100);
  for (Link* link : device.links.all()) {
    for (Backoff backoff; link->waiting() && link->peer.alive() && Clock::now() < deadline;) {
      link->peer.header().doorbell.ring_urgently();
      link->progress();
      backoff.pause();
    }
  }
}

}  // namespace

Result<std::unique_ptr<Device>> Device::start(const Settings& settings) {
  const auto directory = fabric::open_directory(settings.fabric);
  if (!directory) {
    const int error = errno == EMFILE || errno == ENFILE || errno == ENOSPC ? errno : EACCES;
    log("{}", directory.error());
    return tl::unexpected(error);
  }
  auto node = fabric::Node::join(directory->path);
  if (!node) return tl::unexpected(node.error());
  fabric::catch_faults();
  auto device = std::make_unique<Device>(std::move(*node), settings.profile->defects);
  if (const int error = device->agent.start()) {
    log("cannot start the software NIC's thread: {}", strerror(error));
    return tl::unexpected(error);
  }
  return device;
}

Device::Device(std::unique_ptr<fabric::Node> joined, const Defects& imitated)
    : defects(imitated),
      node(std::move(joined)),
      header(node->header()),
      timers(header.doorbell),
      groups(header.multicast_members),
      copier(*node) {}

Device::~Device() {
  let_packets_arrive(*this);
  agent.stop();
}

void Device::disown() {
  inherited = true;
  node->disown();
}

void Device::poll_links(const Goal& goal, uint32_t round) {
  constexpr uint32_t kRoundsPerYield = 128;

  if (!polled.load(std::memory_order_relaxed)) polled.store(true, std::memory_order_relaxed);
  for (Link* link : links.all()) link->poll(goal, round);
  if (round % kRoundsPerYield == 0) make_way_for_peers(*this);
}

bool Device::progress() {
  if (header.knocked.load() != 0) links.answer_knocks();
  bool moved = false;
  for (Link* link : links.all()) moved |= link->progress();
  return moved;
}

void Device::prepare_to_sleep() {
  if (links.all().empty()) return;
  header.doorbell.stop_dozing();
  progress();
  for (Link* link : links.all()) {
    if (link->waiting()) link->peer.header().doorbell.ring_urgently();
  }
}

}  // namespace tailrace::nic
