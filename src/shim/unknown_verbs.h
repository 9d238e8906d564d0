#pragma once

#include <cstdlib>
#include <memory>

#include "shim/stock.h"

// A verb of a later release goes past Tailrace to libibverbs, which looks for the provider's
// function in a private table of the context.
namespace tailrace::shim {

struct Free {
  void operator()(void* block) const { free(block); }
};
using ProviderTable = std::unique_ptr<verbs_ex_private, Free>;

/// The table that libibverbs starts every provider with, whose functions fail with EOPNOTSUPP.
ProviderTable default_provider_table(const Stock& stock);

/// Gives that table to each of the software NIC's contexts.
Verbs refuse_unknown_verbs(const Verbs& nic, ProviderTable defaults);

}  // namespace tailrace::shim
