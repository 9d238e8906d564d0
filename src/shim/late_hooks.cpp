#include "shim/late_hooks.h"

#include "common/errno_keeper.h"
#include "common/import_hook.h"
#include "shim/libraries.h"

namespace tailrace::shim {

void LateHooks::install(std::initializer_list<Hook> hooks) {
  if (installed_.load(std::memory_order_acquire)) return;
  const ErrnoKeeper keeper;
  // Pinned, so that it cannot be unloaded and come back without its hooks.
  if (pin_library(name_) == nullptr) return;
  for (const auto& [symbol, replacement] : hooks) hook_import(name_, symbol, replacement);
  installed_.store(true, std::memory_order_release);
}

}  // namespace tailrace::shim
