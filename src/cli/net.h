#pragma once

#include "cli/text.h"
#include "fabric/network.h"

namespace tailrace::cli {

std::string name_of_nic(const fabric::Network& network, fabric::Slot slot);
/// In the order of their addresses, the default one first.
std::vector<fabric::Slot> known_nics(const fabric::Network& network);

/// Does what `tailrace net` does with these words. A bad one changes nothing.
void change_network(fabric::Network& network, const Words& words);

int run_chaos(fabric::Network& network, uint64_t seed, Duration duration);

}  // namespace tailrace::cli
