// Stacks the lab's layers.

#include "lab/lab.h"

#include <atomic>

#include "base/debug_tools.h"
#include "check/check.h"
#include "check/thread_sanitizer.h"
#include "cm/device/device.h"
#include "cm/local/local_transport.h"
#include "cm/mad/mad_transport.h"
#include "crash/crash.h"
#include "fault/fault.h"
#include "lab/device_files.h"
#include "lab/rdma_cm.h"
#include "lab/unknown_verbs.h"
#include "nic/roce/transport.h"
#include "nic/shm/transport.h"
#include "nic/verbs/nic.h"
#include "trace/trace.h"

namespace tailrace::lab {
namespace {

constinit std::atomic<const Host*> the_host = nullptr;

void on_load(const Options& options) {
  crash::watch(options);
  if (options.uses_software_nic() && options.nic != "auto") redirect_device_files();
}

void survey(const Options& options, void* libibverbs) {
  if (debug_tools::has_thread_sanitizer()) check::hide_own_accesses();
  on_load(options);
  if (options.check) check::hook_libraries();
  if (options.uses_software_nic()) find_default_provider_table(libibverbs);
}

void report_leniency(nic::Leniency what, ibv_qp* qp, const std::string& sentence) {
  constexpr check::Kind kKinds[] = {check::Kind::kWrongLid, check::Kind::kWrongMtu,
                                    check::Kind::kWrongPsn};
  check::report_for_device(kKinds[static_cast<int>(what)], qp, sentence);
}

Explained<Verbs> device_layer(const Verbs& stock, const Options& options) {
  const bool faults = !options.fault.empty();
  if (!options.uses_software_nic()) {
    return faults ? route_rdma_cm(stock, fault::wrap_cm(kernel_cm_device())) : stock;
  }
  const auto start_transport =
      options.wire ? nic::roce::start_transport : nic::shm::start_transport;
  return nic::verbs(options, {start_transport, options.check ? report_leniency : nullptr})
      .map([&](const Verbs& nic) {
        const CmDevice manager =
            cm::device(options, options.wire ? cm::mad_transport : cm::local_transport);
        return route_rdma_cm(with_device_files(refuse_unknown_verbs(nic), options),
                             faults ? fault::wrap_cm(manager) : manager);
      });
}

Explained<Verbs> below_guard(const Verbs& stock, Options& options) {
  trace::start(options.trace);
  Explained<Verbs> verbs = device_layer(stock, options);
  if (verbs && options.check) verbs = check::watch_device(*verbs);
  if (verbs && !options.fault.empty()) verbs = fault::wrap_device(*verbs, options);
  return verbs;
}

Explained<Verbs> above_guard(const Verbs& below, const Options& options) {
  Explained<Verbs> verbs = options.fault.empty() ? below : fault::wrap_calls(below);
  if (options.follows_requests()) verbs = check::wrap(*verbs, options);
  if (verbs && debug_tools::has_thread_sanitizer()) verbs = check::show_ordering(*verbs);
  return verbs;
}

}  // namespace

__attribute__((visibility("default"))) const Lab* tailrace_lab(const Host* host) {
  static constexpr Lab kLab{on_load, survey, below_guard, above_guard};
  if (host->version != std::string_view(TAILRACE_VERSION)) return nullptr;
  the_host = host;
  return &kLab;
}

}  // namespace tailrace::lab

// The lab's share of base/ and interpose/ ends in the host.
namespace tailrace {

void on_fork(ForkRank rank, const ForkHandlers& handlers) {
  lab::the_host.load()->on_fork(rank, handlers);
}

Result<pthread_t> start_thread(const char* name, void* (*run)(void*), void* argument) {
  return lab::the_host.load()->start_thread(name, run, argument);
}

Shared& shared() { return *lab::the_host.load()->shared; }

}  // namespace tailrace
