#pragma once

#include <span>

#include "flush/world.h"

namespace tailrace::test {

/// How much a history may contain.
struct Bounds {
  size_t sends;
  size_t receives;
};

/// Something that the program, the device, the worker or the clock can do next.
struct Step {
  const char* name;
  bool (*enabled)(const World&, const Bounds&);
  void (*take)(World&);
};

std::span<const Step> all_steps();

/// Indices into all_steps().
using History = std::vector<uint8_t>;

std::string describe(const Scene& scene, const History& history);

/// Each NIC with its own policy and with the cautious one, on one CQ and on two; and with its own
/// on one with each of UC, UD, an SRQ, a neighbour, failing polls and late events.
std::vector<Scene> all_scenes(uint32_t depth);

}  // namespace tailrace::test
