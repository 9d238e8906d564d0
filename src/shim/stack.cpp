#include "shim/stack.h"

#include <atomic>

#include "check/check.h"
#include "check/thread_sanitizer.h"
#include "cm/device.h"
#include "common/debug_tools.h"
#include "common/errno_keeper.h"
#include "common/fork.h"
#include "common/log.h"
#include "common/options.h"
#include "common/thread.h"
#include "common/trace.h"
#include "fault/fault.h"
#include "guard/guard.h"
#include "nic/nic.h"
#include "shim/device_files.h"
#include "shim/kernel_descriptors.h"
#include "shim/rdma_cm.h"
#include "shim/stock.h"
#include "shim/unknown_verbs.h"

namespace tailrace::shim {
namespace {

/// libibverbs calls its own exports, which are ours, and may do so before the stack exists.
thread_local const Verbs* provisional_stack = nullptr;

bool host_has_devices(const Verbs& stock) {
  int count = 0;
  provisional_stack = &stock;
  ibv_device** devices = stock.get_device_list(&count);
  if (devices != nullptr) stock.free_device_list(devices);
  provisional_stack = nullptr;
  return count > 0;
}

/// What the layers stand on. Finding it takes the loader's lock, and may be done more than once.
struct Foundation {
  bool is_software() const { return !options.nic.empty() && options.nic != "host"; }

  Options options;
  Verbs stock;
  ProviderTable provider_table;
};

Explained<Foundation> survey(const Stock& stock) {
  Explained<Options> options = options_from_environment();
  if (!options) return tl::unexpected(options.error());
  if (options->nic == "auto") options->nic = host_has_devices(stock.verbs) ? "host" : "ideal";
  if (debug_tools::has_thread_sanitizer()) check::hide_own_accesses();
  Foundation found{std::move(*options), stock.verbs};
  if (found.is_software()) {
    found.provider_table = default_provider_table(stock);
  } else if (!give_kernel_real_descriptors()) {
    return tl::unexpected<std::string>("this build of libibverbs cannot be hooked");
  }
  return found;
}

CmDevice with_faults(const CmDevice& device, const Options& options) {
  return options.fault.empty() ? device : fault::wrap_cm(device);
}

Explained<Verbs> device_layer(Foundation& found) {
  const Options& options = found.options;
  if (!found.is_software()) {
    if (options.fault.empty()) return found.stock;
    return route_rdma_cm(found.stock, fault::wrap_cm(kernel_cm_device()));
  }
  return nic::verbs(options).map([&](Verbs nic) {
    nic = refuse_unknown_verbs(nic, std::move(found.provider_table));
    return route_rdma_cm(with_device_files(nic, options),
                         with_faults(cm::device(options), options));
  });
}

/// A program that probes for a verb which its libibverbs lacks finds our export, and no more.
Verbs limited_to(const Verbs& stock, Verbs verbs) {
#define TAILRACE_LIMIT(result, slot, symbol, version, parameters, arguments) \
  if (stock.slot == nullptr) verbs.slot = nullptr;
  TAILRACE_VERBS(TAILRACE_LIMIT)
#undef TAILRACE_LIMIT
  return verbs;
}

Explained<Verbs> assemble(Foundation&& surveyed) {
  // Never freed: the layers refer to it until the process ends.
  static auto* const found = new Foundation(std::move(surveyed));
  Options& options = found->options;
  const bool faults = !options.fault.empty();
  trace::start(options.trace);
  Explained<Verbs> verbs = device_layer(*found);
  if (verbs && options.check) verbs = check::watch_device(*verbs);
  if (verbs && faults) verbs = fault::wrap_device(*verbs, options);
  if (verbs && options.guard) verbs = guard::wrap(*verbs, options);
  if (verbs && faults) verbs = fault::wrap_calls(*verbs);
  if (verbs && check::wanted(options)) verbs = check::wrap(*verbs, options);
  if (verbs && debug_tools::has_thread_sanitizer()) verbs = check::show_ordering(*verbs);
  return verbs.map([](const Verbs& top) { return limited_to(found->stock, top); });
}

/// With settings that cannot be honoured a program finds no device, rather than the wrong one.
Verbs refusing_layer(const Explained<Stock>& stock, const std::string& cause) {
  log("{}", cause);
  Verbs verbs = stock ? stock->verbs : Verbs{};
  verbs.get_device_list = [](int* count) {
    if (count != nullptr) *count = 0;
    return fail_with<ibv_device**>(EINVAL);
  };
  return verbs;
}

[[gnu::constructor]] void on_load() {
  prepare_for_forks();
  prepare_for_threads();
}

constinit std::atomic<const Verbs*> top = nullptr;

[[gnu::cold]] const Verbs& first_use(const void* caller) {
  if (provisional_stack != nullptr) return *provisional_stack;
  const ErrnoKeeper keeper;
  const NoFork no_fork;
  const debug_tools::Unwatched unwatched;
  // Before the static's lock, for which a library's constructor may wait with the loader's.
  const Explained<Stock> stock = Stock::find(caller);
  Explained<Foundation> found = stock.and_then(survey);
  static const Verbs assembled = [&] {
    const Explained<Verbs> verbs = std::move(found).and_then(assemble);
    return verbs ? *verbs : refusing_layer(stock, verbs.error());
  }();
  top.store(&assembled, std::memory_order_release);
  return assembled;
}

}  // namespace

const Verbs& stack(const void* caller) {
  const Verbs* verbs = top.load(std::memory_order_acquire);
  return verbs != nullptr ? *verbs : first_use(caller);
}

}  // namespace tailrace::shim
